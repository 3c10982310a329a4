import os
from pathlib import Path

import pytest


def python_of(environment):
    """The Python of one of the environments that `.ci/client` makes."""
    if "REACH_TEST_CLIENTS" not in os.environ:
        pytest.skip("needs the environments that .ci/client makes")
    return Path(os.environ["REACH_TEST_CLIENTS"], environment, "bin", "python")


@pytest.fixture
def agent(company, erp, web, monkeypatch):
    """Its refunds are held. A client finds its credentials in the environment."""
    company.tool("erp.refund", risk="high")
    erp.reply = lambda seen: {"did": seen.method}
    agent = company.agent("erp.refund", "erp.getOrder", "erp.listOrders", "erp.updateOrder")
    for name, value in {"REACH_URL": web.url, "REACH_AGENT": "helpdesk", "REACH_SECRET": agent.secret}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return agent
