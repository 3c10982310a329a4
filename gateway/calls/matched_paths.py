"""Notes the first call in which a path that no schema can judge names something, for its grant's page.

A process writes each path once for each snapshot of the policy. Every other call costs no commit.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from gateway.calls.authorization import given_params
from gateway.domain.calls import Finished, Request
from gateway.runtime.process import Gateway, attempt
from permissions import checker, checking
from permissions.checker import Named
from permissions.live import LiveGrant, Policy
from permissions.policy import applicable_grants
from permissions.verdicts import NeedsLookup
from registry import paths, redaction
from registry.adapters.shares import compute
from registry.catalogue import LiveTool


@dataclass
class _Watched:
    unjudged: dict[int, list[Named]] = field(default_factory=dict)  # By tool id.
    recorded: set[Named] = field(default_factory=set)


_watched: WeakKeyDictionary[LiveGrant, _Watched] = WeakKeyDictionary()


async def note_call(gateway: Gateway, finished: Finished) -> None:
    call = finished.call
    for match in call.allowed.matches:
        waiting = _waiting(match.grant, call.tool)
        if not waiting:
            continue
        matched = [named for named in waiting if _was_given(call.request, call.tool, named)]
        if hide := {named.path: named for named in waiting if named.key == "hide"}:
            hidden = await compute(finished.large, redaction.matched, finished.outcome.result, list(hide))
            matched += [named for path, named in hide.items() if path in hidden]
        await _note(gateway, match.grant, matched)


async def note_refusal(gateway: Gateway, policy: Policy, request: Request, tool: LiveTool) -> None:
    """A condition such as `!has(params.body.force)` finds its field only in the calls that it refuses."""
    for grant in applicable_grants(policy, request.caller, tool, datetime.now(UTC))[0]:
        await _note(gateway, grant, [named for named in _waiting(grant, tool) if _was_given(request, tool, named)])


async def note_lookup(gateway: Gateway, need: NeedsLookup, result: Any) -> None:
    read = checker.unjudged_in_lookup(need.requirement, need.tool.checked)
    await _note(gateway, need.grant, [named for named in read if paths.values(result, named.path)])


def _was_given(request: Request, tool: LiveTool, named: Named) -> bool:
    if named.key == "bind" and request.final:  # The gateway put it there itself.
        return False
    return named.root == "params" and bool(paths.values(given_params(request, tool), named.path))


def _waiting(grant: LiveGrant, tool: LiveTool) -> list[Named]:
    watched = _watched.get(grant) or _watched.setdefault(grant, _Watched())
    if tool.id not in watched.unjudged:
        watched.unjudged[tool.id] = checker.unjudged(grant.readable, [tool.checked], None)
    return [named for named in watched.unjudged[tool.id] if named not in watched.recorded]


async def _note(gateway: Gateway, grant: LiveGrant, matched: list[Named]) -> None:
    if not matched:
        return
    recorded = _watched.setdefault(grant, _Watched()).recorded
    if new := set(matched) - recorded:
        recorded.update(new)
        await attempt(partial(gateway.orm, checking.record_matches, grant.id, new))
