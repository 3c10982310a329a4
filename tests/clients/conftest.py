import pytest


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
