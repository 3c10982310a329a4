"""The page itself, and its buttons. Each acts only on rows that are the person's own."""

from uuid import UUID

from django.contrib import admin, messages
from django.contrib.auth.views import PasswordChangeView
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _

from gateway.holds import confirmations
from permissions import access as requests
from permissions import memory
from reach_project.login import pages
from reach_project.login.identities import identity_of, sessions_of
from reach_project.me.base import home, page, person, view
from reach_project.me.sections import SECTIONS
from reach_project.signin import access, connections
from registry.adapters.base import BadConfig


@view("GET", "HEAD")
def index(request: HttpRequest) -> HttpResponse:
    return _index(request)


def _index(request: HttpRequest, status: int = 200) -> HttpResponse:
    sections = [build(person(request)) for build in SECTIONS]
    return page(request, "index", status, sections=[section for section in sections if section])


@view("POST")
def decide(request: HttpRequest, call_id: UUID, decision: str) -> HttpResponse:
    me = person(request)
    clear = decision == "confirm" and "clear_labels" in request.POST
    if not confirmations.decide_own(call_id, identity_of(me).key, decision, clear_labels=clear, by=me):
        messages.error(request, _("That call no longer waits for you."))
    elif decision == "confirm":
        messages.success(request, _("Confirmed."))
    else:
        messages.success(request, _("Declined. The call will not run."))
    return home()


@view("POST")
def clear_labels(request: HttpRequest, session_id: UUID) -> HttpResponse:
    me = person(request)
    session = sessions_of(me).filter(pk=session_id, chain=[]).exclude(client="").first()
    if session and memory.clear(session, by=me):
        messages.success(request, _("Cleared. That agent starts afresh in this client."))
    else:
        messages.info(request, _("There was nothing to clear."))
    return home()


@view("POST")
def disconnect(request: HttpRequest, session_id: UUID) -> HttpResponse:
    connections.disconnect(connections.live(person(request)).filter(session=session_id), by=person(request))
    messages.success(request, _("Disconnected. That client must sign in again."))
    return home()


@view("POST")
def ask(request: HttpRequest) -> HttpResponse:
    if problem := _ask(request):
        messages.error(request, problem)
        return _index(request, 400)  # With what was typed.
    return home()


def _ask(request: HttpRequest) -> str:
    """Makes the request and says so, or returns why it was not made."""
    agents = {agent.name: agent for agent in access.agents_for(person(request))}
    agent = agents.get(request.POST.get("agent", ""))
    if agent is None:
        return _("You may not use that agent.")
    tool = request.POST.get("tool", "").strip()
    if "." not in tool:  # As MCP clients spell it.
        tool = tool.replace("__", ".", 1)
    try:
        approval = requests.request(agent.pk, tool, request.POST.get("reason", ""), by=person(request))
    except requests.TooMany:
        return _("Too many of your requests are still open. Wait until security has decided some.")
    except BadConfig:
        return _("Give the full name of one tool, such as erp.getOrder, and say why you need it.")
    if approval.user == person(request).username:
        messages.success(request, _("Security has the request."))
    else:
        messages.success(request, _("Someone else has already asked for it. If security agrees, you get it too."))
    return ""


@view("GET", "POST")
@pages.local_only
def password(request: HttpRequest) -> HttpResponse:
    form_page = PasswordChangeView.as_view(
        template_name="me/password.html", success_url=reverse("me"), extra_context=admin.site.each_context(request)
    )
    response = pages.change_password(request, form_page)
    if response.status_code == 302:
        messages.success(request, _("Your password is changed."))
    return response
