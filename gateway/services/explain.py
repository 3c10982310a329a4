"""Asks the pipeline's own authorization about a call that is never sent, and gathers its reasons."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from itertools import islice

from django.utils.translation import gettext as _

from gateway.calls.accounts import personal_connectors_of_steps
from gateway.calls.authorization import authorize, find_tool
from gateway.domain import digests
from gateway.domain.answers import Refusal
from gateway.domain.calls import Authorized, Request, Simulation
from gateway.domain.requests import CallRequest, trace
from permissions import accounts
from permissions import policy as decision
from permissions.live import Caller, LiveGrant, Policy, forbidden_name
from permissions.verdicts import Denied, NeedsLookup
from registry.adapters.base import JSON
from registry.catalogue import LiveConnector

MOST_BRANCHES = 16


class Verdict(StrEnum):
    ALLOWED = "allowed"
    HELD = "held"
    REFUSED = "refused"


@dataclass(frozen=True)
class Branch:
    """What the gateway does, given how each lookup turns out."""

    lookups: tuple[tuple[NeedsLookup, bool], ...]
    verdict: Verdict
    why: str
    budgeted: bool = False  # It is held instead, once its budget is spent.
    code: str = ""  # Of the error that a refused agent gets.
    grants: tuple[LiveGrant, ...] = ()  # Those that matched or, where none did, those that were tried.

    @property
    def assuming(self) -> str:
        said = {True: _("If %(tool)s gives %(when)s"), False: _("If %(tool)s does not give %(when)s")}
        return "\n".join(
            said[passes] % {"tool": need.tool.name, "when": need.requirement.when} for need, passes in self.lookups
        )

    @property
    def reason(self) -> str:
        return self.why + (_(" Once its budget is spent, the call is held.") if self.budgeted else "")


@dataclass(frozen=True)
class Given:
    """What a running gateway would learn from systems and from its ledger."""

    passes: Callable[[NeedsLookup], Iterable[bool]] = lambda need: (True, False)  # Each way that a lookup can go.
    spent: Decimal | None = None  # Of each budget.
    reads_accounts: bool = False  # Whether to look up the user's linked accounts. Otherwise each counts as linked.


NOTHING_GIVEN = Given()
WITH_ACCOUNTS = Given(reads_accounts=True)


@dataclass(frozen=True)
class Explanation:
    branches: list[Branch]
    complete: bool  # False where the lookups can turn out in more ways than `branches` holds.
    grants: list[tuple[LiveGrant, list[Branch]]]  # Each of the agent's grants for the tool, tried alone.
    offered: bool  # Whether the session's list of tools has it.

    @property
    def verdict(self) -> Verdict | None:
        """None where it depends on a lookup."""
        verdicts = {branch.verdict for branch in self.branches}
        return verdicts.pop() if self.complete and len(verdicts) == 1 else None


def explain(
    policy: Policy, caller: Caller, name: str, params: JSON, now: datetime, given: Given = NOTHING_GIVEN
) -> Explanation:
    request = simulated(caller, name, params)
    tool, agent = find_tool(policy, request, now), policy.agents.get(caller.agent_id)
    found = list(islice(branches(policy, request, now, given), MOST_BRANCHES + 1))
    grants = []
    if tool and agent:
        for role in agent.roles:
            for grant in role.get(tool.id, ()):
                alone = replace(policy, agents={caller.agent_id: replace(agent, roles=[{tool.id: [grant]}])})
                grants.append((grant, list(branches(alone, request, now, replace(given, reads_accounts=False)))))
    # The list is asked about this tool only, or it would read the schema of every other.
    only = replace(policy.catalogue, tools={tool.name: tool} if tool else {})
    offered = bool(decision.offered(replace(policy, catalogue=only), caller, now))
    return Explanation(found[:MOST_BRANCHES], len(found) <= MOST_BRANCHES, grants, offered)


def simulated(caller: Caller, name: str, params: JSON, *, final: bool = False) -> Request:
    return Request(caller, CallRequest(name, params), trace(None), Simulation(final))


def branches(
    policy: Policy,
    request: Request,
    now: datetime,
    given: Given = NOTHING_GIVEN,
    assumed: tuple[tuple[NeedsLookup, bool], ...] = (),
) -> Iterator[Branch]:
    """The authorization, once for each way in which the lookups that it asks for can turn out."""
    lookups = {need.requirement.key: passes for need, passes in assumed}
    try:
        call = authorize(policy, request, lookups, now)
    except NeedsLookup as need:
        if not need.tool.connector.enabled or need.tool.drifted:
            why = _("The lookup's tool, %s, is unavailable.") % need.tool.name
            yield Branch(assumed, Verdict.REFUSED, why, code="unavailable")
            return
        if given.reads_accounts and not need.exposes and (why := _lacks_account(request.caller, [need.tool.connector])):
            yield Branch(assumed, Verdict.REFUSED, why, code="account_required")
            return
        # A lookup that would carry the parameters outward is put off until a person has released the call.
        for passes in [True] if need.exposes else given.passes(need):
            yield from branches(policy, request, now, given, (*assumed, (need, passes)))
    except Refusal as refusal:
        why, tried = str(refusal), []
        if isinstance(refusal.__cause__, Denied):
            why = _cause(policy, request, now, refusal.__cause__)
            tried = [miss.grant for miss in refusal.__cause__.misses]
        yield Branch(assumed, Verdict.REFUSED, why, code=refusal.error["code"], grants=tuple(tried))
    else:
        grants = tuple(match.grant for match in call.allowed.matches)
        connectors = [*personal_connectors_of_steps(call), call.tool.connector]
        if given.reads_accounts and (why := _lacks_account(request.caller, connectors)):
            yield Branch(assumed, Verdict.REFUSED, why, code="account_required", grants=grants)
            return
        verdict, why = _at_admission(call, given.spent or Decimal(0))
        yield Branch(
            assumed,
            verdict,
            why,
            budgeted=bool(call.allowed.budgets) and verdict == Verdict.ALLOWED and given.spent is None,
            code="invalid_params" if verdict == Verdict.REFUSED else "",
            grants=grants,
        )


def _lacks_account(caller: Caller, connectors: Iterable[LiveConnector]) -> str:
    """Why the session cannot use one of these connectors' personal accounts, if it cannot."""
    for connector in connectors:
        if connector.personal_auth is None:
            continue
        if caller.identity is None:
            return _("%s has personal accounts, so it needs a user who has signed in or is verified.") % connector.name
        if accounts.id_for(caller, connector) is None:
            return _("The user has no linked account in %s that this agent may use.") % connector.name
    return ""


