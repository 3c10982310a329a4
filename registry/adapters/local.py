"""Which of the server's own files a connector may reach. The operator decides, never whoever edits the connector."""

from pathlib import Path

from registry.adapters.base import BadConfig, Limits


def allowed(path: str | Path, limits: Limits) -> Path:
    """The real path, if it lies under a folder in REACH_FILE_ROOTS and apart from REACH_HOME. Raises `BadConfig`."""
    if "\x00" in str(path) or not Path(path).is_absolute():
        raise BadConfig("A local path must be absolute.")
    real, home = Path(path).resolve(), limits.home and limits.home.resolve()
    if home and (real.is_relative_to(home) or home.is_relative_to(real)):
        raise BadConfig("A local path can neither lie in REACH_HOME nor contain it.")
    if not any(real.is_relative_to(root.resolve()) for root in limits.file_roots):
        raise BadConfig("A local path must lie under a folder that the operator lists in REACH_FILE_ROOTS.")
    return real
