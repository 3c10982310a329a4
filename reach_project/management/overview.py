"""What `reach --help` prints. It reads the commands' source, since importing them takes seconds."""

import ast
from pathlib import Path

OUR_APPS = ("reach_project", "gateway", "permissions", "approvals", "registry", "audit")


def commands() -> dict[str, Path]:
    root = Path(__file__).parents[2]
    return {file.stem: file for app in OUR_APPS for file in (root / app).glob("management/commands/[!_]*.py")}


def summary(file: Path) -> str:
    """The first sentence of the command's `help`."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Assign(targets=[ast.Name(id="help")], value=ast.Constant(value=str(described))):
                return described.partition(". ")[0].rstrip(".")
    return ""


def text() -> str:
    rows = [f"  {name:<9} {summary(file)}" for name, file in sorted(commands().items())]
    return "\n".join(
        [
            "usage: reach COMMAND [options]\n",
            "The one door between LLM agents and a company's systems.\n",
            "commands:",
            *rows,
            "\n`reach COMMAND --help` describes a command.",
        ]
    )
