"""An adapter for a small line protocol: `PASSWORD GET name` or `PASSWORD ADD name 3`, then `OK 3` or `NO reason`.

The system says `NO` before it changes anything. It says `ERROR text` for any exception, whenever that comes.
"""

import asyncio
from contextlib import closing

from pydantic import Field

from registry.adapters.base import (
    JSON,
    Adapter,
    Ambiguous,
    Business,
    Config,
    Description,
    Document,
    Invocation,
    NotDelivered,
    OutcomeUnknown,
    Permanent,
    Preview,
    Result,
    Risk,
    ToolSpec,
)
from registry.adapters.http.config import Secret

# The pattern keeps a space or a line break, and so a second command, out of the line.
NAME = {"type": "string", "pattern": "^[a-z_]{1,40}$"}


class CountersConfig(Config):
    host: str = Field(description="Where the counter service is.")
    port: int = Field(ge=1, le=65535)
    password: Secret

    def secret_names(self) -> set[str]:
        return {self.password.secret}

    def destination(self) -> JSON:
        return {"host": self.host, "port": self.port}


class CountersAdapter(Adapter[CountersConfig]):
    config_class = CountersConfig

    async def describe(self, document: Document | None) -> Description:
        return Description(
            [
                _tool("get", "Read a counter.", Risk.READ, name=NAME),
                _tool("add", "Add to a counter.", Risk.WRITE, name=NAME, amount={"type": "integer"}),
            ]
        )

    async def check(self) -> None:
        await self._ask("PING", timeout=5)

    async def preview(self, invocation: Invocation) -> Preview:
        command = _command(invocation)
        return Preview(summary=command, request=f"SECRET.{self.config.password.secret} {command}")

    async def execute(self, invocation: Invocation) -> Result:
        return Result({"value": await self._ask(_command(invocation), invocation.timeout)})

    async def _ask(self, command: str, timeout: float) -> int:
        line = f"{self.secrets[self.config.password.secret]} {command}\n"
        sent = False
        try:
            async with asyncio.timeout(timeout):
                reader, writer = await asyncio.open_connection(self.config.host, self.config.port)
                with closing(writer):
                    sent = True
                    writer.write(line.encode())
                    answer = (await reader.readuntil(b"\n")).decode(errors="replace")
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            # Once a byte may have left, the system may have acted. The error's own text would name its address.
            fault = OutcomeUnknown if sent else NotDelivered
            raise fault("The system gave no answer.", timed_out=isinstance(error, TimeoutError)) from None
        match answer.strip().split(" ", 1):
            case ["OK", value] if value.removeprefix("-").isdecimal():
                return int(value)
            case ["NO", "password"]:
                raise Permanent("The system refused the gateway's password.")
            case ["NO", reason]:
                raise Business("The system said no.", {"message": reason})
            case ["ERROR", text]:
                raise Ambiguous("The system reported an error.", {"message": text})
        raise OutcomeUnknown("The system's answer cannot be read.")


def _tool(tool: str, description: str, risk: Risk, /, **params: JSON) -> ToolSpec:
    schema = {"type": "object", "properties": params, "required": list(params), "additionalProperties": False}
    return ToolSpec(tool, description, risk, schema, operation={"verb": tool.upper(), "params": list(params)})


def _command(invocation: Invocation) -> str:
    operation = invocation.operation
    return " ".join([operation["verb"], *(str(invocation.params[name]) for name in operation["params"])])
