"""Form fields made from a pydantic model, so that a new key or adapter needs no admin code.

A field only gathers what was typed. The model alone decides what is valid, when a service reads it.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import yaml_rs
from django import forms
from django.utils.translation import gettext as _
from pydantic import BaseModel

from registry import importing, typed_yaml
from registry.adapters.base import JSON, BadConfig

_CAPITALS = {"url", "tls", "ca", "id", "api", "sql"}
_SCALARS = ("string", "integer", "number")
_NONE = "[]"
_DEEPEST = 3  # A model that holds itself ends in a YAML box.


def label_of(*path: str) -> str:
    words = ": ".join(_(_in_words(key)) for key in path)
    return words[:1].upper() + words[1:]


def _in_words(key: str) -> str:
    words = key.replace("_", " ").replace("openapi", "OpenAPI")
    return re.sub(r"\w+", lambda word: word[0].upper() if word[0] in _CAPITALS else word[0], words)


def as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return yaml_rs.dumps(value).removeprefix("---").strip() if value else ""
    return "" if value is None else str(value)


@dataclass
class Key:
    """One key of a model. A nested model has `parts`; a union has a selector, and one part for each type."""

    path: tuple[str, ...]
    stored: Any  # None when the key has its default.
    default: Any = None
    kind: str = "nested"
    input: forms.Field | None = None
    parts: list["Key"] = field(default_factory=list)
    tag: str = ""  # The key by which a union tells its types apart.
    named_by: tuple[str, ...] = ()  # The keys in its label.
    description: str = ""

    @property
    def name(self) -> str:
        return "set-" + ".".join(self.path)

    def inputs(self) -> Iterator[tuple[str, forms.Field]]:
        if self.input:
            yield self.name, self.input
        for part in self.parts:
            yield from part.inputs()

    def read(self, form: forms.Form) -> Any:
        """What the form says for this key, or None for its default. Errors go on the form."""
        if self.kind == "nested":
            return {part.path[-1]: value for part in self.parts if (value := part.read(form)) is not None} or None
        value = form.cleaned_data.get(self.name)
        if self.kind == "union":
            chosen = next((part for part in self.parts if part.path[-1] == value), None)
            return {self.tag: value, **(chosen.read(form) or {})} if chosen else None
        if isinstance(value, str):
            value = value.replace("\r\n", "\n")
        if self.stored is not None and value == form[self.name].initial:
            return self.stored  # Untouched, so nothing is lost on the way through text.
        if self.kind == "lines":
            value = [line.strip() for line in (value or "").splitlines() if line.strip()]
            if value == [_NONE]:
                return []
        elif value is None or not str(value).strip():
            return None
        elif self.kind == "yaml" or (self.kind == "text or yaml" and re.match(r"\s*([{\[]|\w+:\s)", value)):
            try:
                return typed_yaml.parse(value.encode(), _("This box"), importing.limits())
            except BadConfig as exc:
                form.add_error(self.name, _unreadable(exc))
                return None
        return None if value == self.default or (value == [] and not self.default) else value


def _unreadable(error: BadConfig) -> str:
    """The parser's own words are about its grammar, so only its line number is kept."""
    line = re.search(r"\bline (\d+)", str(error), re.IGNORECASE)
    where = _("Line %s cannot be read.") % line[1] if line else _("This cannot be read.")
    if "duplicate" in str(error):
        return where + " " + _("A name appears twice.")
    return where + " " + _("Write one name: value on each line, and put quotes around a value that has signs in it.")


@cache
def _schema(model: type[BaseModel]) -> JSON:
    return model.model_json_schema(mode="serialization")  # As it is stored: a duration is text.


def keys_of(model: type[BaseModel], stored: Mapping[str, Any]) -> Key:
    schema = _schema(model)
    return Key((), stored, parts=_Builder(schema.get("$defs", {})).parts(schema, (), stored))


def words_of(model: type[BaseModel]) -> Iterator[str]:
    """What the model's form translates: the words of its labels, and its descriptions."""
    keys = [keys_of(model, {})]
    for key in keys:
        keys += key.parts
        yield from filter(None, [*map(_in_words, key.named_by), key.description])


def required_keys(model: type[BaseModel]) -> list[str]:
    return list(_schema(model).get("required", ()))


