"""What a secret or a personal value looks like: by its field's name, and inside free text.

Every repetition is bounded or possessive, and starts at the edge of a word, so a scan is linear in the text.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

SECRET, EMAIL, PHONE, CARD, ACCOUNT, NATIONAL_ID, AMOUNT = (
    "secret",
    "email",
    "phone",
    "card",
    "account",
    "national_id",
    "amount",
)

CONTENT = "content"  # A file. It has no look, so only a schema can say so.

Span = tuple[int, int, str]

# Tried in order on a name in snake case.
_NAMES = {
    SECRET: r"pass_?(word|wd|phrase|code)|secret(?!ar)|credential|(api|access|private|signing|encryption|auth)_?key"
    r"|(?<!page_)(?<!next_)(?<!continuation_)token(_(value|string))?$|(access|refresh|auth|api)_tokens|authorization$"
    r"|(^|_)(pwd|pass|pin|otp|totp|cv[vc]2?|cookies?|jwt|bearer)(_code)?$|security_(code|answer)"
    r"|密码|口令|令牌|密钥|验证码",
    EMAIL: r"e_?mails?(_?addr(ess(es)?)?)?(_?\d)?$|(^|_)mail$|邮箱",
    PHONE: r"(phones?|(^|_)(mobile|tel|fax|msisdn|cell))(_?(numbers?|num|no))?(_?\d)?$|电话|手机",
    CARD: r"(card|(^|_)cc)_?(numbers?|num|no)$|(credit|debit|bank)_?card$|(^|_)pan$|卡号",
    ACCOUNT: r"(^|_)iban$|account_?(number|num|no)$|银行账[号户]",
    NATIONAL_ID: r"(^|_)(ssn|nino|cpf|aadhaar|passport|id_?card|(national|resident|citizen|tax)_?id|social_security"
    r"|drivers?_licen[cs]e)(_?(number|num|no))?$|(^|_)(id|identity)_?(number|no)$|身份证|证件号|护照",
    AMOUNT: r"(amounts?|(^|_)(amt|prices?|balance|salary|income|wage|fee|cost|(sub_?)?total))"
    r"(_(in_)?(cents|minor|due|paid|value|usd|eur|gbp|cny))?$|^amount_|金额|余额|价格|工资",
}
_BY_NAME = [(kind, re.compile(pattern)) for kind, pattern in _NAMES.items()]
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")

_CURRENCY = "USD|EUR|GBP|CNY|RMB|JPY|HKD|CAD|AUD|CHF|INR|BRL|SGD"
_SUM = r"\d(?:[,.]?\d){0,24}+"
_LOCAL = r"0-9A-Za-zÀ-ɏЀ-ӿ._+\-"

_TOKENS = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?s:.*?)(?:-----END [A-Z ]{0,50}-----|\Z)"
    r"|(?<![A-Za-z0-9_-])(?:eyJ[\w-]{8,}+\.[\w.-]++|(?:AKIA|ASIA|AIza)[\w-]{16,}+"
    r"|(?:[sr]k|gh[pousr]|github_pat|glpat|xox[a-z]|whsec|hf|npm|reach)[_-](?=[\w-]{0,40}[0-9A-Z])[\w-]{16,}+)"
    r"|(?<=[Bb]earer )(?![a-z]{1,15}\b(?![.~+/=-]\w))[\w.~+/=-]{8,}+"
    r"|(?<=Basic )(?=[A-Za-z][a-z]{0,40}[0-9A-Z+/=])[\w+/=]{8,}+"
    r"|(?<=://)[^\s/:@]{0,200}+:[^\s/]{1,200}(?=@)",
    re.ASCII,
)
_SPOKEN = re.compile(
    r"(?:(?<![a-z])(?:pass(?:word|code|phrase)|pwd|pin|token|secret|api key|otp|cvv)"
    r"(?: (?:is |was |to )?(?=[^\s\d]{0,40}+\d))"
    r"|pass(?:word|code|phrase) (?:is|was|to) (?!(?:in|not |re[qs]|wrong|missing|expired|too |the |be ))"
    r"|(?:密码|口令|令牌|密钥|验证码)[是为]? ?)([!-~]{3,}+)",
    re.IGNORECASE,
)
_EMAILS = re.compile(
    rf"(?:(?<![{_LOCAL}])[{_LOCAL}]++(?:'[{_LOCAL}]++)?|(?<!\w)\w++)(?:[@＠]|%40)"
    r"[\w-]{1,63}+(?:\.[0-9A-Za-zÀ-ɏЀ-ӿ-]{1,63}+){1,8}+"
)
_NUMBERS = re.compile(
    r"(?=[\d$€£¥￥₹+(A-Z]|[a-f][0-9a-f]{7})(?:"  # Passes over most text in one step.
    rf"(?P<amount>[$€£¥￥₹] ?{_SUM})|(?<![\dA-Za-z])(?:"
    r"(?P<uuid>[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})"
    r"|(?P<national_id>\d{6}[ -]?(?:18|19|20)\d\d[01]\d[0-3]\d[ -]?\d{3}[\dXx]"
    r"|\d{3}-\d\d-\d{4}|\d{3}\.\d{3}\.\d{3}-\d\d)"
    r"|(?P<card>\d{4}(?:[ -]\d{4}){3}(?:[ -]\d{3})?|\d{4}[ -]\d{6}[ -]\d{4,5})"
    r"|(?P<phone>\+\d(?:[ ().-]{0,2}\d){7,14}|(?:(?:00)?86[ -]?)?[1１][3-9３-９]\d[ -]?\d{4}[ -]?\d{4}"
    r"|(?:\(\d{2,4}\) ?|\d{3}[ .-])\d{3,5}[ .-]\d{4}|0\d{1,4}[ -]\d{3,4}[ -]?\d{3,4}|0\d(?:[ .]\d\d){4})"
    r"|(?<!\d\.)(?P<digits>\d{13,19})"
    r"|(?P<account>[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?)"
    rf"|(?P<money>(?:{_CURRENCY}) ?{_SUM}|{_SUM} ?(?:{_CURRENCY}|dollars?|euros?|pounds?|yuan))"
    rf")(?![\dA-Za-z])|(?<![\d,.])(?P<sum>{_SUM} ?(?:万?美?元|块|€)))"
)
_SPOKEN_SUM = re.compile(
    rf"(?:amount|balance|price|salary|total|金额|余额|价格|工资)(?: of| is| was|是|为)? ?({_SUM})", re.IGNORECASE
)
_LABEL = re.compile(r"""</[\w:.-]++>|(?<![\w-])([\w-]++)(?:\\?["'])?\)? {0,3}[:=：>]\s{0,3}\(?""")
_LABELLED = re.compile(
    r"""\\?"((?:[^"\\]|\\.)*+)|'([^']*+)|(\+?\d(?:[ ,.()-]{0,2}\d)*+(?![^\s,;&<)}，。])"""
    r"""|(?:(?:Bearer|Basic|Token) )?[^\s&<，。]++)"""
)
_WORTH_A_SCAN = re.compile(r"[\d@＠:=：>密口令验]|pass|-----|[\w-]{16}|earer |asic ", re.IGNORECASE).search
_HAS_DIGIT = re.compile(r"\d").search
_HAS_LABEL = re.compile(r"[:=：>]").search


def kind_of_name(name: str) -> str | None:
    """The kind of value that a field of this name holds, if it is one to hide."""
    return _kind_of_name(name[-64:])


@lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> str | None:
    snake = _WORD_BREAK.sub("_", name).lower().strip("_")
    return next((kind for kind, pattern in _BY_NAME if pattern.search(snake)), None)


def spans(text: str) -> list[Span]:
    """Where the text holds something to hide. Spans may overlap, and come in no order."""
    if len(text) < 2 or not _WORTH_A_SCAN(text):
        return []
    found: list[Span] = []
    if len(text) > 5:
        found += [(*match.span(), SECRET) for match in _TOKENS.finditer(text)]
        found += [(*match.span(1), SECRET) for match in _SPOKEN.finditer(text)]
    if "@" in text or "%40" in text or "＠" in text:
        found += [(*match.span(), EMAIL) for match in _EMAILS.finditer(text)]
    if _HAS_DIGIT(text):
        found += [(*match.span(1), AMOUNT) for match in _SPOKEN_SUM.finditer(text)]
        for match in _NUMBERS.finditer(text):
            kind = match.lastgroup or ""
            if kind == "digits":
                if _is_card(match[0]):
                    found.append((*match.span(), CARD))
            elif kind != "uuid":
                found.append((*match.span(), AMOUNT if kind in ("money", "sum") else kind))
    if _HAS_LABEL(text):
        found += _labelled(text)
    return found


def _labelled(text: str) -> Iterator[Span]:
    """Values behind a telling name, as in a query string, a header, or JSON or XML quoted in an error."""
    position = 0
    while label := _LABEL.search(text, position):
        position = label.end()
        if label[1] and (kind := kind_of_name(label[1])) and (value := _LABELLED.match(text, position)):
            start, position = value.span(value.lastindex or 0)
            if position > start and (kind == SECRET or _HAS_DIGIT(text, start, position)):
                yield start, position, kind


def _is_card(digits: str) -> bool:
    # No card starts with 1, and timestamps in milliseconds do.
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return int(digits[0]) > 1 and (doubled + sum(map(int, digits[::-2]))) % 10 == 0
