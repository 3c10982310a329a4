from types import SimpleNamespace

import pytest

from reach_project.login import accounts
from registry import services
from tests.harness import PASSWORD
from tests.reach_project.me.people import Browser
from tests.reach_project.me.provider import CLIENT_SECRET, Provider

SIGN_IN = {"sign_in": {"groups": ["engineering"]}, "user": "asserted"}
TOOLS = ("erp.getOrder", "erp.refund", "erp.cancelOrder")


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.stop()


@pytest.fixture
def coding(company, provider):
    """The application's own client of an agent that people sign in to. Its connector has personal accounts."""
    erp = company.connector("erp", provider.system.url, auth=provider.auth)
    services.set_connector_secret(erp, "client_secret", CLIENT_SECRET, by="operator")
    return company.agent(*TOOLS, name="coding", settings=SIGN_IN, hide=["phone"])


@pytest.fixture
def employee(web):
    browsers = []

    def add(name, agent):
        user = accounts.add(name, PASSWORD, member_of=["engineering"], by="operator")
        browsers.append(Browser(web, name))
        return SimpleNamespace(user=user, browser=browsers[-1], client=browsers[-1].sign_in(agent.name))

    yield add
    for browser in browsers:
        browser.http.close()


@pytest.fixture
def alice(employee, coding):
    return employee("alice", coding.agent)


@pytest.fixture
def bob(employee, coding):
    return employee("bob", coding.agent)


def link_of(person, tool="erp.getOrder", params=None):
    """The link with which a call is refused."""
    refused = person.client.call(tool, params or {"id": 1})
    assert (refused.http, refused.code) == (403, "account_required"), refused
    assert refused["error"]["url"] in refused["error"]["message"]
    return refused["error"]["url"]
