"""A review copies every grant, takes a choice for each, and revokes when it is signed off. Raises `BadConfig`."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import events
from permissions import services
from permissions.insight import usage
from permissions.insight.models import Choice, Review, ReviewLine
from permissions.models import Assignment, Grant
from registry.adapters.base import BadConfig
from registry.secrets import digest_of
from registry.services import lock_policy
from registry.staff import Actor

SECOND_CLICK = timedelta(seconds=10)


def _agents() -> dict[int, list[str]]:
    found = defaultdict(list)
    for role_id, agent in Assignment.objects.order_by("agent__name").values_list("role", "agent__name"):
        found[role_id].append(agent)
    return found


@transaction.atomic
def start(*, by: Actor) -> Review:
    lock_policy()
    just_now = Review.objects.filter(started_by=events.actor_of(by), started_at__gt=timezone.now() - SECOND_CLICK)
    if untouched := just_now.exclude(lines__choice__in=Choice.values).first():
        return untouched
    uses, agents = usage.of(Grant.objects.all()), _agents()
    if not uses:
        raise BadConfig(_("There is no grant to review."))
    review = Review.objects.create(started_by=events.actor_of(by), archived_until=usage.gap())
    lines = [
        ReviewLine(
            review=review,
            grant_id=use.grant.pk,
            role=use.grant.role.name,
            agents=agents[use.grant.role_id],
            tools=use.tools,
            patterns=use.grant.patterns,
            rules=use.grant.stored_rules,
            granted_by=use.grant.granted_by,
            granted_at=use.grant.granted_at,
            used=len(use.used),
            last_used_at=use.last,
        )
        for use in uses
    ]
    ReviewLine.objects.bulk_create(lines, 2000)
    events.record("review.started", actor=by, review=review.pk, grants_reviewed=len(lines))
    return review


def _open(review: Review) -> Review:
    if not (found := Review.objects.select_for_update().filter(pk=review.pk, signed_at=None).first()):
        raise BadConfig(_("This review is signed off or discarded, and cannot be changed."))
    return found


@transaction.atomic
def choose(review: Review, choices: Mapping[int, str], shown: Mapping[int, str], *, by: Actor) -> list[ReviewLine]:
    """Note what is to become of these grants, by id. Nothing is revoked yet.

    A line whose choice is no longer the one that the person was `shown` stays as it is. Those lines are returned.
    """
    _open(review)
    lines = review.lines.filter(grant_id__in=choices).defer("tools", "rules")
    differing = [line for line in lines if line.choice != choices[line.grant_id]]
    stale = [line for line in differing if line.choice != shown.get(line.grant_id, "")]
    for choice in Choice:
        wanted = [line.grant_id for line in differing if line not in stale and choices[line.grant_id] == choice]
        lines.filter(grant_id__in=wanted).update(choice=choice, chosen_by=events.actor_of(by), chosen_at=timezone.now())
    return stale


def revoke_chosen(review: Review, *, by: Actor) -> None:
    chosen = review.lines.filter(choice=Choice.REVOKE).values("grant_id")
    services.revoke(Grant.objects.filter(pk__in=chosen), by=by)


@transaction.atomic
def sign_off(review: Review, shown: str, *, by: Actor) -> None:
    """Revoke what was chosen, if that is still what the signer was `shown`, and close the review for good."""
    lock_policy()
    review = _open(review)
    if waiting := review.lines.filter(choice="").count():
        raise BadConfig(_("Grants still to keep or revoke: %s.") % f"{waiting:,}")
    if shown != choices_digest(review):
        raise BadConfig(_("The choices were changed since this page was opened. Look at them again."))
    grants, agents, outcomes = Grant.objects.in_bulk(), _agents(), defaultdict(list)
    for line in review.lines.defer("tools", "rules"):
        if not (grant := grants.get(line.grant_id)):
            outcomes["already revoked"].append(line.grant_id)
        elif line.choice == Choice.REVOKE:
            outcomes["revoked"].append(line.grant_id)
        else:
            same = (grant.granted_at, agents[grant.role_id]) == (line.granted_at, line.agents)
            outcomes["kept" if same else "kept, but changed since it was listed"].append(line.grant_id)
    for outcome, ids in outcomes.items():
        review.lines.filter(grant_id__in=ids).update(outcome=outcome)
    revoke_chosen(review, by=by)
    review.signed_by, review.signed_at = events.actor_of(by), timezone.now()
    review.save()
    events.record("review.signed_off", actor=by, review=review.pk, outcomes=dict(outcomes))


def choices_digest(review: Review) -> str:
    return digest_of(list(review.lines.filter(choice=Choice.REVOKE).values_list("grant_id", flat=True)))


@transaction.atomic
def discard(review: Review, *, by: Actor) -> None:
    events.record("review.discarded", actor=by, review=review.pk)
    _open(review).delete()
