"""The files adapter."""

import asyncio
from collections.abc import Collection, Mapping

from registry.adapters.base import (
    JSON,
    Adapter,
    BadConfig,
    Description,
    Document,
    Fault,
    Invocation,
    Limits,
    Preview,
    Result,
)
from registry.adapters.files import tools
from registry.adapters.files.calls import Call
from registry.adapters.files.config import FilesConfig, parse
from registry.adapters.files.pool import Pool, store_class

CHECK_SECONDS = 5.0


class FilesAdapter(Adapter[FilesConfig]):
    config_class = FilesConfig
    vet = staticmethod(tools.vet)

    def __init__(self, config: FilesConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        self._pool = Pool(config, secrets, limits)

    @classmethod
    def needs(cls, operation: JSON) -> Collection[str]:
        return ("tenant",) if operation["per_tenant"] else ()

    @classmethod
    def danger(cls, operation: JSON, params: JSON) -> str:
        return "It may replace a file." if params.get("overwrite") else ""

    async def describe(self, document: Document | None) -> Description:
        """A remote store is not asked, so its connector can be saved before its secrets are."""
        kind = parse(self.config.root).kind
        try:
            await (self.check() if kind == "local" else asyncio.to_thread(store_class, self.config))
        except Fault as fault:
            raise BadConfig(f"root: {fault}") from None
        plain = ["FTP sends the password and the files unencrypted. Prefer ftps:// or sftp://."]
        return Description(tools.describe(self.config), warnings=plain if kind == "ftp" else [])

    async def describe_offline(self, document: Document | None) -> Description | None:
        return Description(tools.describe(self.config))

    async def check(self) -> None:
        await self._pool.run(lambda store, _: store.check(), CHECK_SECONDS)

    async def preview(self, invocation: Invocation) -> Preview:
        return await self._pool.run(lambda store, _: Call(store, invocation).preview(), invocation.timeout)

    async def execute(self, invocation: Invocation) -> Result:
        value = await self._pool.run(lambda store, commit: Call(store, invocation).execute(commit), invocation.timeout)
        for name in ("cursor", "offset"):
            if value.get(f"next_{name}") is not None:
                return Result(value, next=invocation.params | {name: value[f"next_{name}"]})
        return Result(value)

    async def aclose(self) -> None:
        await self._pool.aclose(wait=False)
