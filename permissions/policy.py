"""The decision. It is pure: no database, no clock, no network. Every API, listing and worker asks it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import ROUND_UP, Decimal, localcontext
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import Any

from msgspec import structs

from permissions import binding, labels, twins
from permissions.claims import reads_omitted
from permissions.conditions import Unevaluable, compiled
from permissions.live import Caller, LiveAgent, LiveGrant, LiveRole, Policy
from permissions.rules import Budget, Constant, Requirement, Rules
from permissions.verdicts import Allowed, Denied, Match, Miss, NeedsLookup, Why
from registry import paths
from registry.adapters.base import JSON, Risk
from registry.arguments import Reading
from registry.catalogue import LiveTool
from registry.validation import MAX_PROBLEMS, Invalid, Prepared

NO_LOOKUPS: Mapping[str, bool] = {}
_NOTHING = Decimal(0)
_GRANT = attrgetter("grant")
_AMOUNT = re.compile(r"-?[0-9]{1,400}(\.[0-9]{1,400})?(E[+-][0-9]{1,3})?")  # Some APIs take amounts as strings.


def applicable_grants(
    policy: Policy, caller: Caller, tool: LiveTool, now: datetime
) -> tuple[list[LiveGrant], list[Miss]]:
    """The grants that could allow some call of this tool in this session, and why the agent's others cannot."""
    agent = policy.agents.get(caller.agent_id)
    if agent is None or not agent.admits(caller):
        return [], []
    if caller.scope is not None and not any(fnmatchcase(tool.name, pattern) for pattern in caller.scope):
        return [], []
    found, missed, absent = [], [], _absent(agent, caller, tool)
    for role in agent.roles:
        for grant in role.get(tool.id, ()):
            if why := absent or _why_not_applicable(policy, role, grant, caller, tool, now):
                missed.append(Miss(grant, why))
            else:
                found.append(grant)
    return found, missed


def _absent(agent: LiveAgent, caller: Caller, tool: LiveTool) -> Why | None:
    if agent.settings.environment not in tool.connector.environments:
        return Why.NO_DESTINATION
    late = tool.closed_at and (caller.opened_at is None or caller.opened_at > tool.closed_at)
    return Why.RETIRED if late or tool.settings.lifecycle == "retired" else None


def routed(policy: Policy, caller: Caller, tool: LiveTool | None) -> LiveTool | None:
    """The tool with its destination in the agent's environment, or None. No other environment is tried."""
    agent = policy.agents.get(caller.agent_id)
    return tool.environments.get(agent.settings.environment) if agent and tool else None


def _why_not_applicable(
    policy: Policy, role: LiveRole, grant: LiveGrant, caller: Caller, tool: LiveTool, now: datetime
) -> Why | None:
    rules = grant.readable
    if rules.expires and rules.expires <= now:
        return Why.EXPIRED
    if grant.wildcard and not grant.wildcard.covers(caller, tool, now):
        return Why.EXPIRED if grant.wildcard.until and grant.wildcard.until <= now else Why.UNSIGNED
    if rules.scenes and caller.scene not in rules.scenes:
        return Why.SCENE
    if reads_omitted(rules, caller.claims):
        return Why.OMITTED_CLAIM
    if grant.rules is None:
        return Why.REFUSED
    if tool.settings.user_scoped and not rules.scopes_to_the_user:
        return Why.UNSCOPED
    if policy.problems(role, grant, rules, tool):
        return Why.REFUSED
    for source in rules.bind.values():
        if _bound_value(caller, source) is None:
            return Why.UNBOUND
    if rules.budget and rules.budget.per not in caller.variables:
        return Why.UNBOUND
    if (tool.settings.confirm and not caller.user) or not all(map(caller.variables.get, tool.needs)):
        return Why.UNBOUND
    if rules.when and not rules.when_depends_on_call:
        try:
            return None if compiled(rules.when).holds(session=caller.variables) else Why.CONDITION
        except Unevaluable:
            return Why.UNEVALUABLE
    return None


