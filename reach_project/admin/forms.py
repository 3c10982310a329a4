"""The base of every form: it gathers input, calls a service, and shows the service's refusal beside its cause.

A form carries a token with a digest of each value that it showed. It is stale, and saves nothing, if one has changed.
"""

import re
import secrets
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import parse_qs, urlencode

from django import forms
from django.db import transaction
from django.utils import translation
from django.utils.html import escape, format_html_join
from django.utils.translation import gettext as _
from pydantic import BaseModel

from reach_project.admin import fields, submissions
from registry.adapters.base import JSON, BadConfig, ConfigProblem
from registry.secrets import digest_of

TOKEN = "opened"
PREVIEW = "preview"  # The value of `what_if` that asks for no replay.
_FOR_FILES = re.compile(r"\. In YAML, .*")  # Advice on how to write a value in a file ends a cause, in these words.


class Form(forms.Form):
    layout = "admin/reach/fields.html"
    preview_label: Any = ""  # With one, a button sends the form only to have it shown again, brought up to date.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.settings: dict[type[BaseModel], JSON] = {}  # What was entered for each model, once the form is valid.
        self.result: Any = None  # What the service returned.
        self._keys: dict[type[BaseModel], fields.Key] = {}
        self._rare: set[str] = set()
        self.unmade: tuple[Callable[[], object], str] | None = None  # What "What if?" asked about, and its place.
        self.suggested: set[str] = set()  # Fields that start with a suggestion, and show nothing that is stored.
        self._watched: dict[str, tuple[str, object]] = {}

    def watch(self, name: str, value: object, note: str) -> None:
        """Make the form stale too, and say `note`, when this changes: what it shows or replaces outside any field."""
        self._watched[f"watched-{name}"] = note, value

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

    @property
    def previewing(self) -> bool:
        return self.data.get("what_if") == PREVIEW

    def attempt(self, change: Callable[[], object], place: str = "") -> bool:
        """Make the change whole or not at all, if the form is current and valid.

        `place` is where the form's fields are among the places of the service's problems.
        """
        if not self.is_bound:
            return False
        if "what_if" in self.data:
            if self.is_valid() and not self.previewing:
                self.unmade = change, place
            return False
        submission = submissions.current()
        if self._refuse_if_stale(submission.edits) or not self.is_valid():
            return False
        if submission.repeated:
            self.carry(TOKEN, self._token())
            self.add_error(None, _("This form was already saved earlier. To save it a second time, send it again."))
            return False
        submission.saved = self.run(transaction.atomic(change), place)
        return submission.saved

    def add_token(self) -> None:
        """A form that comes back with errors keeps its first token, since its fields hold what it first showed."""
        self.fields[TOKEN] = forms.CharField(required=False, widget=forms.HiddenInput)
        if not self.is_bound:
            self.initial[TOKEN] = self._token()

    def _token(self) -> str:
        return urlencode({TOKEN: secrets.token_urlsafe(12), **self._showing()}, doseq=True)

    def _showing(self) -> dict[str, list[str]]:
        """By name, the digests of what the form would show now."""
        found = {field.name: _digests(_stored(field)) for field in self.visible_fields()}
        found |= {name: [] for name in self.suggested}
        for name, (_note, value) in self._watched.items():
            found[name] = [digest_of(value)[:16]] if value else []
        return found

    def _refuse_if_stale(self, edits: bool) -> bool:
        """Say what has changed, and bring the form up to date. One with no token counts as having shown nothing."""
        shown = parse_qs(self.data.get(TOKEN, ""))
        differing = [name for name, digests in self._showing().items() if digests != shown.get(name, [])]
        watched = [self._watched[name][0] for name in differing if name in self._watched]
        stale = [self[name] for name in differing if edits and name in self.fields]
        if not (watched or stale):
            return False
        self.carry(TOKEN, self._token())
        notes = {field.name: self._merge(field, shown.get(field.name, [])) for field in stale}
        self.full_clean()
        self.add_error(
            None, _("This was changed since you opened the form. What you typed is kept. Check it, and send it again.")
        )
        for note in watched:
            self.add_error(None, note)
        for name, note in notes.items():
            self.add_error(name, note)
        return True

    def _merge(self, field: forms.BoundField, shown: list[str]) -> str:
        """Keep only the person's own edits, so that saving again does not undo the other change. Returns a note."""
        data: Any = self.data
        typed, stored, now = _texts(field.data), _stored(field), _in_words(field)
        if isinstance(field.field, forms.MultipleChoiceField | forms.ModelMultipleChoiceField):
            added = [value for value in typed if _digest(value) not in shown]
            kept = [value for value in stored if value in typed or _digest(value) not in shown]
            data.setlist(field.name, added + kept)
            return _("Changed to: %s. Your own changes are made to that below.") % now
        if _digests(typed) != shown:
            return _("Changed to: %s. The field holds what you typed, which would replace that.") % now
        data.setlist(field.name, stored)
        return _("Changed to: %s. The field now holds that.") % now

    def run(self, work: Callable[[], object], place: str = "") -> bool:
        """Returns False if the service refuses. Its problems are then the form's errors."""
        try:
            # What a service stores or sends must not take this person's language. A what-if is only shown.
            with translation.override(translation.get_language() if self.unmade else None):
                self.result = work()
        except BadConfig as exc:
            for problem in exc.problems:
                self._show(problem, place)
            return False
        return True

    def carry(self, name: str, value: str) -> None:
        """Set a field to what the page now shows, even where a stale value was just refused."""
        self.initial[name] = value
        if self.is_bound:
            self.data = self.data.copy()  # type: ignore[attr-defined]
            self.data[name] = value

    def _show(self, problem: ConfigProblem, place: str) -> None:
        name, text = self._locate(problem, place)
        if name is None:
            for line in text.splitlines():
                self.add_error(None, translation.gettext(line))
            return
        self.add_error(name, text)
        if name.removeprefix("set-").rpartition(".")[2] == "secret":
            self.carry(name, "")  # The secret itself may have been typed, and no page repeats that.

    def in_words(self, problem: ConfigProblem, place: str) -> str:
        name, text = self._locate(problem, place)
        return f"{self[name].label}: {text}" if name else text

    def _locate(self, problem: ConfigProblem, place: str) -> tuple[str | None, str]:
        """The nearest field above the problem's place, if there is one, and what to say beside it."""
        cause = translation.gettext(_FOR_FILES.sub("", problem.cause))
        if not (place and f"{problem.place}.".startswith(f"{place}.")):
            return None, str(ConfigProblem(problem.place, cause))
        below = problem.place.removeprefix(place).removeprefix(".")
        path = below or "name"  # A problem with the whole row is one with its name.
        while path and f"set-{path}" not in self.fields and path not in self.fields:
            path = path.rpartition(".")[0]
        if not path:
            return None, str(ConfigProblem(below, cause))
        name = f"set-{path}" if f"set-{path}" in self.fields else path
        inside = below.removeprefix(path).removeprefix(".")
        if inside.isdecimal():
            inside = _("line %d") % (int(inside) + 1)
        return name, str(ConfigProblem(inside, cause))

    def common(self) -> list[forms.BoundField]:
        return [_explained(field) for field in self.visible_fields() if field.name not in self._rare]

    def rare(self) -> list[forms.BoundField]:
        return [_explained(field) for field in self.visible_fields() if field.name in self._rare]


