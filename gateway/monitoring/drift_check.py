"""The sample read that a connector's `probe` setting names. Its result is compared with its schema, then dropped."""

import asyncio
import uuid
from itertools import islice
from typing import Any

from django.db.models import Q
from django.utils.translation import gettext as _

from audit import events
from audit.masking import Masker
from gateway.models import Circuit
from registry import describing, importing, paths
from registry.adapters.base import JSON, Adapter, BadConfig, Invocation, NotDelivered, Risk, ToolSpec
from registry.adapters.http.config import personal_auth
from registry.adapters.schemas import compile_schema
from registry.differences import Change
from registry.models import Connector, Tool
from registry.staff import Actor
from registry.validation import Invalid, Validator

MOST_ERRORS = 1000


def run(connector: Connector, by: Actor) -> tuple[Tool, list[Change]] | None:
    """The tool that was read, and how its result differs. Raises `BadConfig`, `TimeoutError` or a `Fault`."""
    sample = connector.settings.probe
    if sample is None:
        return None
    tool = connector.tools.filter(name=f"{connector.name}.{sample.tool}", removed=False).first()
    if tool is None or tool.version is None:
        raise BadConfig(_("Its probe names %s, which is not one of its tools.") % sample.tool)
    spec = importing.spec_of(tool.version.spec)
    params = _params(tool, spec, sample.params)
    if Circuit.objects.filter(Q(degraded=True) | Q(open_until__isnull=False), system=connector.name).exists():
        raise NotDelivered("Its breaker is open, or it fails its health check.")
    timeout = tool.settings.timeout or float(spec.traits.get("timeout", 0)) or connector.settings.timeout
    invocation = Invocation(
        spec.operation, params, str(uuid.uuid4()), timeout=timeout, reads_fields=spec.declares_fields
    )
    events.record(
        "connector.probed",
        actor=by,
        call_id=invocation.call_id,
        connector=connector.name,
        tool=tool.name,
        risk=tool.risk,
        described=events.describe(Masker(spec.input_schema, mask=["*"]), params),
    )

    async def send(adapter: Adapter[Any]) -> Any:
        async with asyncio.timeout(timeout + 1):
            return (await adapter.execute(invocation)).value

    return tool, mismatches(spec.output_schema or {}, describing.ask(connector, send))


def _params(tool: Tool, spec: ToolSpec, given: JSON) -> JSON:
    adapter = tool.connector.adapter_class
    try:
        params = Validator(spec.input_schema).prepare(given).params
        problems = adapter.vet(spec.operation, params)
    except Invalid as invalid:
        problems = invalid.problems
    if problems:
        values = {"param": problems[0].param, "problem": problems[0].problem}
        raise BadConfig(_("Its probe's parameter %(param)s is not valid: %(problem)s") % values)
    if tool.risk != Risk.READ or adapter.danger(spec.operation, params):
        raise BadConfig(_("Its probe is not sent, since %s is not a read.") % tool)
    for_a_user = tool.settings.user_scoped or tool.floor["needs"]["confirm"] or personal_auth(tool.connector.config)
    if for_a_user or adapter.needs(spec.operation):
        raise BadConfig(_("Its probe is not sent, since %s needs a user or a tenant.") % tool)
    return params


def mismatches(schema: JSON, result: Any) -> list[Change]:
    """Missing and retyped fields, in the schema's words alone: even a key of the result may be personal data."""
    try:
        errors = compile_schema(schema).iter_errors(result)
    except ValueError:
        raise BadConfig(_("Its probe's tool has an output schema that cannot be checked.")) from None
    found = []
    for error in islice(errors, MOST_ERRORS):
        steps = [step for step in error.instance_path if isinstance(step, str)]
        path = [step if paths.schemas(schema, steps[: at + 1]) else "*" for at, step in enumerate(steps)]
        if error.kind.name == "required":
            path.append(error.kind.as_dict()["property"])
            found.append(Change("result", ".".join(path), _("missing from the probe's result"), True))
        elif _breaks_readers(error):
            found.append(Change("result", ".".join(path), _("of another type in the probe's result"), True))
    return list(dict.fromkeys(found))


def _breaks_readers(error: Any) -> bool:
    """Only a missing field or another type does. An extra field, a new enum value or a loose format does not."""
    if branches := error.kind.as_dict().get("context"):
        return all(any(map(_breaks_readers, branch)) for branch in branches)
    return error.kind.name in ("type", "required")
