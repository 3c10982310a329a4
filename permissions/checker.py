"""Checks a grant's rules against its tools, for every way of saving one and for the running decision.

It is pure: rules and tools go in, and problems come out. A rule with a problem is not saved, and allows nothing.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from permissions.binding import normal_at
from permissions.conditions import compiled, syntax
from permissions.labels import SESSION_LABELS
from permissions.rules import SESSION_FIELDS, Requirement, Rules
from registry import paths, spelling
from registry.adapters.base import Risk
from registry.checker import CheckedTool, RuleProblem, check_tags, path_problem
from registry.resolver import Fit, Resolved, Resolver, best

_AMOUNTS = {"number", "integer", "string"}  # Some APIs take amounts as strings.
_EXACT = ("==", "!=", "in", "endsWith", "contains")


class Named(NamedTuple):
    """A path in one of a grant's rules."""

    key: str
    root: str  # `params` or `result`.
    path: str


@dataclass(frozen=True)
class History:
    """Why a stored grant may no longer have the one tool that its `hide` was written for. It then stays valid."""

    siblings: Iterable[CheckedTool] = ()  # The tools of its connectors, one of which a review may have taken from it.
    has_removed_tool: bool = False  # An import has removed one of its tools.

    def explains(self, paths: Iterable[str]) -> set[str]:
        wanted, found = set(paths), set[str]()
        if self.has_removed_tool or not wanted:
            return wanted
        for tool in self.siblings:
            found.update(path for path in wanted if _hidden_in(path, tool).fit == Fit.DECLARED)
            if found == wanted:
                break
        return found


NEW = History()


def check_grant(
    rules: Rules, tools: Sequence[CheckedTool], lookup: CheckedTool | None, history: History = NEW
) -> list[RuleProblem]:
    """Every problem of a grant. `lookup` is the tool that its `require` names, if there is such a tool."""
    problems = check_shared(rules, tools, lookup, history)
    for tool in tools:
        problems += check_on_tool(rules, tool, lookup)
    return list(dict.fromkeys(problems))


def check_shared(
    rules: Rules, tools: Sequence[CheckedTool], lookup: CheckedTool | None, history: History
) -> list[RuleProblem]:
    """The problems that stop a grant for all of its tools."""
    problems = list(_check_lookup(rules.require, lookup)) if rules.require else []
    refused = {path: found for path in rules.hide if (found := _hidden(path, tools)).refused}
    for path in history.explains(path for path, found in refused.items() if found.fit <= Fit.MISPLACED):
        del refused[path]
    missing = f"{tools[0].name} has no result field" if len(tools) == 1 else "the grant has no tool with a result field"
    return problems + [path_problem("hide", path, found, missing) for path, found in refused.items()]


def check_on_tool(rules: Rules, tool: CheckedTool, lookup: CheckedTool | None) -> list[RuleProblem]:
    """The problems that stop a grant for this one tool."""
    problems = []
    if tool.settings.user_scoped and not rules.scopes_to_the_user:
        cause = f"{tool.name} is user-scoped. Tie it to the session's user with `bind` or `require`."
        problems.append(RuleProblem("", cause))
    for problem in check_tags(tool.settings.tags):
        problems.append(RuleProblem("tools", f"{tool.name} cannot be called: {problem.cause}", problem.nearest))
    for named, found in _parameters(rules, tool):
        if found.refused:
            problems.append(path_problem(named.key, named.path, found, f"{tool.name} has no parameter"))
    schemas = {"params": tool.spec.input_schema, "result": lookup.spec.output_schema if lookup else None}
    for key, source in rules.conditions.items():
        errors = compiled(source).type_errors(schemas, never_text=set(_never_text(source, tool)))
        problems += [RuleProblem(key, f"in {tool.name}, {error}") for error in errors]
        problems += _check_normal_form(key, source, tool)
        problems += _check_labels(key, source)
    problems += _check_internal(rules, tool)
    for path in rules.hide:
        if _is_lost(path, tool):
            cause = f"{tool.name} has no result field '{path}' any more, and may give it under another name."
            problems.append(RuleProblem("hide", cause))
    if rules.require and lookup:
        problems += _check_constants(rules.require, tool, lookup)
    if rules.budget and rules.budget.sum:
        kinds = paths.types(paths.schemas(tool.spec.input_schema, rules.budget.sum.split(".")[1:]) or [])
        if kinds - {"array", "null"} and not kinds & _AMOUNTS:
            problems.append(RuleProblem("budget", f"'{rules.budget.sum}' of {tool.name} is not a number."))
    return problems


def _check_labels(key: str, source: str) -> Iterator[RuleProblem]:
    for name in _compared_with("session.labels", source):
        if name not in SESSION_LABELS:
            cause = f"a session's labels are {' and '.join(SESSION_LABELS)}, never '{name}'."
            yield RuleProblem(key, cause, spelling.near_miss(name, SESSION_LABELS))


