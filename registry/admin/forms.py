"""The base of every form: it gathers input, calls a service, and shows the service's refusal beside its cause."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from django import forms
from django.db import transaction
from django.utils import translation
from django.utils.html import escape, format_html_join
from pydantic import BaseModel

from registry.adapters.base import JSON, BadConfig
from registry.admin import fields


class Form(forms.Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.settings: dict[type[BaseModel], JSON] = {}  # What was entered for each model, once the form is valid.
        self._keys: dict[type[BaseModel], fields.Key] = {}
        self._rare: set[str] = set()
        self.unmade: tuple[Callable[[], object], str] | None = None  # What "What if?" asked about, and its place.

    def add_settings(self, model: type[BaseModel], stored: Mapping[str, Any], common: Collection[str]) -> None:
        """Add a field for each key. Those that are not common, required or set are folded away."""
        self._keys[model] = fields.keys_of(model, stored)
        for key in self._keys[model].parts:
            inputs = dict(key.inputs())
            self.fields.update(inputs)
            if key.path[0] not in (*common, *fields.required_keys(model), *stored):
                self._rare.update(inputs)

    def clean(self) -> None:
        self.settings = {model: keys.read(self) or {} for model, keys in self._keys.items()}

    def attempt(self, change: Callable[[], object], place: str = "") -> bool:
        """Make the change whole or not at all, if the form is valid. `place` is how the service's errors begin."""
        if not self.is_valid():
            return False
        if "what_if" in self.data:
            self.unmade = change, place
            return False
        return self.run(transaction.atomic(change), place)

    def run(self, work: Callable[[], object], place: str = "") -> bool:
        """False where a service refuses. The form then has its words as errors."""
        try:
            # What a service stores or sends must not take this person's language. A what-if is only shown.
            with translation.override(translation.get_language() if self.unmade else None):
                work()
        except BadConfig as exc:
            for line in str(exc).splitlines():
                self._refuse(translation.gettext(line), place)
            return False
        return True

    def carry(self, name: str, value: str) -> None:
        """Set a hidden field to what the page now shows, even where a stale value was just refused."""
        self.initial[name] = value
        if self.is_bound:
            self.data = self.data.copy()  # type: ignore[attr-defined]
            self.data[name] = value

    def _refuse(self, line: str, place: str) -> None:
        if not (place and line.startswith((f"{place}.", f"{place}:"))):
            self.add_error(None, line)
            return
        line = line.removeprefix(place).removeprefix(".")
        where, _, problem = line.partition(": ")
        steps = (where or "name").split(".")
        for length in range(len(steps), 0, -1):
            path = ".".join(steps[:length])
            if name := next((name for name in (f"set-{path}", path) if name in self.fields), None):
                self.add_error(name, problem if length == len(steps) else line)
                if steps[length - 1] == "secret":  # It may be the secret itself, which no page repeats.
                    self.data = self.data.copy()  # type: ignore[attr-defined]
                    self.data[name] = ""
                return
        self.add_error(None, line.removeprefix(": "))

    def common(self) -> list[forms.BoundField]:
        return [_explained(field) for field in self.visible_fields() if field.name not in self._rare]

    def rare(self) -> list[forms.BoundField]:
        return [_explained(field) for field in self.visible_fields() if field.name in self._rare]


def _explained(field: forms.BoundField) -> forms.BoundField:
    """Show what a description has between backticks as code."""
    pieces = str(field.field.help_text).split("`")
    pairs = zip(pieces[:-1:2], pieces[1::2], strict=True)
    last = pieces[-1] if len(pieces) % 2 else ""
    field.help_text = format_html_join("", "{}<code>{}</code>", pairs) + escape(last)
    return field
