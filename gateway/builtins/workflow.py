"""A workflow: a short list of ordinary calls. To resume one is to run the list again, skipping what the ledger has."""

import asyncio
import time
from datetime import UTC, datetime

import msgspec
from django.conf import settings
from pydantic import Field

from audit import exactjson
from gateway import pipeline, recall
from gateway.answers import Answer, Outcome, Refusal
from gateway.batching import Unavailable
from gateway.builtins import progress
from gateway.builtins.base import BuiltIn, BuiltInConfig
from gateway.builtins.steps import ABSENT, Declaration, Step, evaluate
from gateway.job import LARGE_BYTES, Job
from gateway.ledger import moves
from gateway.models import Call
from gateway.runtime import Gateway, SessionEnded
from gateway.states import OPEN, Kind, Status
from permissions import policy as decision
from permissions.conditions import Unevaluable, compiled
from registry.adapters.base import JSON, Description, Document, Invocation, Preview, Risk, ToolSpec, Traits
from registry.settings import ShortName

PATIENCE = moves.START_WITHIN.total_seconds()


class WorkflowConfig(BuiltInConfig):
    workflows: dict[ShortName, Declaration] = Field(
        default={}, description="Each is a tool, with its `description`, `params`, `required`, `steps` and `result`."
    )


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
        self.answers: dict[str, Answer] = {}

    async def to_the_end(self) -> Outcome:
        at = "The workflow could not start"
        try:
            self.earlier = await self.gateway.orm(progress.steps_of, self.job.id)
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
        ids = {answer.id: name for name, answer in self.answers.items()}
        steps = await self.gateway.orm(progress.steps_of, self.job.id, ids)
        return progress.stopped(steps, f"{at}. {stop.why}", stop.cause)

    def _look_ahead(self) -> None:
        """Start nothing that is bound to be left half done."""
        policy, now = self.gateway.policy, datetime.now(UTC)
        for step in self.declared.steps:
            tool = policy.catalogue.tools.get(step.tool)
            if not (step.when or (tool and decision.standing(policy, self.job.caller, tool, now)[0])):
                raise Stop(f"No grant allows its step {step.name}.")

    async def _take(self, step: Step) -> Outcome | None:
        """None where the list can go on."""
        if call := self.earlier.get(step.name):
            answer = await recall.poll(self.gateway, self.job.caller, str(call.id))
        elif step.when and not compiled(step.when).holds(**self.variables):
            return None
        elif self.gateway.stopping:
            return Outcome(Status.RUNNING)
        else:
            answer = await pipeline.submit(self.gateway, self._child(step))
        self.answers[step.name] = answer

        if answer.status == Status.SUCCEEDED:
            self.results[step.name] = answer.result
            return None
        if answer.status in OPEN:
            self.job.waits_on = answer.id
            where = f" A person decides it at {answer.approval['url']}." if answer.approval else ""
            return Outcome(Status.RUNNING, notices=[f"It waits for its step {step.name}, the call {answer.id}.{where}"])
        if answer.error is None:
            raise Stop("That step's connector is in shadow mode, and sent nothing.")
        if answer.status == Status.REFUSED and "retry_after" in answer.error and not call and self._can_wait():
            return Outcome(Status.RUNNING, notices=[f"Its step {step.name} waits. {answer.error['message']}"])
        raise Stop(answer.error["message"], exactjson.loads(exactjson.dumps(answer.error)))

    def _can_wait(self) -> bool:
        """A limit or an open breaker is waited out for an hour, rather than leave the work half done."""
        ended = [call.finished_at.timestamp() for call in self.earlier.values() if call.finished_at]
        fresh = any(name not in self.earlier for name in self.results)
        return fresh or time.time() - max(ended, default=0) < PATIENCE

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
