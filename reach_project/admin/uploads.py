"""Turns an uploaded file, or a zip of several, into a connector's document."""

import tempfile
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.utils.translation import gettext as _

from registry import importing
from registry.adapters.base import BadConfig, Document
from registry.models import AdapterClass

MOST_FILES = 5000


def document_from(upload: "UploadedFile[Any]", entry: str, adapter: AdapterClass) -> Document:
    """Raises `BadConfig`. Nothing is written outside a temporary folder, nor more than the document limit."""
    limits, name = importing.limits(), str(upload.name)
    if (upload.size or 0) > limits.document_bytes:
        raise _too_large(name)
    with tempfile.TemporaryDirectory(prefix="reach-upload-") as folder:
        try:
            if name.lower().endswith(".zip"):
                name = _unpack(upload, entry, folder)
            else:
                Path(folder, name).write_bytes(upload.read())
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError):
            raise BadConfig(_("%s cannot be read. A zip must be whole and have no password.") % name) from None
        return adapter.collect(Path(folder, name), replace(limits, document_root=Path(folder)))


def _too_large(name: str) -> BadConfig:
    values = {"name": name, "limit": f"{importing.limits().document_bytes:,}"}
    return BadConfig(_("%(name)s is larger than the limit of %(limit)s bytes.") % values)


def _unpack(upload: "UploadedFile[Any]", entry: str, folder: str) -> str:
    with zipfile.ZipFile(upload) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        if len(members) > MOST_FILES:
            raise BadConfig(_("The zip holds more than %d files.") % MOST_FILES)
        if sum(member.file_size for member in members) > importing.limits().document_bytes:
            raise _too_large(_("The zip's content"))
        for member in members:
            path = PurePosixPath(member.filename)
            if path.is_absolute() or ".." in path.parts or not 0 < len(path.parts) <= 50:
                raise BadConfig(_("The zip names a file outside its folder, or too deep: %s") % member.filename[:200])
            # Only for these two does zipfile stop at the size that a member declares.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise BadConfig(_("The zip must use the usual compression, deflate."))
        names = sorted((member.filename for member in members), key=lambda name: (name.count("/"), name))
        entry = entry or (names[0] if len(names) == 1 else "")
        if entry not in names:
            raise BadConfig(_("Name the zip's main file. It holds: %s") % ", ".join(names[:10]))
        archive.extractall(folder, members)
    return entry
