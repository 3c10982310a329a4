"""Which of the errors that staff declare to be refusals are in force. A new one needs two signatures."""

from collections.abc import Iterable

from registry.adapters.base import JSON
from registry.approval_requirements.addresses import addresses_of
from registry.approval_requirements.stored import of
from registry.models import Connector, Tool
from registry.refusals import DeclaredRefusal
from registry.settings import plain, read


def declared_refusals(connector: Connector) -> list[DeclaredRefusal]:
    """Its `refusals`, and its adapter's `refusal_codes`. Raises `BadConfig` for a code that would match a crash."""
    place = f"connectors.{connector.name}.refusal_codes"
    by_code = [read(DeclaredRefusal, {"code": code}, place) for code in connector.config.declared_codes()]
    return [*connector.settings.refusals, *by_code]


def agreed_refusals(tool: Tool, addresses: list[list[str]]) -> list[JSON]:
    """Those that hold for this operation. A new tool gets those that hold for the whole of its connector."""
    if tool.floor:
        return of(tool).needs.refusals if of(tool).basis.addresses == addresses else []
    others = Tool.objects.filter(connector=tool.connector_id, removed=False).exclude(floor={})
    other = others.select_related("connector").first()
    if other is None or of(other).basis.addresses != addresses_of(other):
        return []
    return [each for each in of(other).needs.refusals if not each["tool"]]


def without_unsigned_refusals(state: JSON, connector: Connector, tools: Iterable[Tool]) -> JSON:
    """A connector's stored keys, less the refusals that wait for signatures on any of its tools."""
    unsigned = [each for tool in tools if not tool.removed for each in of(tool).unsigned_refusals]
    if not unsigned:
        return state
    in_force = {key: value for key, value in state.items() if key not in ("refusals", "refusal_codes")}
    if refusals := [plain(each) for each in connector.settings.refusals if each.model_dump() not in unsigned]:
        in_force["refusals"] = refusals
    if "refusal_codes" in state:
        waiting_codes = [each["code"] for each in unsigned if not each["tool"] and not each["text"]]
        codes = tuple(code for code in state["refusal_codes"] if code not in waiting_codes)
        if codes != type(connector.config).model_fields["refusal_codes"].default:
            in_force["refusal_codes"] = list(codes)
    return in_force