class DigestForm(Form):
    """Confirms a change whose service refuses it unless the digest of what the page showed is still current."""

    shown = forms.CharField(widget=forms.HiddenInput)


def changed(label: object) -> str:
    """The usual note for `Form.watch`."""
    return _("%s: changed since you opened the form.") % label


def _texts(value: Any) -> list[str]:
    """A field's value in the one form that is the same whether it was stored or posted by a browser."""
    values = value if isinstance(value, list | tuple) else [value]
    texts = [str(each).replace("\r\n", "\n") for each in values if each is not None and each is not False]
    return [text for text in texts if text]


def _stored(field: forms.BoundField) -> list[str]:
    return _texts(field.field.prepare_value(field.initial))


def _digest(text: str) -> str:
    return digest_of(text)[:16]


def _digests(texts: list[str]) -> list[str]:
    return sorted(map(_digest, texts))


def _in_words(field: forms.BoundField) -> str:
    if isinstance(field.field, forms.BooleanField):
        return _("yes") if field.initial else _("no")
    labels = {str(value): str(label) for value, label in getattr(field.field, "choices", ())}
    words = ", ".join(labels.get(text, text) for text in _stored(field))
    return f"“{words}”" if words else _("nothing")


def _explained(field: forms.BoundField) -> forms.BoundField:
    """Show what a description has between backticks as code."""
    pieces = str(field.field.help_text).split("`")
    pairs = zip(pieces[:-1:2], pieces[1::2], strict=True)
    last = pieces[-1] if len(pieces) % 2 else ""
    field.help_text = format_html_join("", "{}<code>{}</code>", pairs) + escape(last)
    return field
