"""A workflow: a short list of ordinary calls. To resume one is to run the list again, skipping what the ledger has."""

import asyncio
import time
from datetime import UTC, datetime

import msgspec
from django.conf import settings
from pydantic import Field, field_validator

from audit import exactjson
from gateway import pipeline
from gateway.builtins import effects
from gateway.builtins.base import BuiltIn, BuiltInConfig
from gateway.builtins.effects import Composed
from gateway.builtins.steps import ABSENT, Declaration, Step, evaluate
from gateway.calls import queries
from gateway.domain.answers import Outcome, Refusal
from gateway.domain.job import LARGE_BYTES, Job
from gateway.domain.states import OPEN, Kind, Status
from gateway.ledger import transitions
from gateway.ledger.batching import Unavailable
from gateway.models import Call
from gateway.runtime.process import Gateway, SessionEnded
from permissions import policy as decision
from permissions.claims import condition_reads_omitted
from permissions.conditions import Unevaluable, compiled
from registry.adapters.base import JSON, Description, Document, Invocation, Preview, Risk, ToolSpec, Traits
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
    async def run(cls, gateway: Gateway, job: Job) -> Outcome:
        try:
            return await _Run(gateway, job).to_the_end()
        except Unavailable:
            return Outcome(Status.RUNNING)


class Stop(Exception):
    def __init__(self, why: str, cause: JSON | None = None) -> None:
        self.why, self.cause = why, cause


class _Run:
    def __init__(self, gateway: Gateway, job: Job) -> None:
        self.gateway, self.job = gateway, job
        self.declared = Declaration(**job.tool.version.spec.operation)
        self.results: JSON = {}
        self.variables = {"params": job.allowed.params, "session": job.caller.variables, "steps": self.results}
        self.earlier: dict[str, Call] = {}
        self.taken: dict[str, str] = {}  # The names of the steps, by the ids of the calls that answered them.

    async def to_the_end(self) -> Composed:
        policy = self.gateway.policy
        outcome = await self._go()
        composed = Composed(outcome.status, outcome.result, outcome.error, outcome.notices, self.taken)
        if outcome.status != Status.RUNNING:
            composed.sources = await self.gateway.orm(queries.sources, policy, self.job.caller, list(self.taken))
        return composed

    async def _go(self) -> Outcome:
        at = "The workflow could not start"
        try:
            self.earlier = await self.gateway.orm(effects.steps_of, self.job.id)
            if not self.earlier:
                self._look_ahead()
            for step in self.declared.steps:
                at = f"The workflow stopped at the step {step.name}"
                if parked := await self._take(step):
                    return parked
            at = "The workflow ran all its steps, but has no result"
            result = await asyncio.to_thread(evaluate, self.declared.result, self.variables)
            return Outcome(Status.SUCCEEDED, None if result is ABSENT else result)
        except Unevaluable:
            stop = Stop("An expression names a field that is not there, or cannot be evaluated exactly.")
        except SessionEnded:
            stop = Stop("Its session was ended.")
        except Refusal as refusal:
            stop = Stop(str(refusal))
        except Stop as caught:
            stop = caught
        steps = await self.gateway.orm(effects.steps_of, self.job.id, self.taken)
        return effects.stopped(steps, f"{at}. {stop.why}", stop.cause)

    def _look_ahead(self) -> None:
        """Start nothing that is bound to be left half done."""
        policy, now = self.gateway.policy, datetime.now(UTC)
        for step in self.declared.steps:
            tool = policy.catalogue.tools.get(step.tool)
            if not (step.when or (tool and decision.applicable_grants(policy, self.job.caller, tool, now)[0])):
                raise Stop(f"No grant allows its step {step.name}.")
            if condition_reads_omitted(step.when, self.job.caller.claims):
                raise Stop(f"Its step {step.name} reads a claim for which the user's token has only _claim_names.")
            if tool and tool.settings.challenge and not step.when:
                raise Stop(f"Its step {step.name} needs a challenge, which a workflow cannot answer.")

    async def _take(self, step: Step) -> Outcome | None:
        """None where the list can go on."""
        if call := self.earlier.get(step.name):
            answer = await queries.poll(self.gateway, self.job.caller, str(call.id))
        elif step.when and not compiled(step.when).holds(**self.variables):
            return None
        elif self.gateway.stopping:
            return Outcome(Status.RUNNING)
        else:
            answer = await pipeline.submit(self.gateway, self._child(step))
        self.taken[str(answer.id)] = step.name

        if answer.status == Status.SUCCEEDED:
            self.results[step.name] = answer.result
            return None
        if answer.status in OPEN:
            self.job.waits_on = answer.id
            where = f" A person decides it at {answer.approval['url']}." if answer.approval else ""
            return Outcome(Status.RUNNING, notices=[f"It waits for its step {step.name}, the call {answer.id}.{where}"])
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
        steps = await self.gateway.orm(effects.steps_of, self.job.id, self.taken)
        since = [time.time() - call.finished_at.timestamp() for call in steps.values() if call.finished_at]
        if (waited := min([time.monotonic() - self.job.began, *since])) >= PATIENCE:
            return False
        # Each try leaves events, so they thin out.
        await self.gateway.orm(transitions.put_off, self.job.id, min(max(seconds, waited / 4), LONGEST_PAUSE))
        return True

    def _child(self, step: Step) -> Job:
        job = self.job
        request = msgspec.structs.replace(
            job.request,
            tool=step.tool,
            params=evaluate(step.params, self.variables),
            # A person's resubmission has the first call's key, so it too repeats no step.
            idempotency_key=f"{job.upstream_key or job.id}/{step.name}",
            mode=None,
            schema_version=None,
            fields=None,
            challenge=None,
        )
        within = [*job.lineage.get("within", ()), job.tool.name]
        child = Job(job.caller, request, job.trace, lineage={"parent": job.id, "step": step.name, "within": within})
        if (size := len(exactjson.dumps(request))) > settings.REACH_MAX_REQUEST_BYTES:
            raise Stop("Its parameters are larger than a request may be.")
        child.large = size > LARGE_BYTES
        return child
