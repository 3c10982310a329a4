"""The one exit. Results, errors, polls, replays, cached reads, previews, facts and callbacks all leave through it."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from gateway.calls import cutting, labelling, selecting
from gateway.calls.paging import Viewer, next_params
from gateway.domain.answers import Outcome, Refusal
from gateway.domain.reading import ResultBudget, Selection
from permissions.verdicts import Allowed
from registry.adapters.base import JSON, NO_NEXT
from registry.catalogue import LiveTool
from registry.redaction import Redactor, metadata


def release(
    outcome: Outcome,
    allowed: Allowed | None,
    fields: Sequence[str] | None = None,
    viewer: Viewer | None = None,
    budget: ResultBudget | None = None,
    selection: Selection | None = None,
) -> Outcome:
    """What a session may see of an outcome, narrowed to `fields`. With no grant, nothing that a system said.

    The next page is offered only to a `viewer` who may call for it. A `selection` takes the place of `fields`, and
    raises `Refusal` if it names nothing. Selecting and cutting come last, so they see only what the session may.
    The caller commits the `labels` of what this returns before it passes that on.
    """
    if allowed is None:
        return _without_upstream(outcome)
    seen = _filtered(outcome, allowed, viewer)
    # Before it is narrowed, which could leave out the name that tells a credential from other text.
    if credentials := labelling.credentials_in(seen, allowed.tool):
        seen = structs.replace(seen, labels=[*seen.labels, *credentials])
    if selection and (cutting.parts_of(seen) or selection.part != "result"):
        return _selected(labelled(seen, allowed.tool, allowed.params), selection, budget)
    if fields:
        seen = structs.replace(seen, result=selecting.narrow(seen.result, fields), content=None)
    seen = labelled(seen, allowed.tool, allowed.params, fields)
    return cutting.fit(seen, budget, Selection(fields=list(fields or ()))) if budget else seen


def labelled(seen: Outcome, tool: LiveTool, params: JSON, fields: Sequence[str] | None = None) -> Outcome:
    own = labelling.of_outcome(seen, tool, params, fields)
    return structs.replace(seen, labels=[*seen.labels, *own]) if own else seen


def _filtered(outcome: Outcome, allowed: Allowed, viewer: Viewer | None) -> Outcome:
    result, error, notices, headers = outcome.result, outcome.error, outcome.notices, outcome.headers
    content = outcome.content
    tool, following = allowed.tool, None
    if viewer and outcome.next is not None:
        following = next_params(viewer, allowed, outcome.next)
    if allowed.hide or tool.settings.returns:
        computed = tool.connector.adapter_class.also_hidden(tool.version.spec.operation, allowed.hide)
        redactor = Redactor(allowed.hide | computed, tool.settings.returns, allowed.params)
        redactor.without_fields(content)  # Learns the hidden values there, which the result may repeat.
        result = redactor.result(result)
        content = redactor.result(content)
        headers = metadata.headers(redactor, headers)
        if following and not metadata.may_show_next(redactor, following, allowed.params):
            following = None
        if error and "upstream" in error:
            error = error | {"upstream": redactor.error(error["upstream"])}
        if error:
            error = error | {"message": redactor.sentence(error["message"])}
        notices = list(dict.fromkeys([*map(redactor.sentence, notices), *redactor.notices]))
    if following:
        following = tool.validator().reader.under_aliases(following)
    if outcome.next is not None and following is None:
        notices = [*notices, NO_NEXT]
    return Outcome(
        outcome.status,
        result,
        error,
        notices,
        headers=headers,
        next=following,
        content=content,
        blocks_at=outcome.blocks_at,
        labels=outcome.labels,
    )


def _selected(outcome: Outcome, selection: Selection, budget: ResultBudget | None) -> Outcome:
    """An outcome whose result is just that part."""
    parts = cutting.parts_of(outcome)
    if selection.part == "result":  # The default. A call that failed has only its error to read.
        selection = structs.replace(selection, part=next(iter(parts)))
    if selection.part not in parts:
        raise Refusal("invalid_params", f"This call has no `{selection.part}` to read.")
    selected = selecting.select(parts[selection.part], selection)
    blocks_at = {"result": outcome.blocks_at, "content": "result"}.get(selection.part)
    part = structs.replace(
        _without_upstream(outcome),
        result=selected.value,
        notices=[*outcome.notices, *selected.notices],
        blocks_at=selecting.blocks_within(blocks_at, selection),
    )
    return cutting.fit(part, budget, selection, selected) if budget else part


def _without_upstream(outcome: Outcome) -> Outcome:
    ours = outcome.error and {key: value for key, value in outcome.error.items() if key != "upstream"}
    return Outcome(outcome.status, error=ours, labels=outcome.labels)


def structured(result: Any) -> Any:
    """A result that has no fields has no facts."""
    return result if isinstance(result, dict | list) else None
