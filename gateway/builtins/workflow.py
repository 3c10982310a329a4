"""A workflow: a short list of ordinary calls. To resume one is to run the list again, skipping what the ledger has."""

import time
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
from django.conf import settings
from msgspec import structs
from pydantic import Field, field_validator

from audit import exactjson
from gateway import pipeline
from gateway.builtins import effects
from gateway.builtins.steps import ABSENT, Declaration, Step, evaluate
from gateway.calls import accounts, labelling, queries
from gateway.calls.builtin import BuiltIn, BuiltInConfig
from gateway.calls.paging import is_partial
from gateway.calls.release import release
from gateway.domain import calls
from gateway.domain.answers import Outcome, Refusal, Source
from gateway.domain.calls import Authorized, Request
from gateway.domain.states import NEVER_RAN, OPEN, Kind, Status
from gateway.ledger import transitions
from gateway.ledger.batching import Unavailable
from gateway.ledger.stored import Stored, outcome_of
from gateway.ledger.verdicts import SessionEnded
from gateway.models import Call
from gateway.runtime.process import Gateway
from permissions import policy as decision
from permissions.claims import condition_reads_omitted
from permissions.conditions import Unevaluable, compiled
from permissions.labels import SESSION_LABELS
from permissions.live import Caller, Policy
from permissions.verdicts import Denied
from registry.adapters.base import (
    ACCEPTED,
    JSON,
    NOT_WHOLE,
    Description,
    Document,
    Invocation,
    Preview,
    Risk,
    ToolSpec,
    Traits,
)
from registry.adapters.shares import LARGE_BYTES, compute
from registry.labels import Label
from registry.settings import ShortName

PATIENCE = transitions.START_WITHIN.total_seconds()
LONGEST_PAUSE = 60  # So that a limit which staff have raised is soon noticed.


class WorkflowConfig(BuiltInConfig):
    workflows: dict[ShortName, Declaration] = Field(
        default={},
        description="Each is a tool, with its `description`, `params`, `required`, `steps` and `result`, such as "
        "`look: {params: {id: {type: integer}}, steps: [{name: order, tool: erp.getOrder, params: {id: params.id}}]}`.",
    )

    # `Step` cannot refuse this itself: a tool's stored operation has an empty `when` for each step without one.
    @field_validator("workflows")
    @classmethod
    def _no_empty_condition(cls, workflows: dict[str, Declaration]) -> dict[str, Declaration]:
        for name, declared in workflows.items():
            for step in declared.steps:
                if "when" in step.model_fields_set and not step.when:
                    raise ValueError(f"the `when` of {name}'s step {step.name} is empty. Write one, or leave it out")
        return workflows


class Workflow(BuiltIn[WorkflowConfig]):
    config_class = WorkflowConfig

    @classmethod
    def own_labels(cls, operation: JSON, input_schema: JSON, *, writes: bool) -> Collection[str]:
        return [Label.PUBLIC]  # It adds nothing to the labels of its steps.

    @classmethod
    def always_calls(cls, operation: JSON) -> list[str]:
        return [step["tool"] for step in operation["steps"] if not step["when"]]

    async def describe(self, document: Document | None) -> Description:
        tools = []
        for name, declared in self.config.workflows.items():
            declared.check(f"workflows.{name}")
            operation = declared.model_dump(mode="json", include={"steps", "result"})
            traits = Traits(kind=Kind.WORKFLOW)
            tools.append(
                ToolSpec(name, declared.description, Risk.WRITE, declared.input_schema, operation, traits=traits)
            )
        return Description(tools)

    async def preview(self, invocation: Invocation) -> Preview:
        steps = [Step(**step) for step in invocation.operation["steps"]]
        lines = [
            f"{step.name}: {step.tool} {exactjson.dumps(step.params).decode()}{step.when and f' when {step.when}'}"
            for step in steps
        ]
        return Preview(" → ".join(step.tool for step in steps), "\n".join(lines))

    @classmethod
    async def run(cls, gateway: Gateway, call: Authorized) -> Outcome:
        try:
            return await _Run(gateway, call).to_the_end()
        except Unavailable:
            return Outcome(Status.RUNNING)


class Stop(Exception):
    def __init__(self, why: str, cause: JSON | None = None) -> None:
        self.why, self.cause = why, cause


