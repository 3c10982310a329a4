"""The client alone in an empty environment. `.ci/client` installs it and runs this."""

import subprocess
from pathlib import Path

import pytest

from tests.clients.conftest import python_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "python_client.py"

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_client_runs_its_example_without_django(source, agent, company, erp):
    python = python_of(source)
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    assert (packages / "agent_reach_client" / "py.typed").exists()
    assert not [name for name in ("django", "gateway", "pydantic") if (packages / name).exists()]
    company.tool("erp.cancelOrder", risk="write")
    company.grant("helpdesk", "erp.cancelOrder")

    said = subprocess.run([python, "-I", EXAMPLE], stdout=subprocess.PIPE, text=True, check=True).stdout

    assert said.endswith("Outcome: succeeded {'did': 'DELETE'}\n")
    assert [seen.method for seen in erp.seen] == ["GET", "DELETE"]
