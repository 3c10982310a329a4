"""A person with a browser that runs no script."""

import html
import re

import httpx

from tests.harness import PASSWORD
from tests.reach_project.signin.conftest import App, query_of


class Browser:
    def __init__(self, web, name):
        self.web, self.name = web, name
        self.http = httpx.Client(base_url=web.url, trust_env=False, timeout=60)
        self.http.get("/admin/login/")
        entered = self.post("/admin/login/?next=/me/", username=name, password=PASSWORD)
        assert entered.url.path == "/me/", entered.text

    def get(self, url):
        return self.http.get(url, follow_redirects=True)

    def post(self, url, **form):
        form["csrfmiddlewaretoken"] = self.http.cookies["csrftoken"]
        return self.http.post(url, data=form, follow_redirects=True)

    def sign_in(self, agent, **metadata):
        """A new MCP client, which this person allows to use the agent."""
        client = App(self.web, **metadata)
        form = {"decision": "allow", "agent": agent, "csrfmiddlewaretoken": self.http.cookies["csrftoken"]}
        client.redeem(query_of(self.http.post(client.url(), data=form))["code"]).raise_for_status()
        return client

    def press(self, page, action):
        """Post the first form of this page whose address matches."""
        return self.post(re.search(rf'action="([^"]*{action}[^"]*)"', page.text)[1])

    def allow(self, link, **form):
        """Open an account's link, and send its form."""
        destination = re.search(r'name="destination" value="(\w+)"', self.get(link).text)[1]
        return self.post(link, destination=destination, **form)

    def begin(self, link):
        """The address of the system's consent page."""
        return html.unescape(re.search(r'id="onward" href="([^"]+)"', self.allow(link).text)[1])

    def link(self, link, provider, name=None):
        done = self.get(provider.consent(self.begin(link), name or self.name))
        assert "now acts as you" in done.text, done.text
        return done
