"""What an approval can be about. Higher packages register their subjects here."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from django.contrib.auth.models import User
from django.db.models import Exists, Q, QuerySet

from approvals.models import Approval
from registry import staff
from registry.staff import Actor


@dataclass(frozen=True)
class Values:
    """What the approvers decide on, with secrets hidden."""

    data: dict[str, Any]
    complete: bool = True  # False where a person must open the page to see it all.
    about: dict[str, Any] = field(default_factory=dict)  # The context of its subject's `brief`.


class Subject(ABC):
    """`event_fields`, `release` and `close` run in the transaction that holds the approval's lock."""

    kind: ClassVar[str]
    group: ClassVar[str] = staff.APPROVERS  # A connector's own approvers take the place of `approvers` only.
    template: ClassVar[str] = "admin/approvals/values.html"  # The middle of the page.
    brief: ClassVar[str] = ""  # What the step before a bulk decision shows beside the values.
    form: ClassVar[str] = "admin/approvals/decision.html"  # Its fields and buttons.

    def deciders(self, approval: Approval) -> QuerySet[User]:
        """Who decides this kind of thing, before conflicts of interest are taken out."""
        connector = approval.connector if self.group == staff.APPROVERS else None
        if connector and (named := staff.named("approve_connector", connector)).exists():
            return named.filter(is_active=True)
        return staff.members(self.group)

    def decided_by(self, person: User) -> Q:
        """`deciders` the other way round: a filter for the approvals that this person decides."""
        member = Q(Exists(staff.members(self.group).filter(pk=person.pk)))
        if self.group != staff.APPROVERS:
            return member
        named = Q(connector__in=staff.named_on("approve_connector", person))
        return named | (member & ~Q(connector__in=staff.connectors_with_approvers()))

    def headline(self, approval: Approval) -> str:
        """One line for notifications. It holds no value, and no text that an agent chose."""
        return approval.title

    @abstractmethod
    def values(self, approvals: Sequence[Approval]) -> Iterator[tuple[Approval, Values]]:
        """The values of those that still have any, in a fixed number of queries. Only deciders see them."""

    def page(self, approval: Approval, *, decides: bool) -> dict[str, Any]:
        """The context of `template`, with no unmasked value unless the reader `decides`.

        `outcome` says what came of it, `busy` that this will soon change, and `footer` names a template for the end.
        """
        values = dict(self.values([approval])).get(approval) if decides else None
        return {"data": values.data} if values else {}

    def uncover(self, approval: Approval) -> list[tuple[str, Any]]:
        """The values that the page hides only because they look like secrets."""
        return []

    def event_fields(self, approval: Approval) -> dict[str, Any]:
        """What the approval's events say about the subject, as arguments of `audit.events.build`."""
        return {"name": approval.title}

    def take(self, approval: Approval, form: Mapping[str, Any], by: User, comment: str) -> None:  # noqa: B027
        """Store the form's other fields along with the signature, or raise `ApprovalRefused`."""

    def lock(self) -> None:  # noqa: B027
        """Take the locks that must come before the approval's own, so that signing cannot deadlock with an edit."""

    def recheck(self, approval: Approval) -> str:
        """Why a signature cannot be given now, or nothing. Changes made here commit even if it is refused."""
        return ""

    @abstractmethod
    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        """The quorum is met."""

    @abstractmethod
    def close(self, approval: Approval, by: Actor, comment: str) -> None:
        """It was rejected, has expired or was withdrawn, as `approval.state` says."""


SUBJECTS: dict[str, Subject] = {}


def register(subject: Subject) -> None:
    SUBJECTS[subject.kind] = subject


def of(approval: Approval) -> Subject:
    return SUBJECTS[approval.kind]