def _bound_value(caller: Caller, source: str) -> Any:
    """An empty claim counts as absent: a system reads an empty filter as none."""
    value = next(iter(paths.values({"session": caller.variables}, source)), None)
    return None if value in ("", [], {}) else value


def decide(
    policy: Policy,
    caller: Caller,
    tool: LiveTool | None,
    params: JSON,
    now: datetime,
    *,
    final: bool = False,
    lookups: Mapping[str, bool] = NO_LOOKUPS,
) -> Allowed:
    """Allow the call, or raise `Denied` or `NeedsLookup`. `final` parameters get no binding or default."""
    if tool is None:
        raise Denied("no grant names this tool")
    grants, misses = applicable_grants(policy, caller, tool, now)
    read = [rule for grant in grants for rule in grant.paths_read(tool)]
    given = Reading(params) if final or not grants else tool.validator().read(params)
    matches = []
    for grant in grants:
        found = _try(grant, caller, tool, given, final, read)
        if isinstance(found, Match) and found.rules.require:
            found = _required(policy, caller, tool, found, found.rules.require, lookups)
        if isinstance(found, Match):
            matches.append(found)
        else:
            misses.append(found)
    if not matches:
        why = "; ".join(sorted({miss.why for miss in misses})) or "no grant names this tool for this session"
        raise Denied(why, misses)
    if len(matches) > 1:
        matches.sort(key=lambda match: match.grant.id)
        if any(match.prepared.params != matches[0].prepared.params for match in matches[1:]):
            raise Denied("two grants disagree on the final parameters")
    hide: frozenset[str] = frozenset()
    for rules in _hiding(map(_GRANT, matches), misses):
        hide = hide.union(rules.hide)
    if hide:
        bound = {name for match in matches for name in match.rules.bind}
        narrowed = tool.validator(hide - bound)
        if narrowed is not tool.validator() and not narrowed.accepts(matches[0].prepared.params):
            raise Denied("the parameters name a field that a matching grant hides")
    tool = tool.environments[policy.agents[caller.agent_id].settings.environment]
    danger = "The tool's risk is high." if tool.risk == Risk.HIGH else tool.danger(matches[0].prepared.params)
    allowed = Allowed(tool, matches[0].prepared, matches, hide, danger or _hold(tool, matches))
    fooled = labels.UNTRUSTED in caller.labels
    if danger and not fooled and not _approves_writes(tool) and tool.traits.get("kind") != "todo":
        # Only exempt grants count here, so that another role's grant cannot lift their budget or `approve_when`.
        signed = [each for each in matches if each.grant.exemption and each.grant.exemption.covers(caller, tool, now)]
        if free := [match for match in signed if not match.held]:
            allowed = structs.replace(allowed, hold="", exempting=free)
    if fooled or caller.sends_credential or labels.WATCHED in caller.labels:
        return _under_labels(policy, caller, allowed)
    return allowed


def _under_labels(policy: Policy, caller: Caller, allowed: Allowed) -> Allowed:
    exposure = _exposure(policy, caller, allowed, watching=False)
    if not exposure:
        would_hold = _exposure(policy, caller, allowed, watching=True)
        if allowed.exempt and not would_hold:
            would_hold = labels.WHY_NOT_EXEMPT
        return structs.replace(allowed, would_hold=would_hold)
    sign_in = policy.agents[caller.agent_id].settings.sign_in
    user_decides = caller.client and not caller.chain and sign_in and sign_in.label_holds == "user"
    if user_decides and not _may_need_approvers(policy, caller, allowed):
        return structs.replace(allowed, exposure=exposure)
    return structs.replace(allowed, exposure=exposure, hold=allowed.hold or exposure)


def _may_need_approvers(policy: Policy, caller: Caller, allowed: Allowed) -> bool:
    """A grant whose lookup is put off may yet fail, and leave the call to another's budget or `approve_when`."""
    unchecked = [match for match in allowed.matches if _lookup_exposure(policy, caller, allowed.tool, match)]
    limited = [match for match in allowed.matches if match.held or match.rules.budget]
    return any(one is not other for one in unchecked for other in limited)


