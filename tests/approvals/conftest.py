import pytest
from django.test import Client
from django.utils import timezone

from approvals import outbox
from approvals.models import Approval, Message

QUEUE = "/admin/approvals/approval/"


def visit(person):
    client = Client()
    client.force_login(person, "django.contrib.auth.backends.ModelBackend")
    return client


def page_of(call):
    return f"{QUEUE}{call['id']}/change/"


def read(person, url):
    response = visit(person).get(url)
    assert response.status_code == 200
    return response.text


def tick(call):
    return f"{call['id']}:{Approval.objects.get(pk=call['id']).digest}"


@pytest.fixture
def agent(company, erp):
    """Its refunds and cancellations are held."""
    company.tool("erp.refund", risk="high")
    tools = ("erp.refund", "erp.cancelOrder", "erp.getOrder", "erp.updateOrder")
    return company.agent(*tools, session={"user": "ana@example.com", "tenant": "north"})


def refund(agent, amount=900, reason=None, **body):
    held = agent.call("erp.refund", {"body": {"amount": amount, **body}}, reason=reason)
    assert held["status"] == "pending_approval", held
    return held


def deliver():
    """Send all that is pending, as if its time had come."""
    Message.objects.filter(lease=None).update(due_at=timezone.now())
    for lane in outbox.deliver():
        lane.join(20)
