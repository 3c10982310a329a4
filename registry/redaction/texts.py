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
# A long number is a word too, as in `USD85000`.
_WORD = re.compile(rf"[{_UNSPACED}]|\d{{5,}}|(?:[^\W\d_{_UNSPACED}]+|\d{{1,4}}(?!\d))+")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])")
_ANY_ESCAPE = re.compile(r"[%\\]|&#|&\w+;")
_DIALLED = re.compile(r"[+(]?\d[\d ().-]{7,30}\d")
_NATIONAL = 9  # The last digits of a telephone number, which are the same with and without a country's code.
_ORDINARY = re.compile(r"[^\W\d]+(['\u2019-][^\W\d]+)*")
_CODE = re.compile(r"[A-Z]+(_[A-Z]+)+")


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def decoded(text: str) -> str:
    """The text without the escapes of URLs, HTML and string literals, which may be nested."""
    for _ in range(3):
        if not _ANY_ESCAPE.search(text):
            break
        text = html.unescape(unquote(_ESCAPE.sub(_unescaped, text)))
    return text


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else "\n"


class Values:
    """The values that were taken out of a reply. Case and punctuation do not count: `555-0100` is `(555) 0100`."""

    def __init__(self) -> None:
        self._distinctive: set[str] = set()
        self._records: dict[str, set[int]] = defaultdict(set)  # Where each value was found.
        self._sorted: list[str] = []
        self._heads: set[str] = set()  # Their first one, two and three characters. Most words begin with none.
        self._national: set[str] = set()

    def add(self, value: Any, record: int) -> None:
        for text in _spellings(value):
            words = _WORD.findall(text.casefold())
            key = "".join(words)[:_COMPARED]
            if len(key) >= 3 or (len(key) == 2 and not key.isascii()):
                self._records[key].add(record)
            if len(key) >= DISTINCTIVE and not (len(words) == 1 and key.isalpha()):
                self._distinctive.add(key)
            if isinstance(value, str) and len(key) >= _NATIONAL and _DIALLED.fullmatch(text):
                self._national.add(key[-_NATIONAL:])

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
        masked = self._mask_words(text, record, short_too)
        if masked is None:
            return None
        # A value in another spelling has no exact place in the text for a mask.
        plain = decoded(masked)
        if plain != masked and self._mask_words(plain, record, short_too) != plain:
            return None
        numbers = _DIALLED.findall(plain) if self._national else ()
        if any(re.sub(r"\D", "", number)[-_NATIONAL:] in self._national for number in numbers):
            return None
        return masked

    def _mask_words(self, text: str, record: int, short_too: bool) -> str | None:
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
        return list({value, decoded(value)})
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return []
    text = str(value)
    return [text, text.rstrip("0")] if "." in text else [text]


def labels(text: str, path: Sequence[str], parents: Collection[str]) -> bool:
    """Whether a text gives a value under this path's name, as XML, CSV, a query string or a sentence would.

    `parents` are the names of the fields around the text.
    """
    text = decoded(text).casefold()
    name, label, column = _patterns(path[-1])
    if not name.search(text) or not all(step in parents or step in text for step in path[:-1]):
        return False
    return bool(label.search(text) or ("\n" in text and column.search(text)))


def name_pattern(field: str) -> str:
    """Finds a field's name in any style: `dateofbirth` is also `date_of_birth` and `date of birth`."""
    return "[ _-]?".join(map(re.escape, re.sub("[ _-]", "", field) or field))


@lru_cache(maxsize=1024)
def _patterns(field: str) -> tuple[re.Pattern[str], ...]:
    name = name_pattern(field)
    sign = r"""[\\"'\]*\s]{0,12}[:=>|\uff1a]|\t|</t[dh]>"""
    sentence = r" (is|was) | [+(]?\d|[\s<,)][^.]{0,40}?(\d[ ,.-]?\d[ ,.-]?\d|\w@\w)"
    assigned = rf"(?<![a-z0-9_]){name}({sign}|{sentence})"
    element = rf"[<:]{name}\s[^<>]{{0,200}}>"
    column = rf"""(^|[,;\t|])[ "']{{0,20}}{name}[ "'\r]{{0,20}}([,;\t|]|$)"""
    return re.compile(name), re.compile(f"{assigned}|{element}"), re.compile(column, re.MULTILINE)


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
