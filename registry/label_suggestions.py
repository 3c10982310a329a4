"""The labels that tools seem to lack. They hold nothing until staff give them."""

from collections import defaultdict
from collections.abc import Iterable

from registry import approval_requirements, danger, importing
from registry.adapters.base import Risk
from registry.labels import Label
from registry.models import Tool


def lacking(name: str, path: str, labels: Iterable[str], *, writes: bool, own_word: bool, any_word: bool) -> list[str]:
    """`own_word` says that staff have labelled the tool itself, and `any_word` that or its connector.

    The connector's labels settle `untrusted` and `outbound`. Only single tools publish, so that is still suggested.
    """
    if own_word:
        return []
    likely = set(danger.likely_labels(name, path, writes=writes)).difference(labels)
    if any_word:
        likely &= {Label.PUBLISHES}
    return sorted(likely)


def in_force(tool: Tool) -> list[str]:
    given = approval_requirements.of(tool).needs.labels
    if given is not None or tool.version is None:
        return given or []
    spec, adapter = importing.spec_of(tool.version.spec), tool.connector.adapter_class
    return sorted(map(str, adapter.own_labels(spec.operation, spec.input_schema, writes=tool.risk != Risk.READ)))


def of_tool(tool: Tool) -> list[str]:
    writes = tool.risk != Risk.READ
    if not danger.likely_labels(tool.short_name, tool.path, writes=writes):  # Spares reading most tools' schemas.
        return []
    own_word = tool.settings.labels is not None
    any_word = approval_requirements.of(tool).needs.labels is not None
    return lacking(tool.short_name, tool.path, in_force(tool), writes=writes, own_word=own_word, any_word=any_word)


def by_label(tools: Iterable[Tool]) -> dict[str, list[Tool]]:
    found = defaultdict(list)
    for tool in tools:
        for label in of_tool(tool):
            found[label].append(tool)
    return dict(sorted(found.items()))
