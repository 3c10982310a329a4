from approvals import services
from approvals.models import Approval


def waiting(kind=None):
    return list(Approval.objects.filter(state="open", **({"kind": kind} if kind else {})))


def sign(*people, kind=None):
    """Sign the one approval that waits, as it now is."""
    (approval,) = waiting(kind)
    for person in people:
        services.approve(approval.pk, by=person, digest=approval.digest)
    return approval
