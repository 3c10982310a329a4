"""Finds the ids in a call's parameters, and what each is the id of. Nothing here imports Django.

Digests of these names are stored for good. So a change to `noun` would hide every earlier call from a search.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple
from urllib.parse import unquote

from msgspec import Struct, field

from audit import exactjson
from audit.kinds import AMOUNT, EMAIL, PHONE, SECRET
from audit.names import OPERATORS, full_name, kind_of_name

MAX_IDS = 2_000  # Pairs of a noun and an id, for one call.
MAX_VALUES = 20_000  # Values looked at, for one call.
MAX_NAMES = 500  # Different field names, for one call.
MAX_LENGTH = 256  # Of an id.
MAX_NAME = 100  # Characters read of a name.
MAX_TEXT = 100_000  # Characters of JSON, filters and other text inside strings, for one call.
MAX_DEPTH = 64

ANY = ""  # The noun of a field that is called just `id`, so that `id:7` finds it.

Nouns = tuple[str, ...]

_WORDS = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_ID_WORDS = re.compile(
    r"(?:(?:uuid|guid|identifier|id|number|num|no|nr|key|code|reference|ref|pk|sn)s?|编号|编码|号)+$"
)
_PATH_PARTS = re.compile(r"\{([^}]*)\}|([^\W\d][\w-]*)")
_DIGIT = re.compile(r"\d")
_SPACE = re.compile(r"\s")
_BETWEEN_IDS = re.compile(r"[\s,;|#]+")
_WORD = r"(?:[A-Za-zÀ-ɏ\d_@-]|(?<=\d)[.:](?=\d))++|[^\W\dA-Za-z]++"
# A word, a dotted name or a file in base64 holds no name with a value.
_ONE_WORD = re.compile(rf"{_WORD}|[A-Za-z\d_.@-]++|[A-Za-z\d+/\r\n]{{257,}}+=*\s*").fullmatch
_MAY_NAME_AN_ID = re.compile(r"""[\d=:>'"(]""").search
_TOKENS = re.compile(
    r"""(?<!\w)(?P<quote>['"])(?P<quoted>[^'"]{1,256}+)(?P=quote)(?! ?[:=])"""
    r"|(?P<compared>(?:[=:]|(?<!\w)eq[ .]|>(?=[\w-]++</)) ?)?"
    rf"(?P<word>{_WORD})"
)
_ID_NAME = re.compile(r"(?:_(?i:id|no|number|key)|[a-z](?:I[dD]|No|Number|Key))s?$").search
_TABLES = re.compile(r"""\b(?:from|update|join|into)\s++([\w."`]++)""", re.IGNORECASE)
# These hold a record's fields, or compare one, and say nothing of what the record is.
_WRAPPERS = re.compile(
    r"body|data|param(eter)?s|input|arg(ument)?s|variables|payload|request|query|fields|attributes|properties"
    r"|records?|rows?|values|set|where|filters?|and|or|not|pkcolumns|list|array|info|dto|details?|header"
)
_OPERATORS = re.compile(f"{OPERATORS}|value|connect")
# These may follow a name without changing what it names, as in `orderIdList`, `order__in` and `Order__c`.
_ENDINGS = re.compile(rf"{_WRAPPERS.pattern}|{_OPERATORS.pattern}|str(ing)?|p?c|\d+")
_NOT_NOUNS = re.compile(
    r"get|list|read|find|fetch|search|select|show|create|add|insert|post|put|patch|set|update|replace|write|save"
    r"|delete|remove|cancel|api|rest|by|for|of|to|v|\d+"
)


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORDS.findall(unicodedata.normalize("NFKC", name[:MAX_NAME]))]


def noun(name: str) -> str:
    """The same for `order`, `Orders`, `order_id` and `orderNo`. It is a stem, and need not be a word."""
    stem = _ID_WORDS.sub("", "".join(_words(name)))
    stem = stem.rstrip("se") or stem
    return re.sub("y$", "i", stem)


def _nouns(name: str) -> Nouns:
    """A `parent_order_id` is the id of a parent order, and of an order."""
    last = next(filter(None, map(noun, reversed(_words(name)))), "")
    return tuple(stem for stem in dict.fromkeys([noun(name), last]) if stem)


def _telling(name: str) -> Nouns:
    """What a tool's name or a part of its path may be about: `updateOrderStatus` takes the id of an order."""
    words = [word for word in _words(name) if not _NOT_NOUNS.fullmatch(word)]
    return tuple(stem for stem in dict.fromkeys(map(noun, ["_".join(words), *words])) if stem)


