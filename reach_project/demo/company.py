"""Sets up the sample company. A later run restores it, and keeps whatever else was added."""

import os
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.db import transaction

from gateway.services import kill_switches
from permissions import accounts as linked_accounts
from permissions.models import LinkedAccount
from reach_project.configuration.applying import OPERATOR, apply
from reach_project.configuration.reading import read_file
from reach_project.demo.shop import Shop
from reach_project.login import accounts
from registry import services
from registry.models import Agent, Connector
from registry.staff import APPROVERS, AUDITORS, SECURITY

AGENT = "helpdesk"
STAFF = {"ana": [SECURITY, APPROVERS, AUDITORS], "ben": [APPROVERS]}
EXAMPLE_URL = "http://127.0.0.1:8001"
EMPLOYEE, EMPLOYEE_GROUP = "cara", "support-team"
EXAMPLE_WIKI = "http://127.0.0.1:8002"
EXAMPLE_DATABASE = "/srv/data/newsletter.db"


@dataclass(frozen=True)
class Company:
    file: Path
    passwords: dict[str, str]
    client_secret: str


def allow_its_database(shop: Shop) -> None:
    """For this process, and those that start after it."""
    os.environ["REACH_FILE_ROOTS"] = root = str(shop.database.parent)
    settings.REACH_FILE_ROOTS = [root]


@transaction.atomic
def set_up(shop: Shop, wiki_url: str) -> Company:
    for name in ("reach.yaml", "shop.yaml", "reach.test.yaml", "reach.lock"):
        example = Path(__file__).with_name(name).read_text().replace(EXAMPLE_DATABASE, str(shop.database))
        (settings.REACH_HOME / name).write_text(example.replace(EXAMPLE_URL, shop.url).replace(EXAMPLE_WIKI, wiki_url))
    file = settings.REACH_HOME / "reach.yaml"
    apply(read_file(file), overwrite=True)

    agent = Agent.objects.get(name=AGENT)
    for connector in Connector.objects.filter(name__in=["shop", "reviews"]):
        services.set_connector_secret(connector, "token", shop.token, by=OPERATOR)
    for each in Connector.objects.filter(name__in=["shop", "reviews", "newsletter", "wiki"]):
        kill_switches.enable(each, by=OPERATOR)
    for sample in (agent, Agent.objects.get(name="assistant")):
        kill_switches.reinstate(sample, by=OPERATOR)
        kill_switches.end_sessions(sample.sessions.all(), by=OPERATOR, why="The demo was started again.")
    # The wiki forgets its tokens when it stops.
    linked_accounts.unlink(LinkedAccount.objects.filter(connector__name="wiki"), by=OPERATOR)

    passwords = {name: accounts.generate_password() for name in (*STAFF, EMPLOYEE)}
    for name in passwords:
        groups, member_of = STAFF.get(name, []), [EMPLOYEE_GROUP] if name == EMPLOYEE else []
        if accounts.lookup(name):
            accounts.change(name, groups=groups, member_of=member_of, enable=True, by=OPERATOR)
            accounts.reset(name, passwords[name], by=OPERATOR)
        else:
            accounts.add(name, passwords[name], groups=groups, member_of=member_of, by=OPERATOR)
    return Company(file, passwords, services.issue_client_secret(agent, by=OPERATOR))
