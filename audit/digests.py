"""Keyed digests by which an auditor finds a value that the log does not hold. Spelling does not matter."""

import re
import unicodedata

from audit import crypto, ids
from audit.kinds import ACCOUNT, AMOUNT, CARD, NATIONAL_ID, PHONE

_PUNCTUATION = re.compile(r"[\s().+-]")
_SEPARATORS = re.compile(r"[\W_]")
_NOT_DIGITS = re.compile(r"\D")
_NUMBER = re.compile(r"\d[\d,]*+(?:\.\d++)?")


def of_value(text: str, kind: str = "") -> int:
    text = unicodedata.normalize("NFKC", text).casefold().strip()
    if kind == PHONE and (digits := _NOT_DIGITS.sub("", text)):
        return _short("audit.phone", digits[-9:])  # The same with or without a country code or a leading 0.
    if kind == AMOUNT and (number := _NUMBER.search(text)):
        plain = number[0].replace(",", "")
        return _short("audit.amount", plain.rstrip("0").rstrip(".") if "." in plain else plain)
    return _short(
        "audit.value", text.replace("%40", "@") if "@" in text or "%40" in text else _PUNCTUATION.sub("", text)
    )


def of_masked(text: str, kind: str) -> set[int]:
    """A number is also found without its separators, whichever it was written with."""
    if kind in (CARD, ACCOUNT, NATIONAL_ID) and not text.isalnum():
        return {of_value(text, kind), of_value(_SEPARATORS.sub("", text), kind)}
    return {of_value(text, kind)}


def of_subject(name: str, identifier: str) -> int:
    return _short("audit.subject", f"{name}:{identifier}".casefold())


def of_subject_search(name: str, identifier: str) -> list[int]:
    """The digests of an id that a tool's `subjects` name so, and of one that was found with no setting."""
    return list(dict.fromkeys(of_subject(each, identifier) for each in (name, ids.noun(name))))


def of_search(text: str) -> list[int]:
    """The digests that a value may have been stored under, whatever kind it was taken for."""
    numeric = re.fullmatch(r"[\d\s().,+$€£¥￥₹元-]+", text)
    return [of_value(text, kind) for kind in (("", PHONE, AMOUNT) if numeric else ("",))]


def _short(purpose: str, text: str) -> int:
    # 52 bits, which every JSON reader keeps exact.
    return int(crypto.digest(purpose, text.encode())[:13], 16)
