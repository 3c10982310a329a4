"""Which paths may be asked for. Each file has one spelling, so a grant's condition on `path` means what it says."""

import re
import secrets

Parts = tuple[str, ...]

LONGEST = 1024
_TEMPORARY = ".reach-upload-"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def fault_in(path: str) -> str:
    """Why `path` cannot name something below a root, or nothing."""
    if len(path) > LONGEST:
        return f"It is longer than {LONGEST} characters."
    if _CONTROL.search(path):
        return "It holds a control character."
    if "\\" in path:
        return "It holds a backslash."
    if re.match(r"/|[A-Za-z]:/", path):
        return "It is absolute."
    if re.search(r"[*?]", path):
        return "It holds `*` or `?`. Patterns are not supported."
    for name in path.split("/"):
        # Windows and some FTP servers drop trailing dots and spaces, which would make `.. ` climb.
        if not name or name.endswith((".", " ")):
            return "A part of it is empty, is `.` or `..`, or ends in a dot or a space."
        if len(name.encode()) > 255:
            return "A part of it is longer than 255 bytes."
        if name.startswith(_TEMPORARY):
            return f"Names that start with `{_TEMPORARY}` are reserved."
    return ""


def split(path: str) -> Parts:
    return tuple(name for name in path.split("/") if name)


def names_a_folder(tenant: str) -> bool:
    return not (fault_in(tenant) or "/" in tenant or ":" in tenant or tenant.startswith(" "))


def temporary() -> str:
    """A name for an upload in progress, which no agent can list or reach."""
    return _TEMPORARY + secrets.token_hex(12)


def is_listed(name: str) -> bool:
    return name not in ("", ".", "..") and not name.startswith(_TEMPORARY) and not _CONTROL.search(name)
