"""The parts of the grant form in which rules are picked from the tools' fields.

Each picker takes from the stored rules what it can show exactly, and leaves the rest to a box for typing.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, pgettext_lazy

from permissions import sentences
from permissions.conditions import comparisons, syntax
from permissions.conditions.comparisons import EVERY, LISTS, METHODS, ORDERS, PRESENCE, SOME, Comparison
from permissions.offered_fields import Comparable, OfferedFields
from registry.wording import few

MOST_ROWS = 30
SOURCES = ("session.user", "session.tenant", "session.agent", "session.scene")
KINDS = {
    "number": pgettext_lazy("a type of value", "number"),
    "boolean": gettext_lazy("yes or no"),
    "date": gettext_lazy("date"),
    "text": gettext_lazy("text"),
}
_TRUTH = {"yes": True, "true": True, "是": True, "no": False, "false": False, "否": False}
Row = tuple[str, ...]


def choice(label: str, options: Mapping[str, Any], *kept: str | None) -> forms.ChoiceField:
    """`kept` stay among the options, so that a change of tools never drops a rule in silence."""
    gone = {value: value for value in kept if value and value not in options}
    return forms.ChoiceField(label=label, required=False, choices=[("", "—"), *options.items(), *gone.items()])


class Rows:
    """Rows of inputs named `KEY-NUMBER-COLUMN`: those that are stored or were posted, and then an empty one."""

    columns: tuple[str, ...]

    def __init__(self, form: forms.Form, key: str, stored: list[Row]) -> None:
        self.form, self.key, self.stored = form, key, stored
        filled = [number for number in range(MOST_ROWS) if any(map(form.data.get, self._names(number)))]
        self.count = min(max(len(stored), max(filled, default=-1) + 1) + 1, MOST_ROWS)
        for number in range(self.count):
            names = self._names(number)
            kept = [form.data.get(names[0]), *(row[0] for row in stored[number : number + 1])]
            form.fields.update(zip(names, self.inputs(kept), strict=True))
        for number, row in enumerate(stored):
            form.initial.update(zip(self._names(number), row, strict=True))

    def inputs(self, kept: list[str | None]) -> list[forms.Field]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[list[forms.BoundField]]:
        return ([self.form[name] for name in self._names(number)] for number in range(self.count))

    def entered(self) -> dict[Row, Row]:
        """The values of each row that is not empty, by the names of its inputs."""
        rows = {}
        for names in map(self._names, range(self.count)):
            row = tuple(self.form.cleaned_data.get(name, "") for name in names)
            if any(row):
                rows[names] = row
        return rows

    def _names(self, number: int) -> Row:
        return tuple(f"{self.key}-{number}-{column}" for column in self.columns)


class ConditionRows(Rows):
    """A call must pass all rows of `when`, and any row of `approve_when` holds it. So each row only ever narrows."""

    columns = ("field", "operator", "value")

    def __init__(self, form: forms.Form, key: str, source: str, opened: OfferedFields, offered: OfferedFields) -> None:
        """`opened` are the fields of the stored tools, and `offered` those of the tools that the form names now."""
        self.source, self.comparable = source, offered.comparable
        self.kind, self.joiner, self.items = ("both", " && ", EVERY) if key == "when" else ("either", " || ", SOME)
        stored = self._as_rows(source, opened)
        self.typed = "" if stored else source
        super().__init__(form, key, stored)

    def inputs(self, kept: list[str | None]) -> list[forms.Field]:
        options = {path: self._option(field) for path, field in self.comparable.items()}
        return [
            choice(_("Field"), options, *kept),
            choice(_("Comparison"), sentences.OPERATORS),
            forms.CharField(label=_("Value"), required=False, max_length=syntax.MAX_LENGTH),
        ]

    def read(self, typed: str) -> str:
        """The whole condition, given what is in its box. Errors go on the form."""
        rows = self.entered()
        if list(rows.values()) == self.stored and typed == self.typed:
            return self.source  # Untouched, so even its spelling stays, which signatures cover.
        parts = []
        for names, row in rows.items():
            try:
                parts.append(self._comparison(self.comparable, *row).source())
            except ValidationError as error:
                self.form.add_error(names[self.columns.index(str(error.code))], error)
        if not (parts and typed):
            return self.joiner.join(parts) or typed
        try:
            syntax.parse(typed)  # By itself, since `a) || (b` would escape the brackets.
        except ValueError:
            return typed  # The service refuses it, and says why.
        return self.joiner.join([*parts, f"({typed}\n)" if "//" in typed else f"({typed})"])

    def _option(self, field: Comparable) -> str:
        name = sentences.field(field.path)
        if EVERY in field.steps:
            name = (_("every %s") if self.items == EVERY else _("any %s")) % name
        values = [str(value) for value in field.type.constants if value is not None]
        return f"{name} ({few(values, 6) or KINDS[field.kind]})"

    def _as_rows(self, source: str, opened: OfferedFields) -> list[Row]:
        """Nothing, unless rows give back the very same condition."""
        if not source or "//" in re.sub(r'"[^"]*"', "", source):
            return []
        tree = syntax.parse(source)
        parts = tree.parts if tree.kind == self.kind else (tree,)
        rows: list[Row] = []
        for found in map(comparisons.recognise, parts):
            if found is None:
                return []
            row = found.path, found.operator, ", ".join(map(_as_typed, found.values))
            with suppress(ValidationError):
                if row[2].isprintable() and self._comparison(opened.comparable, *row) == found:
                    rows.append(row)
        return rows if len(rows) == len(parts) < MOST_ROWS else []

    def _comparison(self, fields: Mapping[str, Comparable], path: str, operator: str, text: str) -> Comparison:
        """Raises `ValidationError`, whose code is the column at fault."""
        if not path:
            raise ValidationError(_("Choose a field, or empty the whole row."), "field")
        if not (field := fields.get(path)):
            raise ValidationError(_("Not all of the grant's tools have this field."), "field")
        if not operator:
            raise ValidationError(_("Choose a comparison."), "operator")
        steps = tuple(self.items if step == EVERY else step for step in field.steps)
        if operator in PRESENCE:
            if not comparisons.is_identifier(steps[-1]):
                raise ValidationError(_("This field can only be compared with a value."), "operator")
            if text:
                raise ValidationError(_("This comparison takes no value."), "value")
            return Comparison(steps, operator)
        kind = _compared_as(field, operator)
        texts = [each.strip() for each in (re.split("[,，、]", text) if operator in LISTS else [text])]
        if not all(texts):
            raise ValidationError(_("Enter a value. Put commas between several."), "value")
        values = tuple(_value(each, kind) for each in texts)
        return Comparison(steps, operator, values, as_number=kind == "number" and field.kind == "text")


def _compared_as(field: Comparable, operator: str) -> str:
    if operator in METHODS:
        if field.kind in ("number", "boolean"):
            raise ValidationError(_("This comparison is for text."), "operator")
        return "text"
    if operator not in ORDERS:
        return "text" if field.kind == "date" else field.kind
    if field.kind == "boolean":
        raise ValidationError(_("This comparison is for numbers and dates."), "operator")
    return "date" if field.kind == "date" else "number"


def _value(text: str, kind: str) -> Any:
    if kind == "number":
        if not re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,15})?", text):
            raise ValidationError(_("Enter a number such as 1500 or 19.99, with no unit or separator."), "value")
        number = float(text) if "." in text else int(text)
        if Decimal(repr(number)) != Decimal(text):
            raise ValidationError(_("This number has more digits than a condition can compare."), "value")
        return number
    if kind == "boolean":
        if text.casefold() not in _TRUTH:
            raise ValidationError(_("Enter yes or no."), "value")
        return _TRUTH[text.casefold()]
    if kind == "date":
        try:
            return date.fromisoformat(text).isoformat()
        except ValueError:
            raise ValidationError(_("Enter a date such as 2027-01-31."), "value") from None
    return text


def _as_typed(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)


class BindRows(Rows):
    columns = ("field", "source")

    def __init__(
        self, form: forms.Form, bind: Mapping[str, str], opened: OfferedFields, offered: OfferedFields
    ) -> None:
        self.bindable = offered.bindable
        stored: list[Row] = [pair for pair in bind.items() if pair[0] in opened.bindable and pair[1] in SOURCES]
        stored = stored[:MOST_ROWS]
        self.typed = {name: source for name, source in bind.items() if (name, source) not in stored}
        super().__init__(form, "bind", stored)

    def inputs(self, kept: list[str | None]) -> list[forms.Field]:
        return [
            choice(_("Parameter"), {name: name for name in self.bindable}, *kept),
            choice(_("Set to"), {source: sentences.field(source) for source in SOURCES}),
        ]

    def read(self, typed: Any) -> Any:
        if not isinstance(typed, dict):
            return typed  # The service refuses it, and says why.
        bind = dict(typed)
        for (field_name, source_name), (name, source) in self.entered().items():
            if not name:
                self.form.add_error(field_name, _("Choose a parameter, or empty the whole row."))
            elif not source:
                self.form.add_error(source_name, _("Choose what the parameter is set to."))
            elif bind.setdefault(name, source) != source:
                self.form.add_error(field_name, _("This parameter is already set to something else."))
        return bind


def ticks(label: Any, offered: Iterable[str], ticked: Iterable[str], posted: Iterable[str]) -> forms.Field:
    """Boxes to tick. What is ticked stays among them, though it may no longer be offered."""
    ticked = list(ticked)
    names = dict.fromkeys([*offered, *ticked, *posted])
    return forms.MultipleChoiceField(
        label=label,
        required=False,
        choices=[(name, name) for name in names],
        initial=ticked,
        widget=forms.CheckboxSelectMultiple,
    )
