"""One line on a terminal that says how far a long command is. A pipe or a log gets none of it."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self

REDRAW_SECONDS = 0.5
ERASE_LINE = "\r\x1b[K"


class ProgressLine:
    """Shown from half a second into the block, so a quick command prints nothing, and erased at its end."""

    def __init__(self, doing: str, *, shown: bool = True) -> None:
        self._doing, self._done = doing, ""
        self._shown = shown and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._ended = threading.Event()
        # A thread draws it, so that the time also moves while the command waits for a system or the database.
        self._drawer = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> Self:
        if self._shown:
            self._drawer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._shown:
            self._drawer.join()

    def begin(self, doing: str) -> None:
        self._doing, self._done = doing, ""

    def note(self, done: str) -> None:
        self._done = done

    def events(self, count: int) -> None:
        self.note(f"{count:,} events")

    def measured(self, parts: Iterable[bytes]) -> Iterator[bytes]:
        """The same parts, with their size so far as the progress."""
        size = 0
        for part in parts:
            size += len(part)
            self.note(f"{size / 1e6:,.0f} MB")
            yield part

    def _draw(self) -> None:
        began, drawn = time.monotonic(), False
        while not self._ended.wait(REDRAW_SECONDS):
            parts = [self._done, f"{time.monotonic() - began:.0f} s"]
            line = f"{self._doing}: {', '.join(filter(None, parts))}"
            # A line that wraps could not be erased.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(ERASE_LINE + line[: width - 1], end="", file=sys.stderr, flush=True)
            drawn = True
        if drawn:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)
