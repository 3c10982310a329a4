import os
import shutil

import pytest


def require(program):
    """The path of a program that the test needs. Without it the test is skipped, or in CI fails."""
    path = shutil.which(program)
    if path is None:
        reason = f"needs `{program}` on PATH"
        if os.environ.get("REACH_TEST_NO_SKIPS") == "1":
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)
    return path
