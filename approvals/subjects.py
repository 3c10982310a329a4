"""What an approval can be about. Higher packages register their subjects here."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from django.contrib.auth.models import User
from django.db.models import QuerySet

from approvals.models import Approval
from registry import staff
from registry.staff import Actor


class Subject(ABC):
    """Its methods run in the transaction that holds the approval's lock."""

    kind: ClassVar[str]

    def deciders(self, approval: Approval) -> QuerySet[User]:
        """Who decides this kind of thing, before conflicts of interest are taken out."""
        if approval.connector and (named := staff.named("approve_connector", approval.connector)).exists():
            return named.filter(is_active=True)
        return staff.members(staff.APPROVERS)

    def facts(self, approval: Approval) -> dict[str, Any]:
        """What the approval's events say about the subject, as arguments of `audit.events.build`."""
        return {"name": approval.title}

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