class _Field(NamedTuple):
    nouns: Nouns
    kind: str | None
    is_id: bool
    is_wrapper: bool
    is_operator: bool


@lru_cache(maxsize=8192)
def _field(name: str) -> _Field:
    words = _words(name)
    plain = "".join(words)
    is_wrapper, is_operator = _WRAPPERS.fullmatch(plain), _OPERATORS.fullmatch(plain)
    while len(words) > 1 and _ENDINGS.fullmatch(words[-1]):
        words.pop()
    nouns = _nouns("_".join(words))
    if nouns:
        nouns += _nouns(name)[:1]  # So that a search by the field's own name finds it.
    for end, word in enumerate(words):
        if _ID_WORDS.fullmatch(word):  # Whatever follows `order_id`, the value may be the id of an order.
            nouns += _nouns("_".join(words[:end]))
    is_id = _ID_WORDS.search("".join(words))
    return _Field(tuple(dict.fromkeys(nouns)), kind_of_name(name), bool(is_id), bool(is_wrapper), bool(is_operator))


def _pairs(text: str) -> tuple[list[tuple[str, str]], set[str]]:
    """The values in a text, each with the name before it, and the names such as `order_id` that no value follows."""
    pairs: list[tuple[str, str]] = []
    before, name, id_names = "", "", set()
    for token in _TOKENS.finditer(text):
        word = token["quoted"] or token["word"]
        lower = word.lower()
        if token["quoted"] or _DIGIT.search(word):
            pairs.append((name, word))
            if _ID_WORDS.fullmatch(name.lower()):  # As in `order.id = 7` and "order no. 7".
                pairs.append((f"{before}_{name}", word))
        elif lower not in ("or", "and") and not _OPERATORS.fullmatch(lower):
            if token["compared"]:
                pairs.append((name, word))
            before, name = name, word
            if _ID_NAME(word):
                id_names.add(word)
    return pairs, id_names - {name for name, _ in pairs}


class Found(Struct):
    ids: set[tuple[str, str]] = set()  # Each a noun and an id.
    complete: bool = True


class Finder:
    """What one tool version's name and path say about its ids. Build it once and reuse it.

    `arguments` names the parameter that fills each variable of the path, where the two names differ.
    """

    def __init__(self, name: str = "", path: str = "", arguments: Mapping[str, str] | None = None) -> None:
        self._in_path: dict[str, Nouns] = {}
        before: Nouns = ()
        trailing: Nouns = ()
        for variable, literal in _PATH_PARTS.findall(path):
            if variable:
                self._in_path[(arguments or {}).get(variable, variable)] = (*before, *(_nouns(variable) or [ANY]))
                trailing = ()
            elif nouns := _telling(literal):
                before, trailing = nouns, trailing + nouns
        # What any other field called `id` belongs to.
        if self._in_path:
            self._record = trailing or before
        else:
            self._record = tuple(dict.fromkeys(trailing + _telling(name)))

    def find(self, params: Any, secrets: Collection[str] = ()) -> Found:
        """Nothing that holds one of the `secrets` is returned, or the search box would confirm a guessed password."""
        walk = _Walk(secrets)
        if isinstance(params, dict):
            for argument, nouns in self._in_path.items():
                if _field(argument).kind != SECRET:
                    walk.visit(params.get(argument), nouns, True, 1)
            params = {name: value for name, value in params.items() if name not in self._in_path or _field(name).nouns}
            walk.visit(params, self._record, False, 0)
        return walk.found


