"""One process's cache of reads: unfiltered results, in memory only. The oldest go first when it is full."""

import time
from collections import OrderedDict
from dataclasses import replace

from audit import exactjson
from gateway.domain import digests
from gateway.domain.calls import Authorized, Resumed
from registry.adapters.base import Result

CACHE_BYTES = 64_000_000
ENTRY_BYTES = 600  # What an entry takes besides its value.


class ReadCache:
    def __init__(self) -> None:
        self._entries: OrderedDict[object, tuple[float, bytes]] = OrderedDict()
        self._bytes = 0

    def get(self, call: Authorized) -> Result | None:
        entry = self._entries.get(_key(call))
        if entry is None:
            return None
        stored_at, stored = entry
        age = time.monotonic() - stored_at
        if age >= (call.tool.settings.cache or 0):
            return None
        result = Result(**exactjson.loads(stored))
        return replace(result, notices=(*result.notices, f"From the cache, {age:.0f} s old."))

    def put(self, call: Authorized, result: Result) -> None:
        if (key := _key(call)) and len(value := exactjson.dumps(result)) < CACHE_BYTES // 64:
            self._drop(key)
            self._entries[key] = time.monotonic(), value
            self._bytes += len(value) + ENTRY_BYTES
            while self._bytes > CACHE_BYTES:
                self._drop(next(iter(self._entries)))

    def _drop(self, key: object) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= len(entry[1]) + ENTRY_BYTES


def _key(call: Authorized) -> object:
    """The digest covers who asks, the tool and its version, parameters, context, destination, account and mode."""
    request = call.request
    if not call.tool.settings.cache or call.tool.writes or request.is_lookup or isinstance(request.origin, Resumed):
        return None
    return digests.digest(call), request.caller.person, call.allowed.hide, call.reads_fields
