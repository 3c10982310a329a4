"""The XML-RPC adapter."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from registry.adapters import shares
from registry.adapters.base import (
    JSON,
    BadConfig,
    Business,
    Description,
    Document,
    Invocation,
    Permanent,
    Preview,
    Problem,
    Result,
)
from registry.adapters.http import rpc
from registry.adapters.http.adapter import HttpAdapter
from registry.adapters.http.client import SHORTEST_SECRET
from registry.adapters.http.messages import Outgoing
from registry.adapters.http.replies import Unusable
from registry.adapters.xmlrpc import tools, values
from registry.adapters.xmlrpc.config import METHOD_NAME, Method, XmlRpcConfig

MOST_LISTED = 1000


class XmlRpcAdapter(HttpAdapter[XmlRpcConfig]):
    config_class = XmlRpcConfig

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        try:
            _values(operation, params, lambda name: "")
        except values.Unsendable as unsendable:
            return [unsendable.problem]
        return []

    async def describe(self, document: Document | None) -> Description:
        methods = {key: (method, True) for key, method in self.config.methods.items() if "*" not in key}
        if patterns := {key: method for key, method in self.config.methods.items() if "*" in key}:
            with rpc.asking(self.config, self.secrets, "methods: the system did not list its own, so name each one."):
                declared = {method.method or key for key, (method, _) in methods.items()} | methods.keys()
                methods |= await self._listed(patterns, declared)
        return Description(tools.specs(methods))

    async def describe_offline(self, document: Document | None) -> Description | None:
        return None if any("*" in key for key in self.config.methods) else await self.describe(document)

    async def preview(self, invocation: Invocation) -> Preview:
        preview = self._client.preview(_request(invocation, lambda name: f"SECRET.{name}"), invocation)
        return replace(preview, summary=f"{preview.summary} {invocation.operation['method']}")

    async def execute(self, invocation: Invocation) -> Result:
        reply = await self._client.send(_request(invocation, self.secrets.__getitem__), invocation)
        sent = [self.secrets[each["secret"]] for each in invocation.operation["params"] or () if "secret" in each]
        sent += self._client.secrets_sent(invocation)  # The client does not know how XML spells them.
        reader = values.Reader(self.limits.nesting, [each for each in sent if len(each) >= SHORTEST_SECRET])
        charset = re.search(r'charset="?([\w-]+)', reply.headers.get("content-type", ""), re.IGNORECASE)
        read = partial(reader.result, reply.body, charset[1] if charset else None)
        try:
            if reply.status != 200:
                raise Unusable("is not XML-RPC")
            return Result(await shares.compute(reply.large, read))
        except Unusable as exc:
            # Staff can classify a method anew, so only the pipeline knows whether it reads.
            raise rpc.no_verdict(reply, str(exc), reads=False) from None

    async def _listed(self, patterns: dict[str, Method], declared: set[str]) -> dict[str, tuple[Method, bool]]:
        deadline = asyncio.get_running_loop().time() + rpc.DESCRIBE_SECONDS

        async def ask(method: str, *args: str) -> Any:
            left = deadline - asyncio.get_running_loop().time()
            try:
                call = Invocation({"method": f"system.{method}", "params": None}, {"args": list(args)}, timeout=left)
                return (await self.execute(call)).value
            except Business:
                if not args:
                    raise
                return None  # Many servers list their methods and tell no more.

        names = await ask("listMethods")
        found: dict[str, Method] = {}
        usable = {
            name
            for name in (names if isinstance(names, list) else ())
            if isinstance(name, str) and re.fullmatch(METHOD_NAME, name) and not name.startswith("system.")
        }
        for pattern in sorted(patterns, key=lambda text: (len(text), text)):  # The longest has the last word.
            if patterns[pattern].method:
                raise BadConfig(f"methods.{pattern}: a pattern cannot have `method`.")
            if not (matching := {name for name in usable if fnmatchcase(name, pattern)}):
                raise BadConfig(f"methods.{pattern}: the system lists no such method.")
            found |= dict.fromkeys(matching - declared, patterns[pattern])
        if len(found) > MOST_LISTED:
            raise BadConfig(f"methods: the patterns match more than {MOST_LISTED:,} methods.")
        return {
            name: tools.listed(pattern, await ask("methodSignature", name), await ask("methodHelp", name))
            for name, pattern in found.items()
        }


def _values(operation: JSON, params: JSON, secret: Callable[[str], str]) -> list[str]:
    if operation["params"] is None:
        return [values.encode(item, {}, f"args.{at}") for at, item in enumerate(params.get("args", ()))]
    found, gap = [], ""
    for each in operation["params"]:
        name = each.get("name", "")
        if name and name not in params:
            gap = gap or name
        elif gap:
            raise values.Unsendable(gap, "is missing", "a value, since a parameter that follows it is given")
        else:
            value = params[name] if name else secret(each["secret"]) if "secret" in each else each["value"]
            found.append(values.encode(value, each, name))
    return found


def _request(invocation: Invocation, secret: Callable[[str], str]) -> Outgoing:
    try:
        body = values.call(invocation.operation["method"], _values(invocation.operation, invocation.params, secret))
    except values.Unsendable as unsendable:
        raise Permanent(f"A parameter cannot be sent: it {unsendable.problem.problem}.") from None
    return Outgoing("POST", headers={"Content-Type": "text/xml; charset=utf-8"}, body=body)
