"""Finds personal numbers in free text, and leaves order numbers and date stamps alone.

A number counts when a word beside it names it, or when it has its issuer's prefix, length and check digits. Phone
numbers and SSNs have no check digit, so they count by their shape unless something says that they are a reference.

stdnum is imported where it is used: it loads `ssl` and `pydoc`, and most texts hold nothing to check.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module

from audit.kinds import ACCOUNT, BIRTH_DATE, CARD, NATIONAL_ID, PHONE, Span

_GAP = r"[\s./_·•*,:|+‐-―−－-]{1,3}|%20"
_START, _END = r"(?:(?<![\dA-Za-z])|(?<=%20))", r"(?![\dA-Za-z])"
_GROUP = re.compile(r"(?:%20)?([\dA-Za-z]+)")
# Quick looks that spare most texts the slower patterns.
_HAS_FOUR_DIGITS = re.compile(r"\d(?:\D?\d){3}").search
_MAY_HOLD_A_PHONE = re.compile(r"\d(?:(?:[^\dA-Za-z]{0,3}\d){8}|(?<=[+＋(]\d))").search
_HAS_ELEVEN_DIGITS = re.compile(r"\d(?:[^\dA-Za-z]{0,3}\d){10}").search
_MAY_HOLD_AN_IBAN = re.compile(r"\d(?<=[A-Za-z]{2}\d)\d").search
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")

_ISSUED_CARD = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[1-5]\d\d|22[02-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard, Mir
    r"|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?"  # American Express, Diners Club
    r"|35\d{14}|(?:2131|1800)\d{11}"  # JCB
    r"|(?:6011|64[4-9]\d|6[05]\d\d|508\d)\d{12}|62\d{14,17}|81\d{14}|955\d{16}"  # Discover, RuPay, UnionPay
    r"|(?:50[123]8|5020|5893|6304|6759|676[1-3])\d{8,15}"  # Maestro
).fullmatch
_RESIDENT_ID = re.compile(
    r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])\d{4}(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{4}[\dX]"
).fullmatch


def _is_card(number: str) -> bool:
    if not _ISSUED_CARD(number):
        return False
    from stdnum import ean, luhn

    # German barcodes also have 13 digits and begin with 4.
    return luhn.is_valid(number) and not (len(number) == 13 and ean.is_valid(number))


def _is_resident_id(number: str) -> bool:
    from stdnum.cn import ric

    # Not `ric.is_valid`, which also wants a county that is in its list.
    return bool(_RESIDENT_ID(number)) and ric.calc_check_digit(number) == number[-1]


def _is_valid(module: str, number: str) -> bool:
    return bool(import_module(module).is_valid(number))


@cache
def _iban_length(country: str) -> int:
    from stdnum import numdb

    structure = numdb.get("iban").info(country)[0][1].get("bban", "")
    return 4 + sum(map(int, re.findall(r"\d+", structure)))


def _is_iban(number: str) -> bool:
    from stdnum import iban

    return len(number) == _iban_length(number[:2]) and iban.is_valid(number, check_country=False)


def _shape(pattern: str) -> re.Pattern[str]:
    return re.compile(f"{_START}(?:{pattern.replace('~', f'(?:{_GAP})')}){_END}")


# In a shape, `~` stands for a separator.
_CHECKED: list[tuple[str, re.Pattern[str], Callable[[str], bool]]] = [
    (CARD, _shape(r"(?<!\d\.)\d{12,19}|\d{4}(?:~\d{4,6}){2,3}(?:~\d{1,3})?|\d{6}~\d{10,13}|\d{8}~\d{8}"), _is_card),
    (NATIONAL_ID, _shape(r"\d{3}~?\d{3}~?(?:19|20)\d\d~?[01]\d~?[0-3]\d~?\d{3}~?[\dXx]"), _is_resident_id),
    (NATIONAL_ID, _shape(r"\d{3}~\d{3}~\d{3}~\d\d"), partial(_is_valid, "stdnum.br.cpf")),
    (NATIONAL_ID, _shape(r"(?<!\d\.)\d\d~?\d{3}~?\d{3}~?\d{3}"), partial(_is_valid, "stdnum.de.idnr")),
]
_IBAN = _shape(r"[A-Za-z]{2}\d\d(?:~?[A-Za-z\d]{4}){2,7}(?:~?[A-Za-z\d]{1,4})?")
_EXTENSION = r"(?: ?(?:x|ext\.?) ?\d{1,5})?"
_UNCHECKED = re.compile(
    rf"(?=[\d+(＋]){_START}(?<![A-Z\d]-)(?<!\d\.)(?:"
    r"(?P<national_id>(?!000|666)\d{3}(?P<gap>[ ./_‐-―-])(?!00)\d\d(?P=gap)(?!0000)\d{4})"
    r"|(?P<phone>(?:[+＋]\d(?:[ ()./‐-―-]{0,3}\d){7,14}"
    r"|(?:(?:00)?86[ -]?)?[1１][3-9３-９]\d[ .-]?\d{4}[ .-]?\d{4}"  # A Chinese mobile.
    r"|(?:(?:00)?1[ .-])?[2-9]\d\d[ ./‐-―-]\d{3}[ .‐-―-]\d{4}"  # North America.
    r"|\(\d{2,5}\) ?(?:\d{3,5}[ .-]\d{4})|\(0\d{2,4}\) ?\d{5,8}"
    r"|0\d{1,4}[ /-]\d{3,4}[ -]?\d{3,4}|0\d{3,4}[ /]\d{5}|0\d(?P<dot>[ .])\d\d(?:(?P=dot)\d\d){3})"  # With a trunk 0.
    rf"{_EXTENSION})){_END}(?!-\d)"
)
_AFTER_A_REFERENCE = re.compile(
    r"(?:(?<![a-z])(?:order|invoice|tracking|shipment|ticket|transaction|ref|reference|sku|part|item|serial|batch|po"
    r"|bestellung|auftrag|rechnung|sendung|artikel|(?:bestell|auftrags|rechnungs|sendungs|artikel|serien)n(?:umme)?r)"
    r"(?:[ _]?(?:id|number|no|nr))?s?|订单|交易|单号|单编号|流水号|货号)(?: eq)?[\s./:=#：为是\"']{0,4}$",
    re.IGNORECASE,
).search

_WORDS = re.compile(
    r"(?<![a-z])(?:(?P<card>(?:credit|debit|bank)? ?card|visa|mastercard|amex|maestro|(?:kredit|ec-|giro)?karten?)"
    r"|(?P<account>iban|account|acct|(?:bank)?konto|kto)"
    r"|(?P<national_id>ssn|social security|passport|(?:national|tax|resident) ?id|id card|itin|cpf|nino|aadhaar"
    r"|national insurance|driver'?s licen[cs]e|steuer(?:-?id|-?identifikations)?|idnr|(?:personal)?ausweis|reisepass"
    r"|(?:sozial|renten|kranken)versicherungs|sv(?=-?n))"
    r"|(?P<phone>(?:tele|cell)?phone|tel|telefon(?:isch)?|mobile?|cell|fax|handy|ruf(?=n)|rückruf|whatsapp"
    r"|(?:call|text|reach)(?: (?:me|us|him|her|them))?(?: back)? (?:at|on)|erreichbar)"
    r"|(?P<birth_date>born|dob|date of birth|birth ?da(?:y|te)|geboren|geb\.|geburts(?:datum|tag)))"
    r"(?:-?n(?:umme)?r)?(?![a-zäöü])"
)
_CHINESE_WORDS = re.compile(
    r"(?P<card>卡号|银行卡|信用卡)|(?P<account>[账帐][号户])|(?P<national_id>身份证|证件号|护照|社保号)"
    r"|(?P<phone>电话|手机|传真|座机|致电|联系方式)|(?P<birth_date>出生|生日)"
)
_FILLER = r"(?:[\s:=#.：-]|(?:number|num|no|nr|is|was|on|at|ist|lautet|am|unter)(?![a-z])|号码?|日期|[是为于]){0,10}+"
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_DATE = (
    r"(?:19|20)\d\d(?:[01]\d[0-3]\d|[./年-]\d\d?[./月-]\d\d?日?)|\d\d?[./-]\d\d?[./-]\d\d(?:\d\d)?"
    rf"|\d\d?(?:\.|st|nd|rd|th)? {_MONTH},? \d{{4}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
_NO_DATE = r"(?!(?:(?:19|20)\d\d-\d\d-\d\d|\d\d?[./]\d\d?[./](?:19|20)\d\d)(?!\d))"
_DIGIT = r"(?:[ ./_‐-―-]{0,3}\d)"
_VALUES = {
    CARD: rf"{_NO_DATE}\d{_DIGIT}{{11,18}}",
    ACCOUNT: rf"{_NO_DATE}\d{_DIGIT}{{7,21}}|[a-z]{{2}}\d\d(?:[ .-]?[a-z\d]{{4}})(?:[ .-]?[a-z\d]{{0,3}}\d){{2,7}}",
    NATIONAL_ID: rf"{_NO_DATE}(?:\d{_DIGIT}{{7,17}}(?:x| ?[a-z] ?\d{{3}})?"
    r"|[a-z]{1,2}(?: ?\d){6,9}(?: ?(?-i:[A-D]))?|(?=[a-z]{0,4}\d)[a-z\d]{9,10})",
    PHONE: rf"{_NO_DATE}\+?\(?\d(?:[ ()./‐-―-]{{0,3}}\d){{6,14}}{_EXTENSION}",
    BIRTH_DATE: _DATE,
}
_AFTER_ITS_WORD = {
    kind: re.compile(f"{_FILLER}({value}){_END}", re.IGNORECASE).match for kind, value in _VALUES.items()
}
_BEFORE_ITS_WORD = {
    kind: re.compile(rf"{_START}({value})(?: ?[(（]| is (?:my|his|her) | ist meine? |是我的)$", re.IGNORECASE).search
    for kind, value in _VALUES.items()
}


def spans(text: str, lower: str) -> list[Span]:
    """`lower` is the text in lower case."""
    if len(text) < 8 or not _HAS_FOUR_DIGITS(text):
        return []
    if text.count("-") > 3:  # The groups of a UUID can pass for a number.
        text = _UUID.sub("u" * 36, text)
    found = list(_named(text, _WORDS.finditer(lower)))
    if not text.isascii():
        found += _named(text, _CHINESE_WORDS.finditer(text))
    if _HAS_ELEVEN_DIGITS(text):
        for kind, shape, is_valid in _CHECKED:
            found += _checked(text, kind, shape, is_valid)
    if _MAY_HOLD_AN_IBAN(text):
        found += _checked(text, ACCOUNT, _IBAN, _is_iban)
    if _MAY_HOLD_A_PHONE(text):
        for match in _UNCHECKED.finditer(text):
            if not _AFTER_A_REFERENCE(text, max(0, match.start() - 24), match.start()):
                found.append((*match.span(), NATIONAL_ID if match["national_id"] else PHONE))
    return found


def _named(text: str, words: Iterator[re.Match[str]]) -> Iterator[Span]:
    for word in words:
        kind = str(word.lastgroup)
        after = _AFTER_ITS_WORD[kind](text, word.end())
        if value := after or _BEFORE_ITS_WORD[kind](text, max(0, word.start() - 48), word.start()):
            yield *value.span(1), kind


def _checked(text: str, kind: str, shape: re.Pattern[str], is_valid: Callable[[str], bool]) -> Iterator[Span]:
    position = 0
    while match := shape.search(text, position):
        position = match.start() + 1  # A number may begin at any group of a longer row.
        if end := _valid_until(match, is_valid):
            yield match.start(), end, kind
            position = end


def _valid_until(match: re.Match[str], is_valid: Callable[[str], bool]) -> int | None:
    """Where the longest valid number ends. The last groups of a match may be something else, such as an expiry date."""
    groups = list(_GROUP.finditer(match.string, *match.span()))
    while groups:
        number = "".join(group[1] for group in groups).upper()
        if len(number) < 11:
            break
        if is_valid(number if number.isascii() else unicodedata.normalize("NFKC", number)):
            return groups[-1].end()
        groups.pop()
    return None
