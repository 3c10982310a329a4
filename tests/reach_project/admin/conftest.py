import csv
import io
from types import SimpleNamespace

import pytest
from django.test import Client
from django.utils.html import strip_tags

from tests.approvals.conftest import agent  # noqa: F401


def browse(person):
    client = Client()
    client.force_login(person)
    client.person = person
    return client


def untouched(form):
    """What a browser posts when nothing is typed."""
    return {field.name: field.value() for field in form if field.value() is not None and field.value() is not False}


def submit(client, target, **typed):
    """Open a form, type this, and send it."""
    return client.post(target, untouched(client.get(target).context["form"]) | typed)


@pytest.fixture
def ana(company):
    return browse(company.staff("ana", "security"))


@pytest.fixture
def world(company, erp):
    """An agent with a held call, and one row of each model that has pages."""
    from approvals.models import Approval, Notification
    from audit import services
    from audit.models import Event, FeedToken
    from gateway.models import Call, DeadLetter
    from permissions.insight import reviews
    from permissions.models import Grant, Role, Session
    from registry.models import Connector, Tool

    client = company.agent("erp.getOrder", "erp.cancelOrder")
    client.call("erp.cancelOrder", {"id": 7})
    services.issue_token("siem", by="operator")
    tool = Tool.objects.get(name="erp.cancelOrder")
    rows = {model._meta.model_name: model.objects.first() for model in (Connector, Role, Grant, Session, Call, Event)}
    return SimpleNamespace(
        client=client,
        agent=client.agent,
        tool=tool,
        schemaversion=tool.version,
        approval=Approval.objects.get(),
        deadletter=DeadLetter.objects.get(),
        notification=Notification(pk=0),  # One that is not the visitor's own.
        feedtoken=FeedToken.objects.get(),
        review=reviews.start(by="operator"),
        **rows,
    )


def rows(response):
    content = b"".join(response.streaming_content)
    assert content.startswith("\ufeff".encode())
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def cells(table):
    return [[strip_tags(str(cell)) for cell in row] for row in table.rows]
