"""A to-do card: a held call whose result is what a person answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from django.contrib.auth.models import User
from django.utils.translation import gettext as _
from pydantic import Field

from approvals import services
from approvals.models import Approval, State
from approvals.services import ApprovalRefused
from approvals.subjects import Values
from gateway.calls.builtin import BuiltIn, BuiltInConfig
from gateway.domain.answers import Outcome
from gateway.domain.calls import Authorized, Resumed
from gateway.domain.states import Kind, Status
from gateway.holds.held_calls import HeldCall
from gateway.ledger import transitions
from gateway.ledger.stored import Stored
from gateway.models import Call
from gateway.runtime.process import Gateway
from registry.adapters.base import JSON, Description, Document, Invocation, Preview, Risk, Strict, ToolSpec, Traits
from registry.settings import Name, ShortName

INPUT = {
    "type": "object",
    "properties": {
        "event_id": {
            "type": "string",
            "minLength": 1,
            "maxLength": 200,
            "description": "The business event that this is about, such as `order-7-late`. It gets one card.",
        },
        "title": {"type": "string", "minLength": 1, "maxLength": 200, "description": "The question or the task."},
        "details": {"type": "string", "maxLength": 10_000, "description": "What the person needs to know."},
    },
    "required": ["event_id", "title"],
    "additionalProperties": False,
}


class Card(Strict):
    description: str = "Give a person a question or a task, and get their answer."
    choices: Annotated[list[Name], Field(max_length=20)] = []  # With none, the answer is free text.


class TodoConfig(BuiltInConfig):
    cards: dict[ShortName, Card] = Field(
        default={"ask": Card()},
        description="Each is a tool, with a `description` and the `choices` to answer with, such as "
        "`shipping: {choices: [By air, By sea]}`. The default is one free-text card, `ask`.",
    )


class Todo(BuiltIn[TodoConfig]):
    config_class = TodoConfig

    @classmethod
    def danger(cls, operation: Any, params: Any) -> str:
        return "It is a to-do card, which a person answers."

    async def describe(self, document: Document | None) -> Description:
        return Description([_spec(name, card) for name, card in self.config.cards.items()])

    async def preview(self, invocation: Invocation) -> Preview:
        text = "\n\n".join(invocation.params.get(part, "") for part in ("title", "details"))
        return Preview("A to-do card", text.strip())

    @classmethod
    async def run(cls, gateway: Gateway, call: Authorized) -> Outcome:
        assert isinstance(call.request.origin, Resumed)  # A card is always held first.
        return Outcome(Status.SUCCEEDED, call.request.origin.answer)


def _spec(name: str, card: Card) -> ToolSpec:
    answer: dict[str, Any] = {"text": {"type": "string"}, "by": {"type": "array", "items": {"type": "string"}}}
    if card.choices:
        answer["choice"] = {"enum": card.choices}
    output = {"type": "object", "properties": answer}
    traits = Traits(kind=Kind.TODO, key_fields=["event_id"])
    return ToolSpec(name, card.description, Risk.WRITE, INPUT, {"choices": card.choices}, output, traits=traits)


class TodoCard(HeldCall):
    kind = Kind.TODO
    template = "admin/approvals/todo.html"
    form = "admin/approvals/todo_answer.html"

    def headline(self, approval: Approval) -> str:
        return _("%(agent)s has a to-do for you: %(tool)s") % {"agent": approval.agent, "tool": approval.title}

    def values(self, approvals: Sequence[Approval]) -> Iterator[tuple[Approval, Values]]:
        return ((approval, replace(values, complete=False)) for approval, values in super().values(approvals))

    def page(self, approval: Approval, *, decides: bool) -> dict[str, Any]:
        context = super().page(approval, decides=decides)
        if "shown" in context:
            stored = Stored.of(context["call"])
            answer = stored.answer
            if approval.state != State.APPROVED:
                answer = _joint_answer(_answers(approval, stored), services.counted(approval))
            context |= {"choices": stored.choices, "answer": answer}
        return context

    def take(self, approval: Approval, form: Mapping[str, Any], by: User, comment: str) -> None:
        call = Call.objects.select_for_update().get(pk=approval.subject_id)
        stored, choice = Stored.of(call), form.get("choice")
        if stored.choices and choice not in stored.choices:
            raise ApprovalRefused(_("Choose one of the answers."))
        if not (stored.choices or comment):
            raise ApprovalRefused(_("Write your answer."))
        answer: JSON = {"staff": [by.pk], "text": comment}
        if stored.choices:
            answer["choice"] = choice
        counted = {person.pk for person in services.counted(approval)}
        agreeing = []
        for earlier in _answers(approval, stored):
            if earlier.get("choice") == answer.get("choice"):
                agreeing.append(earlier)
            elif counted.intersection(earlier["staff"]):
                raise ApprovalRefused(_("Someone has chosen another answer. Choose the same, or decline."))
            else:  # If its signer got the right back, the signature would count for a choice that they never made.
                services.void(approval, earlier["staff"], why="Another answer was chosen while theirs did not count.")
        stored.answer = {"answers": [*agreeing, answer]}
        transitions.store(call, stored)

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        call = Call.objects.select_for_update().get(pk=approval.subject_id)
        stored = Stored.of(call)
        stored.answer = _joint_answer(_answers(approval, stored), approvers)
        transitions.store(call, stored)
        super().release(approval, approvers)


def _answers(approval: Approval, stored: Stored) -> list[JSON]:
    """What people have answered to a card that has not been released, each with the ids of who gave it."""
    if not stored.answer:
        return []
    if "answers" in stored.answer:
        return list(stored.answer["answers"])
    # A card that has waited since before an upgrade holds one answer for all who have signed.
    return [stored.answer | {"staff": list(approval.signatures.values_list("staff", flat=True))}]


def _joint_answer(answers: list[JSON], people: Sequence[User]) -> JSON | None:
    """What the agent gets: the answers of these people alone."""
    ids = {person.pk for person in people}
    theirs = [answer for answer in answers if ids.intersection(answer["staff"])]
    if not theirs:
        return None
    text = "\n".join(answer["text"] for answer in theirs if answer["text"])
    joint = {"text": text, "by": [person.username for person in people]}
    if "choice" in theirs[0]:
        joint["choice"] = theirs[0]["choice"]
    return joint