def _at_admission(call: Authorized, spent: Decimal) -> tuple[Verdict, str]:
    """What admission does with an authorized call, as far as that is known without the ledger."""
    allowed = call.allowed
    try:
        digests.business_key(call)
    except Refusal:
        return Verdict.REFUSED, _("It lacks %s, which tells a repeat from a new call.") % ", ".join(
            call.tool.key_fields
        )
    if allowed.waits:
        reasons = [allowed.exposure, allowed.hold or _("The user must confirm it.")]
        return Verdict.HELD, " ".join(dict.fromkeys(filter(None, reasons)))
    budgets = [(each.spends, each.rules.budget.max) for each in allowed.budgets if each.rules.budget]
    if budgets and all(spends > most for spends, most in budgets):
        return Verdict.HELD, _("It alone is more than the whole budget.")
    if budgets and all(spends > most - spent for spends, most in budgets):
        return Verdict.HELD, _("It is more than is left of the budget.")
    if allowed.would_hold:
        return Verdict.ALLOWED, _("A grant matches, but a watched label would hold it. %s") % _(allowed.would_hold)
    if allowed.exempt:
        return Verdict.ALLOWED, _("Its risk is high, but the role %s is exempt from approval.") % allowed.exempt
    return Verdict.ALLOWED, _("A grant matches.")


def _cause(policy: Policy, request: Request, now: datetime, denied: Denied) -> str:
    """The decision's own words. Where it turned the session away before it tried any grant, says which part."""
    caller, tool = request.caller, find_tool(policy, request, now)
    agent = policy.agents.get(caller.agent_id)
    if agent and not agent.admits(caller):
        if agent.suspended:
            return _("The agent is suspended.")
        if caller.client and not caller.chain:
            return _("The user is in none of the groups of the agent's `sign_in`.")
        if key := forbidden_name(agent.settings, caller.user, caller.tenant, caller.scene):
            return _("The agent's sessions may not name that %s.") % key
        return _("The agent's users must be verified, and this one is not.")
    untried = tool and not any(decision.applicable_grants(policy, caller, tool, now))
    if tool and untried and any(decision.applicable_grants(policy, replace(caller, scope=None), tool, now)):
        return _("The session's scope leaves the tool out.")
    problems = [f"{problem.param} {problem.problem}." for problem in denied.problems]
    return " ".join([f"{denied.why[0].upper()}{denied.why[1:]}.", *problems])
