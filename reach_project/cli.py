"""The `reach` command. It imports Django only to run a command, so that help comes at once."""

import gc
import sys
from importlib import import_module

from reach_project.management import overview


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "help" and arguments:
        name, arguments = arguments[0], ["--help"]
    if name in ("help", "--help", "-h"):
        print(overview.text())
    elif name == "--version":
        print(import_module("importlib.metadata").version("django-agent-reach"))
    else:
        # Imports make many objects and free none. The collector starts again once the command is loaded.
        gc.disable()
        import_module("reach_project.management.running").run(name, arguments)