def _check_internal(rules: Rules, tool: CheckedTool) -> Iterator[RuleProblem]:
    if not rules.internal:
        return
    schema = tool.spec.input_schema
    pinned = {*rules.bind, *(path for key, path in rules.reads(schema) if key in ("when", "require"))}
    pinned.add(tool.spec.traits.get("rate_per", ""))  # A message's recipient, which its connector's allow-list pins.
    for path in rules.internal:
        found = tool.fields.params.path(path)
        if path in pinned or any("enum" in part or "const" in part for part in paths.schemas(schema, path) or ()):
            continue
        if found.refused:
            yield path_problem("internal", path, found, f"{tool.name} has no parameter")
        else:
            cause = f"the agent is free to choose '{path}' of {tool.name}. Pin it with `bind`, `when` or `require`."
            yield RuleProblem("internal", cause)


def check_names(rules: Rules, known: Mapping[str, Collection[str]]) -> Iterator[RuleProblem]:
    """Near misses of the names that agents' sessions may have, given as `known` by `scene` and `tenant`.

    With one, `session.scene != "refnds"` is always true. This is for rules that are being saved: a stored rule about
    `tenant-b` does no harm once only `tenant-a` is left.
    """
    named = [("scenes", "scene", scene) for scene in rules.scenes]
    for key, source in rules.conditions.items():
        for field in known:
            named += [(key, field, text) for text in _compared_with(f"session.{field}", source)]
    for key, field, name in named:
        if name not in known[field] and (meant := spelling.near_miss(name, known[field])):
            yield RuleProblem(key, f"no agent has the {field} '{name}'.", meant)


def _compared_with(variable: str, source: str) -> Iterator[str]:
    for node in syntax.parse(source).walk():
        if node.kind == "binary" and node.name in ("==", "!=", "in") and variable in (each.text for each in node.parts):
            yield from _texts(node)


def _texts(tree: syntax.Node) -> list[str]:
    return [node.value for node in tree.walk() if node.kind == "literal" and isinstance(node.value, str)]


def unjudged(rules: Rules, tools: Sequence[CheckedTool], lookup: CheckedTool | None) -> list[Named]:
    """The well-formed paths that no schema can judge. Only calls can show whether they name anything."""
    found = [each for tool in tools for each in _parameters(rules, tool)]
    found += [(Named("hide", "result", path), _hidden(path, tools)) for path in rules.hide]
    open_paths = [named for named, resolved in found if resolved.fit == Fit.UNJUDGED]
    if rules.require and lookup:
        open_paths += unjudged_in_lookup(rules.require, lookup)
    return list(dict.fromkeys(open_paths))


def unjudged_in_lookup(requirement: Requirement, lookup: CheckedTool) -> list[Named]:
    read = _of_lookup(requirement, lookup)
    return [named for named, found in read if named.root == "result" and found.fit == Fit.UNJUDGED]


def _parameters(rules: Rules, tool: CheckedTool) -> Iterator[tuple[Named, Resolved]]:
    for name in rules.bind:
        yield Named("bind", "params", name), _bound(name, tool)
    for key, path in rules.reads(tool.spec.input_schema):
        written = (key, path) in rules.sources
        found = tool.fields.params.path(path) if written else tool.fields.params.field(path)
        yield Named(key, "params", path), found


def _bound(name: str, tool: CheckedTool) -> Resolved:
    """An adapter may take a bare name, such as a column's, and put the value in several places."""
    params, operation = tool.fields.params, tool.spec.operation
    places = tool.adapter.bound_at(operation, name)
    if not places:
        bindable = [each for each in params.names if tool.adapter.bound_at(operation, each)]
        return Resolved(Fit.ABSENT, spelling.nearest(name.rpartition(".")[2], bindable, 0.6))
    undeclared = [steps for steps in places if not paths.schemas(params.schema, steps)]
    found = [params.path(".".join(steps)) for steps in undeclared]
    return max(found, key=lambda each: each.refused, default=Resolved(Fit.DECLARED))


def _hidden(path: str, tools: Sequence[CheckedTool]) -> Resolved:
    """A hidden field need be in only one of the tools."""
    found = []
    for tool in tools:
        found.append(_hidden_in(path, tool))
        if found[-1].fit == Fit.DECLARED:
            break
    return best(found or [Resolver(None, "result").anywhere(path)])


def _hidden_in(path: str, tool: CheckedTool) -> Resolved:
    if _is_lost(path, tool):  # That stops this tool alone.
        return Resolved(Fit.DECLARED)
    found = best(tool.fields.result.anywhere(each) for each in (path, _as_renamed(path, tool)))
    if found.fit == Fit.DECLARED or _narrows_parameters(path, tool):
        return Resolved(Fit.DECLARED)
    meant = spelling.near_miss(path, tool.fields.params.names)
    if meant and not found.syntax and _narrows_parameters(meant, tool):
        return Resolved(Fit.MISSPELT, meant)
    first, *rest = path.split(".")
    if rest and not found.refused and _narrows_parameters(rest[-1], tool):
        leads_into_a_field = first in tool.fields.result.names or _narrows_parameters(first, tool)
        if not leads_into_a_field:
            return Resolved(Fit.MISPLACED, rest[-1])
    return found


