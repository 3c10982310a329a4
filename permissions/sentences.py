"""A grant in plain words. Every page that shows a grant's terms uses these."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from permissions.conditions import comparisons, syntax
from permissions.conditions.comparisons import EVERY, SOME, Comparison
from permissions.rules import Budget, Constant, Requirement, Rules
from registry.units import spell_duration
from registry.wording import few

OPERATORS = {
    "==": gettext_lazy("is"),
    "!=": gettext_lazy("is not"),
    "<=": gettext_lazy("is at most"),
    "<": gettext_lazy("is less than"),
    ">=": gettext_lazy("is at least"),
    ">": gettext_lazy("is more than"),
    "in": gettext_lazy("is one of"),
    "not in": gettext_lazy("is none of"),
    "startsWith": gettext_lazy("starts with"),
    "endsWith": gettext_lazy("ends with"),
    "contains": gettext_lazy("contains"),
    "has": gettext_lazy("is given"),
    "has not": gettext_lazy("is left out"),
}
_FOR_PEOPLE = ("reason", "hint")  # These limit nothing.
_WORDED = ("scenes", "when", "approve_when", "bind", "require", "budget", "hide", "internal", "expires", "overrides")


def sentence(role: str, tools: Sequence[str], stored: Mapping[str, Any]) -> str:
    """The whole grant. `tools` are names or patterns, and `stored` its rules as a row or an event has them."""
    names = {"role": role, "tools": few(tools, 5)}
    return _("Agents with the role %(role)s may call %(tools)s.") % names + " " + terms(stored)


def terms(stored: Mapping[str, Any]) -> str:
    """The rules alone, for where the role and the tools stand beside them."""
    stored = {key: value for key, value in stored.items() if value is not None}
    rules = Rules.readable(stored)
    said = list(_limits(rules))
    if invalid := sorted(stored.keys() - rules.model_fields_set):
        said.insert(0, _("It allows nothing, since these rules are not valid: %s.") % ", ".join(invalid))
    # A rule that has no words yet must still be seen.
    others = rules.model_dump(mode="json", exclude_defaults=True, exclude={*_WORDED, *_FOR_PEOPLE})
    said += [f"{key}: {comparisons.literal(value)}." for key, value in others.items()]
    return " ".join(said) or _("The grant sets no limits.")


def _limits(rules: Rules) -> Iterator[str]:
    if rules.scenes:
        yield _("Only in these scenes: %s.") % ", ".join(rules.scenes)
    if rules.when:
        yield _("Only when %s.") % condition(rules.when)
    if rules.require:
        yield _lookup(rules.require)
    if rules.approve_when:
        yield _("A person must approve when %s.") % condition(rules.approve_when)
    for name, source in rules.bind.items():
        yield _("The gateway sets %(name)s to %(source)s.") % {"name": name, "source": field(source)}
    if rules.budget:
        yield _budget(rules.budget)
    if rules.hide:
        yield _("Results never show %s.") % ", ".join(rules.hide)
    if rules.internal:
        yield _("The destination, %s, is internal, so labels hold no call.") % ", ".join(rules.internal)
    if rules.expires:
        yield _("It ends at %s.") % f"{timezone.localtime(rules.expires):%Y-%m-%d %H:%M %Z}"
    if rules.overrides:
        yield _("It may lift the limits of other grants.")


def _lookup(requirement: Requirement) -> str:
    given = []
    for name, source in requirement.params.items():
        if isinstance(source, str) and source.startswith(("params.", "session.")):
            given.append(f"{name}: {field(source)}")
        else:
            given.append(f"{name}: {comparisons.literal(source.constant if isinstance(source, Constant) else source)}")
    tool = f"{requirement.tool} ({', '.join(given)})" if given else requirement.tool
    return _("Only if a lookup with %(tool)s shows that %(when)s.") % {
        "tool": tool,
        "when": condition(requirement.when),
    }


def _budget(budget: Budget) -> str:
    whose = {"user": _("for each user"), "tenant": _("for each tenant"), "agent": _("for each agent")}
    values = {"max": f"{budget.max:,f}", "every": spell_duration(budget.every), "whose": whose[budget.per]}
    if not budget.sum:
        return _("Past %(max)s calls in %(every)s %(whose)s, a person must approve.") % values
    values["sum"] = field(budget.sum)
    return _("Once %(sum)s adds up to more than %(max)s in %(every)s %(whose)s, a person must approve.") % values


def field(path: str) -> str:
    if path == "session.labels":
        return _("label of the session")  # It follows "every" or "any".
    if path == "session.verified":
        return _("whether the user is verified")
    variable, _dot, rest = path.partition(".")
    if variable == "params" and rest:
        return rest
    if variable == "session" and rest:
        return _("the session's %s") % rest
    if variable == "result" and rest:
        return _("the result's %s") % rest
    return path


def condition(source: str) -> str:
    """In words if every part of it has some, and otherwise as it was written."""
    return _in_words(syntax.parse(source)) or _("the condition `%s` holds") % source.strip()


def _in_words(node: syntax.Node) -> str:
    if found := comparisons.recognise(node):
        return _comparison(found)
    if node.kind in ("both", "either"):
        parts = [_in_words(part) for part in node.parts]
        if not all(parts):
            return ""
        for index, part in enumerate(node.parts):
            if part.kind in ("both", "either"):
                parts[index] = f"({parts[index]})"
        return (_(" and ") if node.kind == "both" else _(" or ")).join(parts)
    if node.kind == "binary" and node.name in OPERATORS:
        left, right = (".".join(comparisons.steps_of(part)) for part in node.parts)
        if left and right:
            return f"{field(left)} {OPERATORS[node.name]} {field(right)}"
    return ""


def _comparison(found: Comparison) -> str:
    subject = field(found.path)
    if EVERY in found.steps:
        subject = _("every %s") % subject
    elif SOME in found.steps:
        subject = _("any %s") % subject
    values = ", ".join(map(comparisons.literal, found.values))
    return f"{subject} {OPERATORS[found.operator]} {values}".strip()