def _exposure(policy: Policy, caller: Caller, allowed: Allowed, *, watching: bool) -> str:
    tool, matches = allowed.tool, allowed.matches
    if caller.sends_credential:
        return labels.WHY_CREDENTIAL
    for match in matches:
        if why := _lookup_exposure(policy, caller, tool, match, watching=watching):
            return why
    if any(match.grant.is_internal(tool) for match in matches):
        return ""
    return labels.why_held(caller.labels, tool, watching=watching)


def _lookup_exposure(policy: Policy, caller: Caller, tool: LiveTool, match: Match, *, watching: bool = False) -> str:
    """Why a grant's lookup may not be given the call's parameters before a person has seen them, or nothing."""
    requirement = match.rules.require
    if requirement is None or not any(key == "require" for key, _path in match.rules.sources):
        return ""
    if caller.sends_credential:
        return labels.WHY_CREDENTIAL
    lookup = policy.catalogue.tools[requirement.tool]
    why = labels.why_held(caller.labels, lookup, watching=watching)
    if not why and lookup.connector.id == tool.connector.id and not match.grant.is_internal(tool):
        return labels.why_held(caller.labels, tool, watching=watching)
    return why


def _hiding(grants: Iterable[LiveGrant], misses: Iterable[Miss]) -> list[Rules]:
    """The rules whose `hide` applies. A grant that cannot be judged might have matched, so it still hides."""
    found = [grant.readable for grant in grants]
    for miss in misses:
        if miss.why in (Why.REFUSED, Why.UNEVALUABLE, Why.SECOND_VALUE):
            found.append(miss.grant.readable)
    return found


def _try(
    grant: LiveGrant, caller: Caller, tool: LiveTool, given: Reading, final: bool, read: list[set[twins.Steps]]
) -> Match | Miss:
    """`read` covers every applicable grant, so that all of them leave out the same defaults."""
    rules, params = grant.rules, given.params
    assert rules is not None
    if given.problems:
        return Miss(grant, Why.INVALID, given.problems[:MAX_PROBLEMS])
    try:
        # Final parameters go out as they were approved, which may have been before their tool had a normal form.
        bound = tool.normalise(params) if final or rules.bind else params
        for name, source in rules.bind.items():
            for steps in tool.bound_at(name):
                value = binding.normal_at(tool.normalise, steps, _bound_value(caller, source))
                bound = binding.bind(bound, steps, value, final=final)
        prepared = Prepared(params, [], []) if final else prepare(tool, bound, rules.hidden)
        if given.parsed or given.dropped:
            parsed = [paths.dotted(path) for path in given.parsed[:MAX_PROBLEMS]]
            prepared = structs.replace(prepared, coerced=[*parsed, *prepared.coerced], dropped=given.dropped)
        prepared = twins.without_competing_defaults(tool, prepared, read)
        seen = {"params": tool.normalise(params) if final else prepared.params, "session": caller.variables}
        if read and any(twins.second_values(tool, seen["params"], grant.paths_read(tool))):
            return Miss(grant, Why.SECOND_VALUE)
        if rules.when and not compiled(rules.when).holds(**seen):
            return Miss(grant, Why.CONDITION)
        held = bool(rules.approve_when) and compiled(rules.approve_when).holds(**seen)
        return Match(grant, rules, prepared, held, _spends(rules.budget, seen) if rules.budget else _NOTHING)
    except binding.BindingRefused:
        return Miss(grant, Why.BINDING)
    except Invalid as invalid:
        return Miss(grant, Why.INVALID, invalid.problems)
    except Unevaluable:
        # Parameters come from a model, so a malformed one must never count as a match.
        return Miss(grant, Why.UNEVALUABLE)


def _spends(budget: Budget, seen: JSON) -> Decimal:
    """A negative amount counts by its size: it may move as much money, and must not refill a budget."""
    if not budget.sum:
        return Decimal(1)
    found = [
        each for value in paths.values(seen, budget.sum) for each in (value if isinstance(value, list) else [value])
    ]
    if not found or not all(_AMOUNT.fullmatch(str(each)) for each in found):
        raise Unevaluable
    with localcontext(rounding=ROUND_UP):
        return sum((Decimal(each).copy_abs() for each in found), _NOTHING)


