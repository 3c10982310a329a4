"""The five tools, and the parameters that they refuse."""

import base64
import binascii

from registry.adapters.base import JSON, Problem, Risk, ToolSpec
from registry.adapters.files import paths
from registry.adapters.files.config import TENANT, FilesConfig
from registry.adapters.files.stores.base import Mark

PAGE = 100
RANGE = 32_768
_PATH = "a path below the root with `/` between its parts, such as reports/2026/q1.csv"


def _field(type: str, description: str, **more: object) -> JSON:
    return {"type": type, "description": description, **more}


def describe(config: FilesConfig) -> list[ToolSpec]:
    file = {"path": _field("string", "The file, from the root, such as reports/2026/q1.csv.")}
    listing = {
        "path": _field("string", "The folder, from the root, such as reports/2026. Leave out for the root."),
        "limit": _field("integer", "The most entries to return.", minimum=1, maximum=1000, default=PAGE),
        "cursor": _field("string", "The `next_cursor` of the page before.", maxLength=4096),
    }
    most, largest = config.max_read_bytes, config.max_write_bytes
    reading = {
        "offset": _field("integer", "The first byte: 0, or a `next_offset`.", minimum=0, maximum=2**53, default=0),
        # Four bytes hold any character, so each range advances.
        "length": _field("integer", "The most bytes to read.", minimum=4, maximum=most, default=min(RANGE, most)),
        "format": _field("string", "`base64` gives even text as bytes.", enum=["auto", "base64"], default="auto"),
    }
    writing = {
        # With a media type, events keep only its size.
        "content": _field("string", f"The whole file, up to {largest} bytes.", contentMediaType="text/plain"),
        "format": _field("string", "How `content` is given.", enum=["text", "base64"], default="text"),
        "overwrite": _field("boolean", "Replace the file if it exists. This needs approval.", default=False),
    }
    tools: dict[str, tuple[Risk, str, JSON]] = {
        "list": (Risk.READ, "List the files and folders in a folder. Follow `next_cursor` until it is null.", listing),
        "stat": (Risk.READ, "Get the type, size and time of last change of a file or folder.", file),
        "read": (
            Risk.READ,
            "Read a file: text as text, anything else as base64. Follow `next_offset` until it is null.",
            file | reading,
        ),
        "write": (Risk.WRITE, "Save a file, whole or not at all. Missing folders are created.", file | writing),
        "delete": (Risk.HIGH, "Delete one file for good.", file),
    }
    specs = []
    for action, (risk, description, fields) in tools.items():
        required = [name for name in ("path", "content") if name in fields and action != "list"]
        schema = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
        operation: JSON = {"action": action, "per_tenant": TENANT in config.root, "encoding": config.encoding}
        if action == "write":
            operation["max_bytes"] = config.max_write_bytes
        if action in config.allow:
            specs.append(ToolSpec(action, description, risk, schema, operation))
    return specs


def vet(operation: JSON, params: JSON) -> list[Problem]:
    problems = []
    path = path_of(operation, params)
    if (path or operation["action"] != "list") and (fault := paths.fault_in(path)):
        problems.append(Problem("path", fault, _PATH))
    try:
        mark_of(params)
    except ValueError:
        problems.append(Problem("cursor", "It is not a cursor.", "the `next_cursor` of the page before"))
    if operation["action"] == "write":
        try:
            size, most = len(content_of(operation, params)), operation["max_bytes"]
        except UnicodeEncodeError:
            encoding = operation["encoding"]
            problems.append(Problem("content", f"It has a character that {encoding} lacks.", f"text in {encoding}"))
        except binascii.Error:
            problems.append(Problem("content", "It is not base64.", "padded base64 without line breaks"))
        else:
            if size > most:
                problems.append(Problem("content", f"It is {size} bytes long.", f"at most {most} bytes"))
    return problems


def path_of(operation: JSON, params: JSON) -> str:
    path: str = params.get("path", "")
    if operation["action"] != "list":
        return path
    return "" if path == "." else path.removesuffix("/") or path


def content_of(operation: JSON, params: JSON) -> bytes:
    content: str = params["content"]
    if params.get("format") == "base64":
        return base64.b64decode(content.encode(errors="replace"), validate=True)
    return content.encode(operation["encoding"])


def cursor_of(mark: Mark) -> str:
    return base64.urlsafe_b64encode(f"{mark.batch}/{mark.after}".encode()).decode()


def mark_of(params: JSON) -> Mark:
    if not params.get("cursor"):
        return Mark()
    batch, after = base64.urlsafe_b64decode(params["cursor"]).decode().split("/", 1)
    if not 0 <= int(batch) < 10**6:
        raise ValueError
    return Mark(int(batch), after)
