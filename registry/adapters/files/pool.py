"""A connector's connections to its store, and what each failure says of a call's effect."""

import importlib
import ssl
from collections.abc import Callable, Mapping
from typing import TypeVar

from registry.adapters.base import Business, Fault, Limits, NotDelivered, OutcomeUnknown, Permanent
from registry.adapters.files.config import FilesConfig, parse
from registry.adapters.files.stores.base import Commit, Store
from registry.adapters.pools import Attempt, ThreadedPool

T = TypeVar("T")


def store_class(config: FilesConfig) -> type[Store]:
    """Raises `Permanent` where the store's driver is not installed."""
    kind = parse(config.root).kind.replace("ftps", "ftp")
    try:
        module = importlib.import_module(f"registry.adapters.files.stores.{kind}")
    except ModuleNotFoundError as missing:
        raise Permanent(f"This root needs {missing.name}: pip install 'django-agent-reach[{kind}]'") from None
    found: type[Store] = getattr(module, f"{kind.title()}Store")
    return found


class _Attempt(Attempt):
    def busy(self) -> Fault:
        return NotDelivered("All connections to the store are busy.", timed_out=self.seconds < Pool.patience)

    def late(self) -> Fault:
        return self.lost("The store did not answer in time.", timed_out=True)

    def lost(self, message: str, *, timed_out: bool = False) -> Fault:
        kind = OutcomeUnknown if self.committed else NotDelivered
        return kind(message, timed_out=timed_out)


class Pool(ThreadedPool[Store]):
    def __init__(self, config: FilesConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config.connections, "files")
        self._new: Callable[[], Store] = lambda: store_class(config)(config, secrets, limits)

    async def run(self, work: Callable[[Store, Commit], T], seconds: float) -> T:
        """Run `work` once. A failure is `OutcomeUnknown` only if it came after `work` called its `Commit`."""
        attempt = _Attempt(seconds)
        return await self._run(attempt, lambda: self._work(work, attempt))

    def _work(self, work: Callable[[Store, Commit], T], attempt: _Attempt) -> T:
        store = self._reuse(lambda store: True) or self._new()  # `ready` replaces a connection that was lost.
        store.deadline = attempt.deadline
        try:
            attempt.attach(store)
            store.left()
            store.ready()
            return work(store, attempt.commit)
        except BaseException as error:
            if not isinstance(error, Business):
                store.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise Permanent("The store's TLS certificate is not trusted.") from None
            if isinstance(error, TimeoutError):
                raise attempt.late() from None
            if isinstance(error, store.breaks):
                raise attempt.lost("The store cannot be reached, or it failed.") from None
            raise
        finally:
            attempt.attach(None)
            self._give_back(store)
