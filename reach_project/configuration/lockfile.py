"""The lock file: the tools that only a live system can describe, kept beside the configuration for `reach test`."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from audit import exactjson
from reach_project.configuration.differences import summarise
from reach_project.configuration.reading import Configuration, ConnectorEntry
from registry import adapters, importing
from registry.adapters.base import JSON, BadConfig, Description, ToolSpec
from registry.describing import Described
from registry.secrets import digest_of
from registry.settings import plain, read

VERSION = 1
_NESTING = 400  # A tool's schema lies some levels deeper here than in the document that it came from.


class Locked(msgspec.Struct, frozen=True):
    made_from: str
    description: Description


def path_of(wanted: Configuration) -> Path:
    source = Path(wanted.source)
    return source / "reach.lock" if source.is_dir() else source.with_suffix(".lock")


def made_from(entry: ConnectorEntry) -> str:
    """A digest of the keys that shape a connector's tools. Its address is none, so one lock serves every stage."""
    config = read(adapters.load(entry.type).config_class, entry.config)
    destination = config.destination()
    return digest_of([entry.type, {key: value for key, value in plain(config).items() if key not in destination}])[:16]


def load(wanted: Configuration) -> dict[str, Locked]:
    """By connector. Empty where there is no lock file."""
    path = path_of(wanted)
    if not path.exists():
        return {}
    try:
        top = exactjson.parse(path.read_bytes(), max_depth=_NESTING)
        if top["version"] != VERSION:
            raise ValueError
        return {name: _locked(stored) for name, stored in top["connectors"].items()}
    except OSError as error:
        raise BadConfig(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise BadConfig(
            f"{path.name} is damaged, as by an edit or a merge, or is of another version. "
            "Delete it, and write it again with `reach lock`."
        ) from None


def _locked(stored: JSON) -> Locked:
    tools = [importing.spec_of(exactjson.dumps(spec).decode()) for spec in stored["tools"]]
    if stored["checksum"] != _checksum(tools):
        raise ValueError
    return Locked(stored["made_from"], Description(tools, stored["defaults"]))


def _checksum(tools: list[ToolSpec]) -> str:
    """Nothing else checks what an adapter described, so an edit by hand must not get through."""
    return digest_of(sorted(digest_of(spec) for spec in tools))[:16]


def dump(connectors: Mapping[str, Locked]) -> bytes:
    """Sorted, and with one value to a line, so that a pull request shows just what changed."""
    stored = {
        name: {
            "made_from": locked.made_from,
            "checksum": _checksum(locked.description.tools),
            "defaults": locked.description.defaults,
            "tools": sorted(locked.description.tools, key=lambda spec: spec.name),
        }
        for name, locked in sorted(connectors.items())
    }
    return msgspec.json.format(exactjson.dumps({"version": VERSION, "connectors": stored}), indent=2) + b"\n"


def differing(one: Description, other: Description) -> list[str]:
    """The names of the tools that only one has, or that differ."""
    first, second = ({spec.name: digest_of(spec) for spec in side.tools} for side in (one, other))
    return sorted(name for name in first | second if first.get(name) != second.get(name))


def outdated(wanted: Configuration, described: Mapping[str, Described]) -> list[str]:
    """Warnings for `reach apply`, which takes a connector's tools from its system and never from the lock file."""
    try:
        locks = load(wanted)
    except BadConfig as error:
        return [str(error)]
    warnings = []
    for name, found in described.items():
        if name in locks and found.description and (tools := differing(locks[name].description, found.description)):
            warnings.append(
                f"connectors.{name}: These tools differ from {path_of(wanted).name}, which the tests use: "
                f"{summarise(tools)}. Run `reach lock`."
            )
    return warnings
