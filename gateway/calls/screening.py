"""Finds out, before the decision, whether a request contains a credential that its session was given."""

from dataclasses import replace

from msgspec import structs

from gateway.calls.authorization import find_tool
from gateway.domain.calls import Request
from gateway.runtime.process import Gateway
from permissions import credentials, labels, memory
from permissions.live import Policy
from registry.adapters.shares import compute


async def screen(gateway: Gateway, policy: Policy, request: Request) -> Request:
    """The ledger later checks `request.labels`, and with them that these were the session's credentials."""
    caller = request.caller
    _labels, revision = labels.split(request.labels or frozenset())
    sends = False
    if revision:
        known = gateway.labels.credentials(caller.memory, revision)
        if known is None:
            known = await gateway.orm(memory.credentials_of, caller.memory)
            gateway.labels.keep_credentials(caller.memory, revision, known)
        tool = find_tool(policy, request)
        sent = [request.body.params, request.body.context]
        sends = await compute(request.large, credentials.carries, known, tool.connector.name if tool else "", sent)
    if sends == caller.sends_credential:
        return request
    return structs.replace(request, caller=replace(caller, sends_credential=sends))
