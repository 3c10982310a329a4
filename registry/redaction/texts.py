"""Finds hidden fields and their values in free text. Pure, and linear in the text."""

import html
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

MASK = "[hidden]"
TOP = -1  # The record of whatever is outside every list of objects.
DISTINCTIVE = 7  # With this many letters and digits, a value that is not one ordinary word is no coincidence.
_COMPARED = 256  # A longer value is recognised by its beginning.
_STEPS_PER_WORD = 8  # A text that takes more work than this is withheld.

# Scripts that put no spaces between words. Each of their characters counts as a word.
_UNSPACED = "\u0e01-\u0edf\u3040-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_ORDINARY = re.compile(r"[^\W\d]+(['\u2019-][^\W\d]+)*")
_CODE = re.compile(r"[A-Z]+(_[A-Z]+)+")


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


class Values:
    """The values that were taken out of a reply. Case and punctuation do not count: `555-0100` is `(555) 0100`."""

    def __init__(self) -> None:
        self._distinctive: set[str] = set()
        self._records: dict[str, set[int]] = defaultdict(set)  # Where each value was found.
        self._sorted: list[str] = []
        self._heads: set[str] = set()  # Their first one, two and three characters. Most words begin with none.

    def add(self, value: Any, record: int) -> None:
        for text in _spellings(value):
            words = _WORD.findall(text.casefold())
            key = "".join(words)[:_COMPARED]
            if len(key) >= 3 or (len(key) == 2 and not key.isascii()):
                self._records[key].add(record)
            if len(key) >= DISTINCTIVE and not (len(words) == 1 and key.isalpha()):
                self._distinctive.add(key)

    def is_distinctive(self, value: Any) -> bool:
        """Whether this is one of the values, and one that it could not equal by chance."""
        if not self._distinctive or (isinstance(value, str) and len(value) < DISTINCTIVE):
            return False
        return any("".join(_WORD.findall(text.casefold())) in self._distinctive for text in _spellings(value))

    def mask(self, text: str, record: int, *, short_too: bool) -> str | None:
        """The text with `MASK` for each value, or None where it must be withheld.

        A value that is not distinctive counts only `short_too`, and not in another record than its own.
        """
        if not (self._records if short_too else self._distinctive):
            return text
        if len(self._sorted) != len(self._records):
            self._sorted = sorted(self._records)
            self._heads = {key[:length] for key in self._sorted for length in (1, 2, 3)}
        if self._heads.isdisjoint([word.casefold()[:3] for word in _WORD.findall(text)]):
            return text
        found = list(_WORD.finditer(text))
        words = [each[0].casefold() for each in found]
        steps = _STEPS_PER_WORD * len(words) + _COMPARED
        pieces, copied = [], 0
        for first, word in enumerate(words):
            if word[:3] not in self._heads:
                continue
            joined, end = "", 0
            for last in range(first, len(words)):
                joined = (joined + words[last])[:_COMPARED]
                if not self._begins_one(joined):
                    break
                steps -= 1
                if steps < 0 or len(joined) == _COMPARED:
                    return None
                if joined in self._distinctive or (short_too and self._is_in(joined, record)):
                    end = found[last].end()
            if end > copied:
                if found[first].start() >= copied:
                    pieces += [text[copied : found[first].start()], MASK]
                copied = end
        return "".join(pieces) + text[copied:]

    def _begins_one(self, start: str) -> bool:
        at = bisect_left(self._sorted, start)
        return at < len(self._sorted) and self._sorted[at].startswith(start)

    def _is_in(self, key: str, record: int) -> bool:
        records = self._records.get(key, ())
        return bool(records) and (record == TOP or record in records or TOP in records)


def _spellings(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return []
    text = str(value)
    return [text, text.rstrip("0")] if "." in text else [text]


def labels(text: str, path: Sequence[str], parents: Collection[str]) -> bool:
    """Whether a text gives a value under this path's name, as XML, CSV, a query string or a log line would.

    `parents` are the names of the fields around the text.
    """
    if "\\u" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    text = html.unescape(unquote(text)).casefold()
    if path[-1] not in text or not all(step in parents or step in text for step in path[:-1]):
        return False
    label, column = _patterns(path[-1])
    return bool(label.search(text) or ("\n" in text and column.search(text)))


@lru_cache(maxsize=1024)
def _patterns(field: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    name = re.escape(field)
    assigned = rf"""(?<![a-z0-9_]){name}([\\"'\]*\s]{{0,12}}[:=>\uff1a]|( is| number)? [+(]?\d)"""
    element = rf"[<:]{name}\s[^<>]{{0,200}}>"
    column = rf"""(^|[,;\t|])[ "']{{0,20}}{name}[ "'\r]{{0,20}}([,;\t|]|$)"""
    return re.compile(f"{assigned}|{element}"), re.compile(column, re.MULTILINE)


def is_plain(text: str, known: Collection[str], fields: Collection[str]) -> bool:
    """Whether a sentence names none of these fields, and has no number, name or quotation but of `known` words."""
    spaced = f" {' '.join(_WORD.findall(text.casefold()))} "
    if any(f" {' '.join(_WORD.findall(field))} " in spaced for field in fields):
        return False
    opens = True
    for piece in text.replace(MASK, " ").split():
        word = piece.strip(".,;:!?()")
        ordinary = _ORDINARY.fullmatch(word) and (word.islower() or (opens and word.istitle()))
        if not (ordinary or _CODE.fullmatch(word) or all(each in known for each in words_of(word))):
            return False
        opens = piece.endswith((".", "!", "?"))
    return True