def _narrows_parameters(path: str, tool: CheckedTool) -> bool:
    """Hiding a column also takes it out of a tool that only filters by it or writes it.

    The column itself must go. An adapter errs on the safe side, and drops what is generated from it for any path alike.
    """
    narrowed = tool.adapter.without(tool.spec.operation, tool.spec.input_schema, frozenset([path]))
    if narrowed is tool.spec.input_schema:
        return False
    gone = set(tool.fields.params.names).difference(Resolver(narrowed).names)
    return any(f".{path}".casefold().endswith(f".{name}".casefold()) for name in gone)


def _is_lost(path: str, tool: CheckedTool) -> bool:
    steps = f".{_as_renamed(path, tool).casefold()}."
    return any(f".{field}." in steps for field in tool.lost)


def _as_renamed(path: str, tool: CheckedTool) -> str:
    renamed = tool.adapter.renamed_results(tool.spec.operation)
    return ".".join(renamed.get(step.casefold(), step) for step in path.split("."))


def _check_normal_form(key: str, source: str, tool: CheckedTool) -> Iterator[RuleProblem]:
    """Conditions read parameters in their normal form, so one about another spelling would never see it."""
    normalise = partial(tool.adapter.normalise, tool.spec.operation)
    tests = [node for node in syntax.parse(source).walk() if node.name in _EXACT and node.kind in ("binary", "method")]
    for path in compiled(source).paths("params", tool.spec.input_schema):
        texts = [text for node in tests if path.rpartition(".")[2] in node.text for text in _texts(node)]
        try:
            spellings = {text: normal_at(normalise, path.split("."), text) for text in ("1", *texts)}
        except KeyError:
            yield RuleProblem(key, f"{tool.name} takes '{path}' for another spelling.", path.rpartition(".")[0])
            continue
        for text, normal in spellings.items():
            if isinstance(normal, str) and normal != text:
                yield RuleProblem(key, f"'{path}' of {tool.name} is never spelt '{text}'.", normal)


def _never_text(source: str, tool: CheckedTool) -> Iterator[tuple[str, ...]]:
    """The parameters, such as SQL decimals, whose schema takes a string that is a number before any rule reads it."""
    normalise = partial(tool.adapter.normalise, tool.spec.operation)
    for path in compiled(source).paths("params", tool.spec.input_schema):
        with suppress(KeyError):
            if normal_at(normalise, path.split("."), "1") == 1:
                yield ("params", *path.split("."))


def _check_lookup(requirement: Requirement, lookup: CheckedTool | None) -> Iterator[RuleProblem]:
    if lookup is None or lookup.risk != Risk.READ:
        yield RuleProblem("require.tool", f"there is no read tool '{requirement.tool}'.")
        return
    for named, found in _of_lookup(requirement, lookup):
        if found.refused:
            kind = "parameter" if named.root == "params" else "result field"
            yield path_problem("require", named.path, found, f"{lookup.name} has no {kind}")


def _of_lookup(requirement: Requirement, lookup: CheckedTool) -> Iterator[tuple[Named, Resolved]]:
    for path in requirement.params:
        yield Named("require", "params", path), lookup.fields.params.path(path)
    for path in compiled(requirement.when).paths("result", lookup.spec.output_schema):
        yield Named("require", "result", path), lookup.fields.result.field(path)


def _check_constants(requirement: Requirement, tool: CheckedTool, lookup: CheckedTool) -> Iterator[RuleProblem]:
    """Any other text is a constant, so with a slip in `params.` the lookup would ask about the wrong record."""
    for path, source in requirement.params.items():
        if not isinstance(source, str) or source.startswith(("params.", "session.")):
            continue
        if any(source in part.get("enum", ()) for part in paths.schemas(lookup.spec.input_schema, path) or ()):
            continue
        if meant := _source_meant(source.strip("${} "), path, tool.fields.params):
            cause = f"'{source}' would be sent as it stands. If it is a constant, write `{{constant: {source}}}`."
            yield RuleProblem("require.params", cause, meant)


def _source_meant(text: str, lookup_path: str, params: Resolver) -> str:
    """The `params.PATH` or `session.FIELD` that a text is probably a slip for, or nothing."""
    first, *rest = re.split(r"[._]", text, maxsplit=1)
    for root in ("params", "session"):
        if rest and (first == root or spelling.is_near_miss(first, root)):
            return f"{root}.{rest[0]}"
    name = text if text in params.names else spelling.near_miss(text, params.names)
    if name:
        return f"params.{params.path(name).nearest or name}"
    if text in SESSION_FIELDS:
        return f"session.{text}"
    # An open object declares no names, but `order_id` for the lookup's `id` is still no constant.
    last_word = re.split(r"[._]|(?=[A-Z])", text)[-1].casefold()
    if paths.schemas(params.schema, text) or lookup_path.rpartition(".")[2].casefold() in (text.casefold(), last_word):
        return f"params.{text}"
    return ""
