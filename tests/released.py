"""The code of the last release, from this repository's history, to make the data that an upgrade must open."""

import subprocess
from pathlib import Path

import pytest

from tests.needs import require

COMMIT = "24687b1"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Its folder. `stack.run(..., env={"PYTHONPATH": str(released)})` runs a command of that version."""
    folder = tmp_path_factory.mktemp("released")
    git = [require("git"), "-C", Path(__file__).parents[1]]
    archive = subprocess.run([*git, "archive", COMMIT], capture_output=True, check=False)
    assert archive.returncode == 0, f"It needs the commit {COMMIT}. In a shallow clone, run `git fetch --unshallow`."
    subprocess.run([require("tar"), "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
