"""What this process believes each session's labels to be. The ledger checks that with every answer, and corrects it."""

from collections.abc import Iterable

from gateway.domain.answers import Mark
from permissions.labels import MarkKind

MAX_MEMORIES = 50_000
MAX_CREDENTIALS = 200_000
NONE: frozenset[str] = frozenset()


class KnownLabels:
    def __init__(self) -> None:
        self._by_memory: dict[str, frozenset[str]] = {}
        self._credentials: dict[str, tuple[str, frozenset[str]]] = {}  # By memory: a revision, and its digests.
        self._digests_kept = 0

    def credentials(self, memory: str, revision: str) -> frozenset[str] | None:
        """None unless they were read at this revision."""
        kept_at, digests = self._credentials.get(memory, ("", NONE))
        return digests if kept_at == revision else None

    def keep_credentials(self, memory: str, revision: str, digests: frozenset[str]) -> None:
        if self._digests_kept >= MAX_CREDENTIALS:
            self._credentials, self._digests_kept = {}, 0
        self._credentials[memory] = revision, digests
        self._digests_kept += len(digests) + 1

    def of(self, memory: str) -> frozenset[str]:
        return self._by_memory.get(memory, NONE)

    def correct(self, memory: str, labels: frozenset[str]) -> None:
        if len(self._by_memory) >= MAX_MEMORIES:
            self._by_memory.clear()
        self._by_memory[memory] = labels

    def add(self, memory: str, committed: Iterable[Mark]) -> None:
        known = self.of(memory)
        if new := [mark.name for mark in committed if mark.name not in known and mark.kind == MarkKind.LABEL]:
            self.correct(memory, known.union(new))
