"""What the configuration commands share."""

import getpass
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

from django.core.management import BaseCommand, CommandError

from registry.adapters.base import BadConfig
from registry.models import Agent, Connector
from registry.spelling import nearest, suggestion

Named = TypeVar("Named", Agent, Connector)


class OperatorCommand(BaseCommand):
    """Data goes to standard output and talk to standard error. `BadConfig` is one clear message."""

    requires_system_checks: list[str] = []

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except BadConfig as error:
            raise CommandError(str(error)) from None

    def say(self, text: str) -> None:
        self.stderr.write(text, style_func=str)

    def warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            self.say(f"warning: {warning}")

    def table(self, rows: Sequence[Sequence[object]]) -> None:
        widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
        for row in rows:
            self.stdout.write("  ".join(f"{cell!s:{width}}" for cell, width in zip(row, widths, strict=True)).rstrip())


def named(model: type[Named], name: str) -> Named:
    if found := model.objects.filter(name=name).first():
        return found
    hint = suggestion(nearest(name, model.objects.values_list("name", flat=True)))
    raise CommandError(f"There is no {model._meta.model_name} '{name}'.{hint}")


def read_secret(what: str) -> str:
    """Standard input without its last line break. A terminal does not show what is typed."""
    try:
        text = getpass.getpass(f"{what.capitalize()}: ") if sys.stdin.isatty() else sys.stdin.read()
        text = text.encode().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeError:
        raise CommandError(f"The {what} is not UTF-8.") from None
    if not text.strip():
        raise CommandError(f"Standard input holds no {what}.")
    return text
