from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit import exactjson
from gateway.discovery.names import tool_name
from gateway.services.explain import NOTHING_GIVEN, WITH_ACCOUNTS, explain
from permissions import memory, snapshot
from permissions.live import Caller
from permissions.models import Session
from reach_project.configuration.offline import OfflineHome
from reach_project.configuration.reading import read_file
from reach_project.login.identities import identified
from reach_project.management.base import OperatorCommand
from reach_project.policy_tests import reports
from reach_project.policy_tests.cases import Call
from registry import importing
from registry.adapters.base import BadConfig
from registry.models import Agent
from registry.settings import read
from registry.spelling import nearest, suggestion


class Command(OperatorCommand):
    help = "Print what the gateway would decide about a call, and why. Nothing is sent."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--agent", required=True)
        parser.add_argument("--tool", required=True)
        parser.add_argument("--params", metavar="JSON", help="such as '{\"id\": 7}'")
        parser.add_argument("--user")
        parser.add_argument("--tenant")
        parser.add_argument("--scene")
        parser.add_argument("--scope", type=str.split, help="names or patterns, with spaces between")
        parser.add_argument("--claims", metavar="JSON", help="with them, the user counts as verified")
        parser.add_argument("--sign-in", action="store_true", help="the user has signed in from their own client")
        parser.add_argument("--labels", nargs="+", metavar="LABEL", help="what it has been given: untrusted, private")
        source = parser.add_mutually_exclusive_group()
        source.add_argument("--session", metavar="ID", help="a real session, in place of describing one")
        source.add_argument("--config", type=Path, metavar="PATH", help="ask this file or folder, not the database")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return not options["config"]

    def handle(self, *args: Any, **options: Any) -> None:
        given = {key: options[key] for key in Call.model_fields if options.get(key)}
        given |= {key: _json(key, given[key]) for key in ("params", "claims") if key in given}
        call = read(Call, given)
        if options["config"]:
            home = OfflineHome(read_file(options["config"]))
            policy, agents, places = home.policy, home.agents, home.places
        else:
            policy, agents, places = snapshot.load(), {agent.name: agent for agent in Agent.objects.all()}, {}
        if call.agent not in agents:
            raise BadConfig(f"There is no agent '{call.agent}'.{suggestion(nearest(call.agent, agents))}")
        agent = agents[call.agent]
        if options["session"]:
            caller, known = self._session(options["session"], call), WITH_ACCOUNTS
        elif options["config"]:
            caller, known = call.caller(agent), NOTHING_GIVEN
        else:
            caller, known = identified(call.caller(agent), agent), WITH_ACCOUNTS

        found = explain(policy, caller, call.tool, call.params, timezone.now(), known)
        lines = reports.explanation(found, places)
        if found.branches[0].lookups:
            lines.insert(0, f"{found.verdict or 'decided by a lookup'}: Nothing is sent, so each outcome is shown.")
        lines.append(f"The session's list of tools {'has' if found.offered else 'lacks'} it.")
        tools = policy.catalogue.tools
        if tool_name(policy, call.tool) not in (*tools, *policy.catalogue.aliases):
            lines.append(f"There is no tool of this name.{suggestion(nearest(call.tool, tools))}")
        self.stdout.write("\n".join(map(reports.printable, lines)))

    def _session(self, session_id: str, call: Call) -> Caller:
        if call.model_fields_set - {"agent", "tool", "params"}:
            raise BadConfig("Name a real session or describe one, but not both.")
        try:
            session = Session.objects.get(pk=session_id, agent__name=call.agent)
        except (Session.DoesNotExist, ValidationError):
            raise BadConfig(f"{call.agent} has no such session.") from None
        if session.ended_at or session.expires_at <= timezone.now():
            self.warn(["This session is over, so its token fails. The verdict is for one like it."])
        return memory.caller_of(session)


def _json(option: str, text: str) -> Any:
    try:
        value = exactjson.parse(text.encode(errors="surrogateescape"), max_depth=importing.limits().nesting)
    except exactjson.BadJSON as error:
        raise BadConfig(str(error), f"--{option}") from None
    if not isinstance(value, dict):
        raise BadConfig('write a JSON object, such as {"id": 7}.', f"--{option}")
    return value
