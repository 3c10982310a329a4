"""What a tool's name and path say about it, where its protocol says too little. Pure.

Both guesses only ever raise a risk, and staff overrule them by classifying the tool.
"""

import re

from registry.adapters.base import Risk

READ_METHODS = ("GET", "HEAD", "QUERY")  # A read by convention alone. QUERY is a GraphQL query.


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READ_VERBS = _set("get list search find query count describe lookup retrieve read fetch show view check is has can")
# A name that ends in one of these is about an action, as `cancelReasons` is, and does not carry it out.
_READ_ENDINGS = _set(
    "get list search query count retrieve read info status state history log logs preview summary details stats "
    "reasons options settings policy policies rules requests events jobs date time url eligibility"
)
_CHANGE_VERBS = _set(
    "delete remove destroy purge erase wipe truncate create add insert update modify edit rename save set unset reset "
    "cancel revoke approve reject deny accept decline confirm enable disable activate deactivate suspend unsuspend "
    "ban unban unblock unlock subscribe unsubscribe send resend submit publish unpublish execute exec trigger invoke "
    "start stop restart reboot shutdown kill terminate pause install uninstall assign unassign move merge restore "
    "close reopen clear flush logout signout withdraw rotate regenerate toggle increment decrement impersonate"
)
# As often nouns: `refundOrder` refunds, but `/orders/7/refund` may only show the refund.
_VERBS_OR_NOUNS = _set("pay refund transfer charge grant lock block archive run change mark sync import upload")
# Without those that are nouns later in a name, as in `resultSet` and `lastUpdate`.
_ONLY_VERBS = _CHANGE_VERBS - _set("set update start stop close trigger merge move edit")

_DANGEROUS = {
    "funds": r"pay|payment|payout|payrun|refund|transfer|withdraw|withdrawal|charge|capture|remit|remittance|disburse"
    r"|disbursement|reimburse|reimbursement|wire|debit|deposit",
    "export": r"export|download|dump|backup",
    "permissions": r"permission|role|grant|acl|privilege|member|membership|password|token|credential|secret|api key"
    r"|impersonate|sysadmin|superuser|(set|make|add|to|sys) (admin|owner)|admin (\w+ )*(user|usergroup|access|approve)",
}
# Phrases in which such a word means something else. They are taken out before the search.
_HARMLESS = re.compile(
    r"\b((device|rack|item|contact|ipam) roles?|role connections?|(thread|lobby|lobbies) members?|by token"
    r"|(export|pay) templates?|pay run calendars?|export (\w+ )?(executions?|status)|(screen|packet) captures?)\b"
)
_CREDENTIALS = _set("password token credential credentials secret")


def changes_something(name: str, path: str) -> bool:
    """Whether a request that its protocol calls a read, such as `GET /users/{id}/delete`, says that it writes."""
    words = _words(name)
    if _may_act(words) and (words[0] in _VERBS_OR_NOUNS | _CHANGE_VERBS or _ONLY_VERBS.intersection(words)):
        return True
    route, _, query = path.partition("?")
    if any(_is_command(_words(pair.partition("=")[2])) for pair in query.split("&")):
        return True
    steps = [_words(step) for step in re.split(r"[/.:]", route) if _words(step)]
    if not steps or steps[-1][-1] in _READ_ENDINGS:
        return False
    return any(map(_is_command, steps))


def looks_like(name: str, path: str, risk: str) -> str:
    """The tag that a tool of this imported risk seems to deserve: `funds`, `export`, `permissions`, or nothing."""
    if risk == Risk.HIGH:
        return ""
    words = _words(name)
    text = _HARMLESS.sub("", f"{' '.join(words)} | {' '.join(_words(path))}")
    reads = risk == Risk.READ or _only_reads(words)
    for tag, pattern in _DANGEROUS.items():
        if (tag == "export" or not reads) and re.search(rf"\b({pattern})s?\b", text):
            return tag
    return ""


def _words(text: str) -> list[str]:
    """In lower case, and without a path's variables: `{token}` says how a record is found, not what happens to it."""
    spaced = re.sub(r"\{[^{}]*\}|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W_]", " ", text)
    return spaced.lower().split()


def _is_command(words: list[str]) -> bool:
    """`delete`, `deleteUser` or `user-delete`."""
    return _may_act(words) and (words[0] in _CHANGE_VERBS or words[-1] in _ONLY_VERBS)


def _may_act(words: list[str]) -> bool:
    return bool(words) and words[0] not in _READ_VERBS and words[-1] not in _READ_ENDINGS


def _only_reads(words: list[str]) -> bool:
    """`ListMembers` changes no permission, though SOAP sends it as a write. `getToken` may well issue one."""
    if not words or set(words) & (_CHANGE_VERBS | _CREDENTIALS | {"and", "or"}):
        return False
    return words[0] in _READ_VERBS or words[-1] in ("get", "list", "search", "query", "count")
