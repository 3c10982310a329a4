"""What-if: makes a change, takes it back, and decides recorded calls again under the policy before and after it."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import islice
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import crypto, events, exactjson, kinds
from audit.inspection import chunks
from audit.models import Event, Original
from audit.services import may_reveal
from gateway.calls.authorization import find_tool
from gateway.domain.calls import Request
from gateway.services import amount_bands
from gateway.services.amount_bands import Band, Place
from gateway.services.explain import MOST_BRANCHES, Verdict, branches, simulated
from gateway.services.policy_diff import affected
from permissions import policy as decision
from permissions import snapshot
from permissions.conditions import compiled
from permissions.insight import history
from permissions.live import Caller, Policy
from permissions.models import Session
from permissions.rules import Rules
from permissions.verdicts import Why
from registry import paths
from registry.adapters.base import JSON
from registry.catalogue import LiveTool
from registry.models import Agent
from registry.services import lock_policy

PERIOD = timedelta(days=30)
MOST_CALLS = 20_000
MOST_SECONDS = 10
MOST_VARIANTS = 64  # Of one call, whose amounts lie in the same bands as limits.

# What happened to a call, by its first event.
RECORDED = {
    "call.refused": Verdict.REFUSED,
    "call.held": Verdict.HELD,
    "call.queued": Verdict.ALLOWED,
    "call.started": Verdict.ALLOWED,
}
_UNDECIDED = ("invalid_request", "unauthenticated", "too_large")  # Refused before any decision.
MASK = re.compile(rf"\[({'|'.join(kinds.KINDS)}|cut)\]")


class Unknown(StrEnum):
    """Why a call cannot be evaluated."""

    MASKED = "it depends on a masked value"
    BAND = "its amount is too close to a limit to tell from its band"
    LOOKUP = "it depends on a lookup"
    BUDGET = "it depends on what is left of a budget"
    SESSION = "its session is no longer kept"


@dataclass
class Group:
    """The calls of one agent and tool that share a verdict."""

    latest: int  # The id of an event.
    calls: int = 0


@dataclass
class Report:
    pairs: int = 0  # Of an agent and a tool, that the change touches.
    unchanged: int = 0
    changed: dict[tuple[str, str, Verdict, Verdict], Group] = field(default_factory=dict)
    unknown: dict[tuple[str, str, Unknown], Group] = field(default_factory=dict)
    reached: datetime | None = None  # Set where a cap ended the replay: no older call was read.
    archived: datetime | None = None  # Set where the log no longer covers the period.

    @property
    def totals(self) -> Counter[Verdict]:
        found: Counter[Verdict] = Counter()
        for (*_rest, after), group in self.changed.items():
            found[after] += group.calls
        return found

    @property
    def unevaluated(self) -> int:
        return sum(group.calls for group in self.unknown.values())

    @property
    def calls(self) -> int:
        return self.unchanged + self.totals.total() + self.unevaluated

    def summary(self) -> str:
        if not self.pairs:
            return _("No agent's access changes, so no call was replayed.")
        if not self.calls:
            return _("No call of the last 30 days is affected.")
        text = _(
            "Replayed from the last 30 days: %(calls)s. Would now be refused: %(refused)s, "
            "held: %(held)s, allowed: %(allowed)s. Unchanged: %(same)s. Cannot be evaluated: %(unknown)s."
        )
        counts = {"calls": self.calls, "same": self.unchanged, "unknown": self.unevaluated}
        counts |= {verdict.value: self.totals[verdict] for verdict in Verdict}
        return text % {key: f"{count:,}" for key, count in counts.items()}

    def caveats(self) -> list[str]:
        found = []
        if self.reached:
            text = _(
                "A replay stops at %(calls)s calls or %(seconds)d seconds. This one read the newest calls, "
                "back to %(reached)s."
            )
            limits = {"calls": f"{MOST_CALLS:,}", "seconds": MOST_SECONDS}
            found.append(text % {**limits, "reached": f"{timezone.localtime(self.reached):%Y-%m-%d %H:%M:%S %Z}"})
        if self.archived:
            found.append(history.archive_note(self.archived))
        return found


def replay(change: Callable[[], object], *, by: Any = None, reveal: bool = False) -> Report:
    """Changes nothing, and raises what `change` raises.

    For a member of staff, `by`, it is recorded, and masked amounts are read in bands. With `reveal`, every masked value
    is read as it was sent.
    """
    if reveal and not may_reveal(by):
        raise PermissionDenied
    warm = snapshot.load()  # So that the lock is not held while every schema is read.
    with transaction.atomic():
        lock_policy()
        before = snapshot.load(warm)
        change()
        after = snapshot.load(before)
        transaction.set_rollback(True)
    return _Replay(before, after, by, reveal).run()


class _Replay:
    def __init__(self, before: Policy, after: Policy, by: Any, reveal: bool) -> None:
        self.before, self.after, self.by, self.reveal = before, after, by, reveal
        self.now, self.revealed = timezone.now(), False

    def run(self) -> Report:
        touched, since = affected(self.before, self.after), self.now - PERIOD
        report = Report(pairs=sum(map(len, touched.values())))
        if not touched:
            return report
        if (edge := history.archived_until()) and edge > since:
            report.archived = edge
        ids, give_up = _calls(touched, since), time.monotonic() + MOST_SECONDS
        taken = ids[:MOST_CALLS]
        if self.by:
            amounts = "exact" if self.reveal else "bands"
            tools = sorted({tool for tools in touched.values() for tool in tools})
            events.record("access.replayed", actor=self.by, calls=len(taken), tools=tools[:100], amounts=amounts)
        for batch in chunks(taken, 200):
            found = list(Event.objects.filter(pk__in=batch).order_by("-at", "-pk"))
            session_ids = {event.session_id for event in found if event.session_id}
            sessions = Session.objects.filter(pk__in=session_ids).select_related("agent")
            # As sessions that open now, since the question is what would happen from now on.
            callers = {str(each.pk): replace(each.as_caller(), opened_at=None) for each in sessions}
            originals = self._originals(found)
            for event in found:
                self._count(report, event, callers.get(event.session_id or ""), originals.get(event.pk))
                if event.pk != ids[-1] and (event.pk == taken[-1] or time.monotonic() > give_up):
                    report.reached = event.at
                    return report
        return report

    def _originals(self, found: list[Event]) -> dict[int, Original]:
        if not self.by:
            return {}
        masked = [event.pk for event in found if is_masked(event)]
        kept = {each.event_id: each for each in Original.objects.filter(kind="params", event_id__in=masked)}
        if kept and self.reveal and not self.revealed:
            reason = "What-if: conditions were evaluated over the original values. None was shown."
            events.record("audit.revealed", actor=self.by, reason=reason, revealed=["params"], what_if=True)
            self.revealed = True
        return kept

    def _count(self, report: Report, event: Event, caller: Caller | None, original: Original | None) -> None:
        if "lookup_for" in event.details or event.details.get("error", {}).get("code") in _UNDECIDED:
            return
        params, masked = event.details.get("params") or {}, is_masked(event)
        bands: dict[Place, Band] = {}
        if original:
            with suppress(crypto.WrongKey):
                context = events.original_context("params", event.call_id, events.timestamp(event.at))
                sent = exactjson.loads(crypto.decrypt(bytes(original.blob), context))
                if self.reveal:
                    params, masked = sent, False
                else:
                    bands = dict(amount_bands.of_call(params, sent))
        # The record holds the final parameters. What the gateway set is taken out, for each policy to set again.
        # Masked parameters are replayed as final, so they keep it.
        for path in () if masked else (*event.details.get("bound", ()), *event.details.get("defaulted", ())):
            parent, _dot, name = path.rpartition(".")
            for holder in paths.objects(paths.values(params, parent) if parent else params):
                holder.pop(name, None)
        after = self._verdict(self.after, event, caller, params, masked, bands)
        if isinstance(after, Unknown):
            report.unknown.setdefault((event.agent, event.tool, after), Group(event.pk)).calls += 1
            return
        before = self._verdict(self.before, event, caller, params, masked, bands)
        if isinstance(before, Unknown):
            before = RECORDED[event.type]
        if before == after:
            report.unchanged += 1
        else:
            report.changed.setdefault((event.agent, event.tool, before, after), Group(event.pk)).calls += 1

    def _verdict(
        self, policy: Policy, event: Event, caller: Caller | None, params: JSON, masked: bool, bands: dict[Place, Band]
    ) -> Verdict | Unknown:
        if caller is None:
            return Unknown.SESSION
        caller = caller.knowing(frozenset(event.details.get("labels", ())))
        tool = find_tool(policy, simulated(caller, event.tool, params), self.now)
        grants = decision.applicable_grants(policy, caller, tool, self.now)[0] if masked and tool else []
        if not (tool and grants):
            return self._decide(policy, simulated(caller, event.tool, params, final=masked))
        rules = [grant.rules for grant in grants if grant.rules]
        limits = _limits(rules, {amount_bands.path_of(place) for place in bands})
        if limits is None:
            return Unknown.MASKED
        schema = tool.version.spec.input_schema
        variants = list(islice(amount_bands.variants(params, bands, limits, schema), MOST_VARIANTS + 1))
        if _needs_originals(event, tool, rules, variants[0]):
            return Unknown.MASKED
        if len(variants) > MOST_VARIANTS:
            return Unknown.BAND
        final = event.type != "call.refused"
        verdicts = {
            self._decide(policy, simulated(caller, event.tool, each, final=final), stand_ins=True) for each in variants
        }
        if Unknown.MASKED in verdicts:
            return Unknown.MASKED
        return verdicts.pop() if len(verdicts) == 1 else Unknown.BAND

    def _decide(self, policy: Policy, request: Request, *, stand_ins: bool = False) -> Verdict | Unknown:
        """With `stand_ins`, some parameters are not those that were sent, so it means nothing if they are invalid."""
        found = list(islice(branches(policy, request, self.now), MOST_BRANCHES + 1))
        if stand_ins and not request.final and any(branch.code == "invalid_params" for branch in found):
            return Unknown.MASKED
        if len(found) > MOST_BRANCHES or len({branch.verdict for branch in found}) > 1:
            return Unknown.LOOKUP
        return Unknown.BUDGET if any(branch.budgeted for branch in found) else found[0].verdict


def _limits(rules: list[Rules], amounts: set[str]) -> dict[str, set[float]] | None:
    """The numbers with which these rules compare each amount. None if a band cannot stand in for one."""
    limits: dict[str, set[float]] = {path: set() for path in amounts}
    for source in (source for each in rules for source in (each.when, each.approve_when) if source and amounts):
        found = amount_bands.limits_in(source, amounts)
        if found is None:
            return None
        for path, numbers in found.items():
            limits[path] |= numbers
    for each in rules:
        for path in amounts:
            if each.budget and each.budget.sum == f"params.{path}":
                limits[path].add(float(each.budget.max))
    return limits


def _needs_originals(event: Event, tool: LiveTool, rules: list[Rules], params: JSON) -> bool:
    # Masked parameters cannot be validated. They are known to be valid only if this schema once accepted them.
    details, refused = event.details, event.type == "call.refused"
    if details.get("schema_version") != tool.version.number or details.get("cut"):
        return True
    if refused and details.get("why") != Why.CONDITION:
        return True
    hidden, bound = list(_masked_paths(params, "")), details.get("bound", [])
    # Final parameters are not checked for what the tool asks the user, so each answer must be the agent's own.
    if any(path in details.get("defaulted", ()) or not paths.values(params, path) for path in tool.settings.ask):
        return True
    for each in rules:
        read = list(_read_by(each))
        if not refused and sorted(each.bind) != bound:
            return True
        if _overlap(read, [*hidden, *bound]) or _overlap(list(each.bind), hidden):
            return True
    return False


def _calls(touched: dict[int, frozenset[str]], since: datetime) -> list[int]:
    """The first event of each call that the change can affect, newest first, and one more than a replay takes."""
    names, agents = dict(Agent.objects.values_list("pk", "name")), defaultdict(list)
    for agent_id, tools in touched.items():
        agents[tools].append(names.get(agent_id))
    pairs = Q(*(Q(agent__in=them, tool__in=tools) for tools, them in agents.items()), _connector=Q.OR)
    earlier = Event.objects.filter(call_id=OuterRef("call_id"), type__in=RECORDED, pk__lt=OuterRef("pk"))
    found = Event.objects.filter(pairs, ~Exists(earlier), type__in=RECORDED, at__gte=since)
    return list(found.order_by("-at", "-pk").values_list("pk", flat=True)[: MOST_CALLS + 1])


def is_masked(event: Event) -> bool:
    return bool(event.details.get("cut")) or next(_masked_paths(event.details.get("params"), ""), None) is not None


def _masked_paths(value: Any, path: str) -> Iterator[str]:
    """Each ends with a dot, and the empty one stands for everything."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [path] if MASK.search(key) else _masked_paths(item, f"{path}{key}.")
    elif isinstance(value, list):
        for item in value:
            yield from _masked_paths(item, path)
    elif isinstance(value, str) and MASK.search(value):
        yield path


def _read_by(rules: Rules) -> Iterator[str]:
    for source in filter(None, (rules.when, rules.approve_when, rules.require.when if rules.require else "")):
        condition = compiled(source)
        yield from condition.paths("params")
        if condition.reads_all_of("params"):
            yield ""
    sources = [*(rules.require.params.values() if rules.require else ()), rules.budget and rules.budget.sum]
    yield from (source[7:] for source in sources if isinstance(source, str) and source.startswith("params"))


def _overlap(some: list[str], others: list[str]) -> bool:
    some, others = ([f"{path.rstrip('.')}.".lstrip(".") for path in side] for side in (some, others))
    return any(one.startswith(other) or other.startswith(one) for one in some for other in others)
