"""What a secret or a personal value looks like inside free text.

Every repetition is bounded or possessive, and starts at the edge of a word, so a scan is linear in the text.
"""

import re
from collections.abc import Iterator

from audit import numbers
from audit.kinds import ADDRESS, AMOUNT, EMAIL, NAME, SECRET, Span
from audit.names import kind_of_name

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
_MONEY = re.compile(
    r"(?=[\d$€£¥￥₹A-Z])(?:"  # Passes over most text in one step.
    rf"[$€£¥￥₹] ?{_SUM}|(?<![\dA-Za-z])"
    rf"(?:(?:{_CURRENCY}) ?{_SUM}|{_SUM} ?(?:{_CURRENCY}|dollars?|[Ee]uros?|pounds?|yuan))(?![\dA-Za-z])"
    rf"|(?<![\d,.]){_SUM} ?(?:万?美?元|块|€))"
)
_SPOKEN_SUM = re.compile(rf"(?:amount|balance|price|salary|total|金额|余额|价格|工资)(?: of| is| was|是|为)? ?({_SUM})")
# Quick looks that spare most texts the slower patterns.
_MAY_HOLD_A_TOKEN = re.compile(r"-----|eyJ|AKIA|ASIA|AIza|earer |Basic |://|_[\w-]{16}|-(?<=[a-z]-)[\w-]{16}").search
_NAMES_A_CURRENCY = re.compile(rf"\$|€|£|¥|￥|₹|元|块|{_CURRENCY}|dollar|euro|Euro|pound|yuan").search
_SPEAKS_OF_A_SECRET = re.compile("pass|pwd|pin|token|secret|api key|otp|cvv|密|口令|令牌|验证码").search
# Whatever holds a secret, by its look or by its field's name (`names.py`), matches this. So does its JSON.
SIGN_OF_A_SECRET = (
    r"-----BEGIN|eyJ|AKIA|ASIA|AIza|Basic |://[^\s/:@]*:[^\s/]+@"
    r"|(?:[sr]k|gh[pousr]|github_pat|glpat|xox[a-z]|whsec|hf|npm|reach)[_-][0-9A-Za-z_-]{16}"
    r"|(?i:pass|pwd|kennwort|secret|credential|token|authorization|cookie|jwt|bearer|geheimzahl"
    r"|(?:api|access|private|signing|encryption|auth)[^a-z]*key|security[^a-z]*(?:code|answer)"
    r"|(?:pin|otp|cv[vc])(?:[^a-z_]|_*c))|密码|口令|令牌|密钥|验证码"
)
_LABEL = re.compile(
    r"""</[\w:.-]++>|(?<![\w-])([\w-]++)(?:\\?["'])?\)? {0,3}(?:[:=：>]|(?<= )(?i:eq|ne|like)(?= '))\s{0,3}\(?"""
)
_LABELLED = re.compile(
    r"""\\?"((?:[^"\\]|\\.)*+)|'([^']*+)|(\+?\d(?:[ ,.()-]{0,2}\d)*+(?![^\s,;&<)}，。])"""
    r"""|(?:(?:Bearer|Basic|Token) )?[^\s&<，。]++)"""
)
_LABELLED_WORDS = {
    NAME: re.compile(
        r"""\\?["']((?![a-z]++ [a-z]++ )[^"'\\]{1,80}+(?:'\w{1,40}+)?)"""
        r"""|(?<==)[^\s&<,;"']{1,80}+|(?<=>)[^<\n]{1,80}+(?=</)"""
        r"|[A-ZÀ-Þ][\w.'’-]{0,40}+(?: (?:von |van |de )?[A-ZÀ-Þ][\w.'’-]{0,40}+){0,4}+|[一-鿿·]{2,4}"
    ),
    ADDRESS: re.compile(
        r"""\\?"((?:[^"\\]|\\.)*+)|'([^']*+)|(?:(?!\. [A-Z]|\s[\w-]{1,30}+[:=])[^\n;&<，。；]){1,160}+"""
    ),
}
_WORTH_A_SCAN = re.compile(r"[\d@＠:=：>'密口令验]|pass|-----|[\w-]{16}|earer |asic ", re.IGNORECASE).search
_HAS_DIGIT = re.compile(r"\d").search
_HAS_LABEL = re.compile(r"[:=：>']").search


def spans(text: str) -> list[Span]:
    """Where the text holds something to hide. Spans may overlap, and come in no order."""
    if len(text) < 2 or not _WORTH_A_SCAN(text):
        return []
    # Patterns run several times faster on lower case than when they ignore case. Only İ would change the length.
    lower = text.replace("İ", "I").lower()
    found = _unlabelled_secrets(text, lower)
    if "@" in text or "%40" in text or "＠" in text:
        found += [(*match.span(), EMAIL) for match in _EMAILS.finditer(text)]
    if _HAS_DIGIT(text):
        found += [(*match.span(1), AMOUNT) for match in _SPOKEN_SUM.finditer(lower)]
        if _NAMES_A_CURRENCY(text):
            found += [(*match.span(), AMOUNT) for match in _MONEY.finditer(text)]
        found += numbers.spans(text, lower)
    if _HAS_LABEL(text):
        found += _labelled(text)
    return found


def secrets(text: str) -> list[Span]:
    """The secrets among `spans`, without the cost of looking for anything else."""
    found = _unlabelled_secrets(text, text.lower())
    if _HAS_LABEL(text):
        found += [span for span in _labelled(text) if span[2] == SECRET]
    return found


def _unlabelled_secrets(text: str, lower: str) -> list[Span]:
    found: list[Span] = []
    if _MAY_HOLD_A_TOKEN(text):
        found += [(*match.span(), SECRET) for match in _TOKENS.finditer(text)]
    if len(text) > 5 and _SPEAKS_OF_A_SECRET(lower):
        found += [(*match.span(1), SECRET) for match in _SPOKEN.finditer(text)]
    return found


def _labelled(text: str) -> Iterator[Span]:
    """Values behind a telling name, as in a query string, a header, or JSON or XML quoted in an error."""
    position = 0
    while label := _LABEL.search(text, position):
        position = label.end()
        kind = label[1] and kind_of_name(label[1])
        if not kind:
            continue
        if value := _LABELLED_WORDS.get(kind, _LABELLED).match(text, position):
            start, position = value.span(value.lastindex or 0)
            # Without a digit, it is more likely a complaint about the field: "amount: must be positive".
            if position > start and (kind in (SECRET, NAME) or _HAS_DIGIT(text, start, position)):
                yield start, position, kind