def _required(
    policy: Policy,
    caller: Caller,
    called: LiveTool,
    match: Match,
    requirement: Requirement,
    lookups: Mapping[str, bool],
) -> Match | Miss:
    tool = routed(policy, caller, policy.catalogue.tools.get(requirement.tool))
    if tool is None or tool.writes:
        return Miss(match.grant, Why.UNEVALUABLE)
    with suppress(KeyError):
        return match if lookups[requirement.key] else Miss(match.grant, Why.LOOKUP)
    seen = {"params": match.prepared.params, "session": caller.variables}
    params: JSON = {}
    try:
        for path, source in requirement.params.items():
            value = source.constant if isinstance(source, Constant) else source
            if isinstance(source, str) and source.startswith(("params.", "session.")):
                (value,) = paths.values(seen, source)
            params = binding.bind(params, path.split("."), value)
        prepared = prepare(tool, params)
    except (ValueError, Invalid, binding.BindingRefused):
        return Miss(match.grant, Why.UNEVALUABLE)
    exposes = bool(_lookup_exposure(policy, caller, called, match))
    raise NeedsLookup(match.grant, requirement, tool, prepared, seen, exposes)


def prepare(tool: LiveTool, params: JSON, hidden: frozenset[str] = frozenset()) -> Prepared:
    """The final parameters, in the one form that rules, digests and the request all read. Raises `Invalid`."""
    prepared = tool.validator(hidden).prepare(params)
    prepared = structs.replace(prepared, params=tool.normalise(prepared.params))
    if problems := tool.connector.adapter_class.vet(tool.version.spec.operation, prepared.params):
        raise Invalid(problems)
    return prepared


def _approves_writes(tool: LiveTool) -> bool:
    return tool.writes and (tool.approve_writes or tool.connector.settings.approve_writes)


def _hold(tool: LiveTool, matches: Sequence[Match]) -> str:
    if _approves_writes(tool):
        return "Every write on this connector needs approval."
    if matches[0].held and all(match.held for match in matches):
        return f"The role {matches[0].grant.role} needs approval when {matches[0].rules.approve_when}."
    return ""


def resolve(policy: Policy, caller: Caller, name: str, now: datetime) -> LiveTool | None:
    """The tool that a name or an alias means. An alias counts only where it has one meaning for this session."""
    if tool := policy.catalogue.tools.get(name):
        return tool
    meant = [tool for tool in policy.catalogue.aliases.get(name, ()) if applicable_grants(policy, caller, tool, now)[0]]
    return meant[0] if len(meant) == 1 else None


def offered(policy: Policy, caller: Caller, now: datetime) -> list[LiveTool]:
    """The tools that this session may call, by name."""
    tools = policy.catalogue.tools.values()
    agent = policy.agents.get(caller.agent_id)
    named = {tool_id for role in (agent.roles if agent else ()) for tool_id in role}
    usable = (tool for tool in tools if tool.id in named and tool.connector.enabled)
    granted = [tool for tool in usable if applicable_grants(policy, caller, tool, now)[0]]
    return sorted(granted, key=lambda tool: tool.name)


def input_schema(policy: Policy, caller: Caller, tool: LiveTool, now: datetime) -> JSON:
    """The tool's schema without the parameters that every applicable grant binds, or the fields that any hides."""
    grants, misses = applicable_grants(policy, caller, tool, now)
    bound = set.intersection(*(set(grant.readable.bind) for grant in grants)) if grants else set()
    schema = tool.schema_without(frozenset().union(*(each.hidden for each in _hiding(grants, misses))))
    return binding.without(schema, [steps for name in sorted(bound) for steps in tool.bound_at(name)])


def hidden_fields(policy: Policy, caller: Caller, tool: LiveTool, now: datetime) -> set[str]:
    """The result fields that some call of this tool in this session may not show."""
    return {path for rules in _hiding(*applicable_grants(policy, caller, tool, now)) for path in rules.hide}
