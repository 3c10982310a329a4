"""A tool that pays and then throws, on real servers of the official SDKs. Each SDK has its own words for that."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from registry import services
from tests import brokers
from tests.needs import require
from tests.stack import free_port

pytestmark = pytest.mark.slow

SERVERS = Path(__file__).with_name("mcp_servers")


def typescript(folder):
    packages = ["@modelcontextprotocol/sdk@1.32.3", "zod@4.6.7"]
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel", "error"]
    subprocess.run([require("npm"), "install", "--prefix", folder, *options, *packages], check=True)
    return [require("node"), shutil.copy(SERVERS / "bank.mjs", folder)]


def python(folder):
    """The gateway itself uses version 2, so this one is installed apart."""
    options = ["--quiet", "--no-compile", "--disable-pip-version-check", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "mcp~=1.30.0"], check=True)
    return [sys.executable, "-S", shutil.copy(SERVERS / "bank.py", folder)]


@pytest.mark.parametrize("install", [typescript, python])
def test_three_payments_of_100_cannot_pass_a_budget_of_100(company, tmp_path, install):
    port, ledger = free_port(), tmp_path / "ledger"
    with brokers.serving([*install(tmp_path), str(port), ledger], [port], tmp_path, {"PATH": os.environ["PATH"]}):
        settings = {"refusals": [{"tool": "pay", "text": "*The account is frozen."}]}
        services.save_connector("bank", "mcp", {"url": f"http://127.0.0.1:{port}/mcp"}, settings, by="operator")
        company.tool("bank.pay", risk="write")
        agent = company.agent("bank.pay", budget={"sum": "params.amount", "max": 100, "per": "agent", "every": "1d"})

        refused = agent.call("bank.pay", {"amount": 100, "payee": "frozen"})
        answers = [agent.call("bank.pay", {"amount": 100, "payee": payee}) for payee in ("ana", "ben", "cy")]

    assert (refused["status"], refused.code) == ("failed", "upstream_rejected")
    assert [answer["status"] for answer in answers] == ["unknown", "pending_approval", "pending_approval"]
    assert "receipt" in answers[0]["error"]["upstream"]["message"]
    assert ledger.read_text() == "100\n"