class _Run:
    def __init__(self, gateway: Gateway, call: Authorized) -> None:
        self.gateway, self.call, self.request, self.tool = gateway, call, call.request, call.tool
        self.declared = Declaration(**call.tool.version.spec.operation)
        self.results: JSON = {}
        self.variables = {
            "params": call.allowed.params,
            "session": call.request.caller.variables,
            "steps": self.results,
        }
        self.earlier: dict[str, Call] = {}
        self.taken: dict[str, str] = {}  # The names of the steps, by the ids of the calls that answered them.
        self.notices: list[str] = []

    async def to_the_end(self) -> Outcome:
        policy = self.gateway.policy
        outcome = structs.replace(await self._go(), steps=self.taken).noting(*self.notices)
        if outcome.status == Status.RUNNING:
            return outcome
        sources, labels = await self.gateway.orm(_sources, policy, self.request.caller, list(self.taken))
        return structs.replace(outcome, sources=sources, labels=sorted(labels))

    async def _go(self) -> Outcome:
        at = "The workflow could not start"
        try:
            self.earlier = await self.gateway.orm(effects.steps_of, self.request.id)
            if not self.earlier:
                self._look_ahead()
                await accounts.require_for_steps(self.gateway, self.call)
            for step in self.declared.steps:
                at = f"The workflow stopped at the step {step.name}"
                if parked := await self._take(step):
                    return parked
            at = "The workflow ran all its steps, but has no result"
            result = await compute(True, evaluate, self.declared.result, self.variables)
            return Outcome(Status.SUCCEEDED, None if result is ABSENT else result)
        except Unevaluable:
            stop = Stop("An expression names a field that is not there, or cannot be evaluated exactly.")
        except SessionEnded:
            stop = Stop("Its session was ended.")
        except Refusal as refusal:
            stop = Stop(str(refusal))
        except Stop as caught:
            stop = caught
        steps = await self.gateway.orm(effects.steps_of, self.request.id, self.taken)
        return effects.stopped(steps, f"{at}. {stop.why}", stop.cause)

    def _look_ahead(self) -> None:
        """Start nothing that is bound to be left half done."""
        policy, now = self.gateway.policy, datetime.now(UTC)
        for step in self.declared.steps:
            tool = policy.catalogue.tools.get(step.tool)
            if not (step.when or (tool and decision.applicable_grants(policy, self.request.caller, tool, now)[0])):
                raise Stop(f"No grant allows its step {step.name}.")
            if condition_reads_omitted(step.when, self.request.caller.claims):
                raise Stop(f"Its step {step.name} reads a claim for which the user's token has only _claim_names.")
            if tool and tool.settings.challenge and not step.when:
                raise Stop(f"Its step {step.name} needs a challenge, which a workflow cannot answer.")

    async def _take(self, step: Step) -> Outcome | None:
        """None where the list can go on."""
        if call := self.earlier.get(step.name):
            answer = await queries.poll(self.gateway, self.request.caller, str(call.id))
        elif step.when and not compiled(step.when).holds(**self.variables):
            return None
        elif self.gateway.stopping:
            return Outcome(Status.RUNNING)
        else:
            answer = await pipeline.submit(self.gateway, self._child(step))
        self.taken[str(answer.id)] = step.name

        if answer.status == Status.SUCCEEDED:
            self.results[step.name] = answer.result
            if is_partial(answer):
                self.notices.append(f"{NOT_WHOLE}: its step {step.name} read one page, and the system has more.")
            if ACCEPTED in answer.notices:
                self.notices.append(f"Its step {step.name}: {ACCEPTED}")
            return None
        if answer.status in OPEN:
            where = f" A person decides it at {answer.approval['url']}." if answer.approval else ""
            notice = f"It waits for its step {step.name}, the call {answer.id}.{where}"
            return Outcome(Status.RUNNING, notices=[notice], waits_on=answer.id)
        if answer.error is None:
            raise Stop("That step's connector is in shadow mode, and sent nothing.")
        pause = answer.status == Status.REFUSED and not call and answer.error.get("retry_after")
        if pause and await self._put_off(pause):
            return Outcome(Status.RUNNING, notices=[f"Its step {step.name} waits. {answer.error['message']}"])
        raise Stop(answer.error["message"], exactjson.loads(exactjson.dumps(answer.error)))

    async def _put_off(self, seconds: float) -> bool:
        """A limit or an open breaker is waited out for an hour, rather than leave the work half done."""
        if not self.results:
            return False
        steps = await self.gateway.orm(effects.steps_of, self.request.id, self.taken)
        since = [time.time() - call.finished_at.timestamp() for call in steps.values() if call.finished_at]
        if (waited := min([time.monotonic() - self.request.began, *since])) >= PATIENCE:
            return False
        # Each try leaves events, so they thin out.
        await self.gateway.orm(transitions.put_off, self.request.id, min(max(seconds, waited / 4), LONGEST_PAUSE))
        return True

    def _child(self, step: Step) -> Request:
        parent = self.request
        body = msgspec.structs.replace(
            parent.body,
            tool=step.tool,
            params=evaluate(step.params, self.variables),
            # A person's resubmission has the first call's key, so it too repeats no step.
            idempotency_key=f"{parent.upstream_key}/{step.name}",
            mode=None,
            schema_version=None,
            fields=None,
            challenge=None,
            result_budget=False,  # The budget is for the workflow's own answer. Its steps need whole results.
        )
        size = len(exactjson.dumps(body))
        if size > settings.REACH_MAX_REQUEST_BYTES:
            raise Stop("Its parameters are larger than a request may be.")
        origin = calls.Step(parent.id, step.name, [*parent.within, self.tool.name])
        return Request(parent.caller, body, parent.trace, origin, large=size > LARGE_BYTES)


def _sources(policy: Policy, caller: Caller, steps: Collection[str]) -> tuple[list[Source], set[str]]:
    """What these steps, and the steps of those that are workflows, could show under this policy, and its labels."""
    found: list[Source] = []
    labels: set[str] = set()
    for call in Call.objects.filter(pk__in=steps).exclude(status__in=NEVER_RAN).exclude(request=None):
        stored, outcome = Stored.of(call), outcome_of(call)
        source = Source(call.tool, stored.request.params or {}, stored.lookups, [], [])
        as_it_was = replace(caller, labels=stored.labels)
        try:
            allowed = queries.decide_again(policy, as_it_was, source.tool, source.params, source.lookups)
        except Denied:  # If the step was granted only since, we cannot know which fields it could show.
            tool = policy.catalogue.tools.get(call.tool)
            labels.update(outcome.labels, labelling.of_tool(tool) if tool else SESSION_LABELS)
        else:
            source = replace(source, hide=sorted(allowed.hide), returns=allowed.tool.settings.returns)
            labels.update(release(outcome, allowed).labels)
        found += [source, *outcome.sources]
    return found, labels
