"""Which labels are in force when staff, and not the operator, change a tool's settings."""

from collections.abc import Sequence

from audit import exactjson
from registry import labels
from registry.adapters.base import Risk
from registry.approval_requirements.stored import Needs
from registry.models import Tool


def labels_in_force(tool: Tool, wanted: Needs, bounds: Sequence[Needs], *, is_new: bool) -> list[str] | None:
    """The wanted labels, and the guards that `bounds` have besides. A new operation starts with its adapter's own."""
    earlier = [each.labels for each in bounds]
    if is_new:
        earlier.append(None)
    if all(each == wanted.labels for each in earlier):
        return wanted.labels
    own = own_labels(tool, wanted)
    asked, *others = (own if each is None else each for each in (wanted.labels, *earlier))
    agreed = labels.strictest(asked, *others)
    return wanted.labels if agreed == asked else agreed


def own_labels(tool: Tool, wanted: Needs) -> list[str]:
    assert tool.version is not None
    spec, adapter = exactjson.loads(tool.version.spec), tool.connector.adapter_class
    return sorted(adapter.own_labels(spec["operation"], spec["input_schema"], writes=wanted.risk != Risk.READ))


def fetches(tool: Tool) -> bool:
    """Whether it is outbound even as a read. A connector's labels speak of where its writes go, so they keep that."""
    assert tool.version is not None
    spec, adapter = exactjson.loads(tool.version.spec), tool.connector.adapter_class
    as_read = adapter.own_labels(spec["operation"], spec["input_schema"], writes=False)
    return labels.Label.OUTBOUND in set(as_read).difference(adapter.own_labels({}, {}, writes=False))
