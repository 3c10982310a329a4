"""Runs the operator's commands in this process."""

import io
import json
from typing import NamedTuple
from unittest import mock

from django.core.management import CommandError, call_command

from tests.system import ERP


class Printed(NamedTuple):
    out: str
    err: str


def reach(*arguments, input=""):
    out, err = io.StringIO(), io.StringIO()
    with mock.patch("sys.stdin", io.StringIO(input)):
        call_command(*map(str, arguments), stdout=out, stderr=err)
    return Printed(out.getvalue(), err.getvalue())


def status(*arguments):
    """The exit status, and all that was printed."""
    printed = io.StringIO()
    try:
        call_command(*map(str, arguments), stdout=printed, stderr=printed)
    except CommandError as error:
        return error.returncode, f"{printed.getvalue()}{error}"
    return 0, printed.getvalue()


def apply(folder, configuration, *options):
    """Apply text or a mapping, with the document `erp.json` beside it."""
    if not (folder / "erp.json").exists():
        (folder / "erp.json").write_text(json.dumps(ERP))
    (folder / "reach.yaml").write_text(configuration if isinstance(configuration, str) else json.dumps(configuration))
    return reach("apply", folder / "reach.yaml", *options)