def properties(model: type[BaseModel], stored: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The keys that are set, in the model's order, to read."""

    def shown(value: Any) -> str:
        if isinstance(value, bool):
            return _("yes") if value else _("no")
        flat = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return ", ".join(value) if flat else as_text(value)

    return [(label_of(key), shown(stored[key])) for key in _schema(model)["properties"] if key in stored]


@dataclass
class _Builder:
    definitions: JSON
    shown_when: str = ""  # Inside a union: `selector=type`.

    def resolve(self, schema: JSON) -> JSON:
        """The schema without its reference, and without null as a choice."""
        rest = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf")}
        if "$ref" in schema:
            target = self.definitions[schema["$ref"].rpartition("/")[2]]
            return {**target, "description": "", **rest}  # A class's docstring is for programmers.
        options = [option for option in schema.get("anyOf", ()) if option.get("type") != "null"]
        return self.resolve(options[0] | rest) if len(options) == 1 else schema

    def parts(self, schema: JSON, path: tuple[str, ...], stored: Any, skip: str = "") -> list[Key]:
        values = stored if isinstance(stored, Mapping) else {}
        return [
            self.key(self.resolve(part), (*path, name), values.get(name))
            for name, part in schema["properties"].items()
            if name != skip
        ]

    def key(self, schema: JSON, path: tuple[str, ...], stored: Any) -> Key:
        key = Key(path, stored, schema.get("default"))
        if "properties" in schema and len(path) < _DEEPEST:
            key.parts = self.parts(schema, path, stored)
            return key
        if "discriminator" in schema and len(path) < _DEEPEST:
            key.kind, key.tag = "union", schema["discriminator"]["propertyName"]
            chosen = (stored or key.default or {}).get(key.tag, "")
            for name, reference in schema["discriminator"]["mapping"].items():
                inner, values = _Builder(self.definitions, f"{key.name}={name}"), stored if name == chosen else None
                parts = inner.parts(self.resolve({"$ref": reference}), (*path, name), values, skip=key.tag)
                key.parts.append(Key((*path, name), values, parts=parts))
            types = [(part.path[-1], part.path[-1]) for part in key.parts]
            key.input = forms.ChoiceField(choices=[("", _("none")), *types], initial=chosen)
        else:
            key.kind, key.input = self.leaf(schema, key)
        key.input.required = False
        key.named_by, key.description = path[-1:] if self.shown_when else path, schema.get("description", "")
        key.input.label = label_of(*key.named_by) + (_(" name") if path[-1] == "secret" else "")
        key.input.help_text = " ".join(filter(None, [_(key.description), str(key.input.help_text)]))
        if self.shown_when:
            key.input.widget.attrs["data-shown-when"] = self.shown_when
        return key

    def leaf(self, schema: JSON, key: Key) -> tuple[str, forms.Field]:
        kind, name, current = schema.get("type"), key.path[-1], key.default if key.stored is None else key.stored
        if kind == "boolean":
            return "value", forms.BooleanField(initial=bool(current))
        if "enum" in schema:
            values = {str(value): value for value in schema["enum"]}
            choices = [*([("", _("not set"))] if key.default is None else []), *((text, text) for text in values)]
            return "value", forms.TypedChoiceField(choices=choices, coerce=values.get, initial=current)
        if kind == "array" and self.resolve(schema.get("items", {})).get("type") in _SCALARS:
            lines = "\n".join(map(str, current or ()))
            if "default" in schema and key.default is None:  # An empty box means "not set", which is not "none".
                return "lines", _box(_NONE if current == [] else lines, _("One per line, or `[]` for none at all."))
            return "lines", _box(lines, _("One per line."))
        either = [option.get("type") for option in schema.get("anyOf", ())]
        if kind in _SCALARS or (either and set(either) <= set(_SCALARS)):
            text, default = as_text(key.stored), as_text(key.default)
            found = forms.CharField(initial=text, strip=False)
            if name == "description" or "\n" in text + default:
                found = _box(text, "")
            elif name == "secret":
                if self.shown_when and not text and "default" not in schema:  # An optional one stays empty.
                    found.initial = "token"
                found.help_text = _("A name for the secret, never its value. You enter that after saving.")
            elif kind != "string":
                found.widget.attrs["inputmode"] = "decimal"
            found.widget.attrs["placeholder"] = "YYYY-MM-DD" if schema.get("format") == "date-time" else default
            return "value", found
        if "string" in either:
            return "text or yaml", _box(as_text(key.stored), _("Text, or `secret: NAME` for a secret."))
        if kind == "object":
            return "yaml", _box(as_text(key.stored), _("One `name: value` on each line."))
        return "yaml", _box(as_text(key.stored), _("Written as in `reach.yaml`."))


def _box(text: str, help_text: str) -> forms.CharField:
    rows = min(max(text.count("\n") + 1, 2), 12)
    return forms.CharField(initial=text, help_text=help_text, strip=False, widget=forms.Textarea({"rows": rows}))
