"""What each tool does, the same on every store."""

import base64
import codecs
import hashlib
from contextlib import suppress

from registry.adapters.base import JSON, Business, Invocation, Permanent, Preview
from registry.adapters.files import paths, tools
from registry.adapters.files.config import TENANT
from registry.adapters.files.stores.base import CHANGED, EXISTS, Commit, Entry, Missing, Store

_SHOWN = 4000


class Call:
    def __init__(self, store: Store, invocation: Invocation) -> None:
        self.store, self.approved = store, invocation.approved
        self.operation, self.params = invocation.operation, invocation.params
        self.action: str = self.operation["action"]
        if self.action not in store.config.allow:
            raise Permanent(f"The connector does not allow `{self.action}`.")
        if problems := tools.vet(self.operation, self.params):
            raise Permanent(f"`{problems[0].param}` cannot be used. {problems[0].problem}")
        if store.root.per_tenant and not paths.names_a_folder(invocation.tenant):
            raise Permanent("This connector has a folder for each tenant, and the session's tenant cannot name one.")
        self.path = tools.path_of(self.operation, self.params)
        home = (part.replace(TENANT, invocation.tenant) for part in store.root.per_tenant)
        self.parts = (*home, *paths.split(self.path))

    def execute(self, commit: Commit) -> JSON:
        if self.action == "list":
            return self._list()
        if self.action == "stat":
            return {"path": self.path, **_metadata(self.store.stat(self.parts))}
        return self._read() if self.action == "read" else self._change(commit)

    def preview(self) -> Preview:
        if self.action not in ("write", "delete"):
            line = f"{self.action.title()} {self.path or 'the root'}"
            return Preview(line, line)
        old = self._target()
        verb = "Delete" if self.action == "delete" else "Replace" if old else "Create"
        lines = [f"{verb} {self.path}"]
        data: JSON = {"path": self.path, "existing": _identity(old)}
        if old:
            lines.append(f"Now: {old.size} bytes, last changed {_metadata(old)['modified'] or 'at an unknown time'}")
        if self.action == "write":
            content = self.params["content"]
            data["size"] = size = len(tools.content_of(self.operation, self.params))
            lines += [f"New: {size} bytes, as {self.params.get('format', 'text')}", "", content[:_SHOWN]]
            if len(content) > _SHOWN:
                lines.append(f"… and {len(content) - _SHOWN} more characters")
        return Preview(lines[0], "\n".join(lines), data)

    def _list(self) -> JSON:
        try:
            limit = int(self.params.get("limit", tools.PAGE))
            found, mark = self.store.page(self.parts, tools.mark_of(self.params), limit)
        except Missing:
            if self.path:
                raise
            found, mark = [], None  # A tenant that has no folder yet has no files.
        folder = self.path and f"{self.path}/"
        entries = [{"name": entry.name, "path": folder + entry.name, **_metadata(entry)} for entry in found]
        return {"entries": entries, "next_cursor": mark and tools.cursor_of(mark)}

    def _read(self) -> JSON:
        offset = int(self.params.get("offset", 0))
        length = min(int(self.params.get("length", tools.RANGE)), self.store.config.max_read_bytes)
        entry, data = self.store.read(self.parts, offset, length)
        last = len(data) < length or offset + len(data) >= (entry.size or 0)
        text, end = None, offset + len(data)
        if self.params.get("format") != "base64":
            decoder = codecs.getincrementaldecoder(self.operation["encoding"])()
            with suppress(UnicodeError):
                if "\x00" not in (decoded := decoder.decode(data, final=last)):
                    text, end = decoded, end - len(decoder.getstate()[0])  # The next range starts that character.
        return {
            "path": self.path,
            "size": entry.size,
            "modified": _metadata(entry)["modified"],
            "offset": offset,
            "next_offset": None if last else end,
            "format": "base64" if text is None else "text",
            "content": base64.b64encode(data).decode() if text is None else text,
        }

    def _change(self, commit: Commit) -> JSON:
        old = self._target()
        if self.approved and self.approved.data.get("existing") != _identity(old):
            raise Business(CHANGED)

        def commit_if_unchanged() -> None:
            if self._target() != old:  # An upload takes time, and only some stores can make this check themselves.
                raise Business(CHANGED)
            commit()

        if old and self.action == "delete":
            self.store.delete(self.parts, old, commit_if_unchanged)
            return {"path": self.path, "deleted": True}
        content = tools.content_of(self.operation, self.params)
        self.store.write(self.parts, content, old, commit_if_unchanged)
        return {"path": self.path, "size": len(content), "replaced": old is not None}

    def _target(self) -> Entry | None:
        """The file that this call would replace or delete."""
        if self.action == "delete":
            return self.store.stat(self.parts).file()
        found = self.store.find(self.parts)
        if found and found.file() and self.params.get("overwrite") is not True:
            raise Business(EXISTS)
        return found


def _metadata(entry: Entry) -> JSON:
    modified = entry.modified and entry.modified.isoformat(timespec="seconds")
    return {"type": entry.type, "size": entry.size, "modified": modified}


def _identity(entry: Entry | None) -> JSON | None:
    if entry is None:
        return None
    version = hashlib.sha256(f"{entry.modified} {entry.version}".encode()).hexdigest()[:16]
    return {"size": entry.size, "modified": _metadata(entry)["modified"], "version": version}
