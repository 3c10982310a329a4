"""What this process believes each session's labels to be. The ledger checks that with every answer, and corrects it."""

from collections.abc import Iterable

from gateway.domain.answers import Mark
from permissions.labels import MarkKind

MAX_MEMORIES = 50_000
NONE: frozenset[str] = frozenset()


class KnownLabels:
    def __init__(self) -> None:
        self._by_memory: dict[str, frozenset[str]] = {}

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
