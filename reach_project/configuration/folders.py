"""Which files of a folder hold its configuration, and which its tests."""

import re
from pathlib import Path

from registry.adapters.base import BadConfig

_SUFFIXES = (".yaml", ".yml", ".json")
_SECTION = re.compile(rb"(?m)^(\xef\xbb\xbf)?(connectors|roles|agents):")
_TESTS = re.compile(rb'(?m)^(\xef\xbb\xbf)?tests:|\A\s*\{\s*"tests"\s*:')


def configuration_files(folder: Path) -> list[Path]:
    """The files directly in the folder. Some may turn out to be the documents of connectors."""
    for entry in _entries(folder):
        if entry.is_dir():
            _refuse_configuration_below(entry, folder)
    return [file for file in _files(folder) if not file.stem.lower().endswith((".test", ".schema"))]


def test_files(folder: Path) -> list[Path]:
    """At any depth and under any name, since a test that is left out would pass in silence."""
    found = [file for file in _files(folder) if _holds_tests(file)]
    for entry in _entries(folder):
        if entry.is_dir() and not entry.is_symlink():
            found += test_files(entry)
    return found


def tests_named_after(config: Path) -> list[Path]:
    """`reach.test.yaml` for `reach.yaml`, and its likely misspellings, such as `reach_tests.yml`."""
    name = re.compile(rf"{re.escape(config.stem)}[._-]tests?", re.IGNORECASE)
    named = (entry for entry in _entries(config.parent) if name.fullmatch(entry.stem))
    return [file for file in named if file.suffix.lower() in _SUFFIXES and _holds_tests(file)]


def _holds_tests(file: Path) -> bool:
    return file.stem.lower().endswith(".test") or bool(file.is_file() and _TESTS.search(file.read_bytes()))


def _files(folder: Path) -> list[Path]:
    """An editor's backup has another ending, as in `a.yaml~` or `a.yaml.bak`."""
    entries = _entries(folder)
    for entry in entries:
        if entry.suffix.lower() == ".txt" and entry.stem.lower().endswith(_SUFFIXES):
            raise BadConfig(f"{entry.name} would not be read. Take `.txt` off its name, or move it away.")
    return [entry for entry in entries if entry.suffix.lower() in _SUFFIXES and not entry.is_dir()]


def _entries(folder: Path) -> list[Path]:
    """Without what is hidden, and the lock files of editors."""
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~")))
    except OSError as error:
        raise BadConfig(f"Cannot read {folder}: {error.strerror}.") from None


def _refuse_configuration_below(subfolder: Path, folder: Path) -> None:
    """Subfolders are for documents. A team's file in one would be left out in silence."""
    for file in sorted(subfolder.rglob("*.y*ml")):
        name = file.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if not is_hidden and file.is_file() and _SECTION.search(file.read_bytes()):
            raise BadConfig(f"{name} looks like configuration, but subfolders are not read. Move it up, or away.")