class _Walk(Struct):
    secrets: Collection[str]
    found: Found = field(default_factory=Found)
    values: int = 0
    characters: int = 0
    names: set[str] = set()

    def visit(self, value: Any, nouns: Nouns, is_id: bool, depth: int, record: Nouns = ()) -> None:
        """`nouns` say what the value is, or belongs to. `is_id` is set where a name says that it is an id.

        `record` says what a plain `id` inside a string belongs to, as in `{"filter": "id eq 7"}`.
        """
        if isinstance(value, str) and value.startswith(("{", "[")):
            value = self._parsed(value)
        if isinstance(value, dict):
            for name, item in value.items():
                if not self._has_room(depth):
                    return
                for each in {str(name), full_name(str(name), value)}:
                    self._visit_field(each, item, nouns, is_id, depth + 1)
        elif isinstance(value, list | tuple):
            match value:
                case [*_, str(name), str(operator), item] if operator == "=" or _OPERATORS.fullmatch(operator):
                    self._visit_field(name, item, nouns, is_id, depth + 1)
            for item in value:
                if not self._has_room(depth):
                    return
                self.visit(item, nouns, is_id, depth + 1)
        elif isinstance(value, str):
            self._visit_text(value.strip(), nouns, is_id)
            if not _ONE_WORD(value) and _MAY_NAME_AN_ID(value) and self._may_read(value):
                self._visit_expression(unquote(value), nouns, record or nouns, depth)
        elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            text = exactjson.canonical(Decimal(str(value))).decode()
            if is_id or "." not in text:
                self._add(nouns, text, is_id, spelt=str(value))

    def _visit_field(self, name: str, value: Any, nouns: Nouns, is_id: bool, depth: int) -> None:
        if name.isdecimal():  # Records by their ids, as in `{"orders": {"7": {}}}`.
            self._add(nouns, name, False)
            self.visit(value if isinstance(value, dict | list) else None, nouns, is_id, depth)
            return
        named = self._named(name)
        if named is None or named.kind == SECRET:
            return
        holds_more = isinstance(value, dict | list) or (isinstance(value, str) and value.startswith(("{", "[")))
        if named.is_id:
            self.visit(value, named.nouns or (*nouns, ANY), True, depth)
        elif (named.is_wrapper and holds_more) or (named.is_operator and depth > 1):
            self.visit(value, nouns + named.nouns if named.is_wrapper and depth > 1 else nouns, is_id, depth)
        elif holds_more or named.kind not in (AMOUNT, EMAIL, PHONE):  # These are found by `--value` instead.
            self.visit(value, named.nouns, False, depth, nouns)

    def _visit_text(self, text: str, nouns: Nouns, is_id: bool) -> None:
        parts = _BETWEEN_IDS.split(text, MAX_VALUES) if is_id else []
        if len(parts) > 1:
            for part in parts:
                if not self._has_room(0):
                    return
                self._add(nouns, part, is_id, spelt=text[:MAX_LENGTH])
            if len(text) > MAX_LENGTH:
                return
        if is_id or not _SPACE.search(text):
            self._add(nouns, text, is_id)

    def _visit_expression(self, text: str, nouns: Nouns, record: Nouns, depth: int) -> None:
        """Reads a filter, SQL, XML, a link or a sentence alike: a value belongs to the name before it."""
        self.values += len(self.secrets) // 10
        # Not even a part of a secret gets a digest.
        secret = " ".join(each for each in self.secrets if len(each) > 3 and each in text)
        tables = tuple(each for table in _TABLES.findall(text)[:20] for each in _nouns(table))
        pairs, without_value = _pairs(text)
        for name, value in pairs:
            named = self._named(name)
            if named is None or not self._has_room(depth):
                return
            if value in secret:
                if named.is_id and named.kind != SECRET:
                    self.found.complete = False
            elif not name:
                self.visit(value, nouns, False, depth + 1)
            else:
                self._visit_field(name, value, record + tables, False, depth + 1)
        # An id whose value is elsewhere, as in `INSERT` or the head of a table, may be any of the values.
        values = [value for _, value in pairs if value not in secret]
        for name in without_value:
            if (named := self._named(name)) and named.is_id and named.kind != SECRET:
                self.visit(values, named.nouns, False, depth + 1)

    def _named(self, name: str) -> _Field | None:
        self.names.add(name)
        if len(self.names) > MAX_NAMES:
            self.found.complete = False
            return None
        return _field(name[:MAX_NAME])

    def _parsed(self, text: str) -> Any:
        """Models often send an object as a string of JSON."""
        if not self._may_read(text):
            return None
        with suppress(ValueError):
            return exactjson.parse(text.encode(), max_depth=MAX_DEPTH)
        return text

    def _may_read(self, text: str) -> bool:
        self.characters += len(text)
        if self.characters > MAX_TEXT:
            self.found.complete = False
        return self.characters <= MAX_TEXT

    def _has_room(self, depth: int) -> bool:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH or len(self.found.ids) >= MAX_IDS:
            self.found.complete = False
            return False
        return True

    def _add(self, nouns: Nouns, text: str, is_id: bool, spelt: str = "") -> None:
        if len(text) > MAX_LENGTH or (self.secrets and self._is_secret(spelt or text)):
            # Flag the skipped id, or an agent could hide one from searches by also sending it as a token.
            if is_id:
                self.found.complete = False
        elif text:
            self.found.ids.update(zip(nouns, repeat(text)))

    def _is_secret(self, text: str) -> bool:
        self.values += len(self.secrets) // 10  # So that many secrets cannot multiply the work.
        # A secret of up to three characters may occur inside a longer id by chance.
        return any(secret.strip() == text or (len(secret) > 3 and secret in text) for secret in self.secrets)


ANY_TOOL = Finder()
