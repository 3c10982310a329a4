import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reach_project.acceptance import AdapterSuite
from registry import adapters

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "adapter"


@pytest.mark.slow
def test_the_example_installs_as_a_package_and_passes_the_suite_through_a_gateway_of_its_own(tmp_path):
    source, site, real_home = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site", tmp_path / "real"
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)
    (source / "reach_counters.py").unlink()  # Only the installed copy is left.
    assert "counters" not in adapters.types()

    outside = {name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "PYTEST_"))}
    outside |= {"PYTHONPATH": str(site), "REACH_HOME": str(real_home), "DATABASE_URL": "never read"}
    outside |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # It needs pytest alone.
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=source, env=outside, capture_output=True, text=True
    )
    checks = sum(name.startswith("test_") for name in dir(AdapterSuite))
    assert run.returncode == 0 and f"{checks} passed" in run.stdout, run.stdout + run.stderr
    assert not real_home.exists()
