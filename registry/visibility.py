"""What a member of staff may see: all of a model by their group's right, or the part that they own.

Every list, search, filter and count of these models starts from `visible`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from django.contrib.auth.models import AnonymousUser, User
from django.db.models import Model, Q, QuerySet

from registry.models import Connector
from registry.staff import Duty, named_on

M = TypeVar("M", bound=Model)
Person = User | AnonymousUser

# For each model, what a duty on these ids lets a person see. Models are named, since some belong to packages above.
_OWNED: dict[str, dict[Duty, Callable[[list[int]], Q]]] = {
    "registry.connector": {"own_connector": lambda ids: Q(pk__in=ids)},
    "registry.tool": {"own_connector": lambda ids: Q(connector__in=ids)},
    "registry.schemaversion": {"own_connector": lambda ids: Q(tool__connector__in=ids)},
    "registry.agent": {"own_agent": lambda ids: Q(pk__in=ids)},
    "permissions.session": {"own_agent": lambda ids: Q(agent__in=ids)},
    "gateway.call": {
        "own_agent": lambda ids: Q(agent_id__in=ids),
        "own_connector": lambda ids: Q(connector__in=Connector.objects.filter(pk__in=ids).values("name")),
    },
}


def may(person: Person, verb: str, model: type[Model]) -> bool:
    """Whether the person has this right over every row."""
    return person.has_perm(f"{model._meta.app_label}.{verb}_{model._meta.model_name}")


def visible(person: Person, model: type[M]) -> QuerySet[M]:
    rows = model._default_manager.all()
    if may(person, "view", model):
        return rows
    owned = _owned(person, model)
    return rows.filter(owned) if owned else rows.none()


def may_list(person: Person, model: type[Model]) -> bool:
    return may(person, "view", model) or bool(_owned(person, model))


def owns(person: Person, row: Model) -> bool:
    owned = _owned(person, type(row))
    return bool(owned) and type(row)._default_manager.filter(owned, pk=row.pk).exists()


def _owned(person: Person, model: type[Model]) -> Q:
    found = Q()
    for duty, narrow in _OWNED.get(model._meta.label_lower, {}).items():
        if ids := _named_on(person, duty):
            found |= narrow(ids)
    return found


def _named_on(person: Any, duty: Duty) -> list[int]:
    """The ids are cached on the person's object for one request, as Django caches their permissions."""
    if not hasattr(person, "_duty_cache"):
        person._duty_cache = {}
    cache: dict[Duty, list[int]] = person._duty_cache
    if duty not in cache:
        cache[duty] = list(named_on(duty, person).values_list("pk", flat=True))
    return cache[duty]
