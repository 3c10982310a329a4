"""What a tool's name and path say about it, where its protocol says too little. Pure.

A guess only ever raises a risk, and staff overrule it by classifying the tool. A guessed label is only suggested.
"""

import re

from registry.adapters.base import Risk
from registry.labels import Label

READ_METHODS = ("GET", "HEAD", "QUERY")  # A read by convention alone. QUERY is a GraphQL query.


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READ_VERBS = _set("get list search find query count describe lookup retrieve read fetch show view check is has can")
# After a word that may be a noun, one of these makes it one: `refundStatus` refunds nothing.
_READ_ENDINGS = _set(
    "get list search query count retrieve read info status state history log logs preview summary details stats "
    "reasons options settings policy policies rules requests events jobs date time url eligibility"
)
_CHANGE_VERBS = _set(
    "delete remove destroy purge erase wipe truncate create add insert update modify edit rename save set unset reset "
    "cancel revoke approve reject deny accept decline confirm enable disable activate deactivate suspend unsuspend "
    "ban unban unblock unlock subscribe unsubscribe send resend submit publish unpublish execute exec trigger invoke "
    "start stop restart reboot shutdown kill terminate pause install uninstall assign unassign move merge restore "
    "close reopen clear flush logout signout withdraw rotate regenerate toggle increment decrement impersonate "
    "make mark change pay"
)
# As often nouns: `refundOrder` refunds, but `/orders/7/refund` may only show the refund.
_VERBS_OR_NOUNS = _set("refund transfer charge grant lock block archive run sync import upload place process do")
# Without those that are nouns later in a name, as in `resultSet` and `lastUpdate`.
_ONLY_VERBS = _CHANGE_VERBS - _set("set update start stop close trigger merge move edit make mark change pay")
# Phrases in which a verb is part of a noun. They are taken out before the search.
_NOUNS = re.compile(
    r"\b(add (on|in)s?|(merge|change) requests?|change (logs?|history)|^(start|stop|close) (time|date)s?"
    r"|pay (run|slip|template|item|period|rate)s?|(cancel|close|reject|decline) (reasons?|eligibility))\b"
)

_DANGEROUS = {
    "funds": r"pay|\w*payment|payout|payrun|refund|\w*transfer|withdraw|withdrawal|charge|capture|remit|remittance"
    r"|disburse|disbursement|reimburse|reimbursement|wire|debit|deposit|money|fund",
    "export": r"export|download|dump|backup",
    "permissions": r"permission|role|grant|acl|privilege|member|membership|password|token|credential|secret|api key"
    r"|impersonate|sysadmin|superuser|(set|make|add|to|sys) (admin|owner)|admin (\w+ )*(user|usergroup|access|approve)",
}
# Phrases in which such a word means something else. They are taken out before the search.
_HARMLESS = re.compile(
    r"\b((device|rack|item|contact|ipam) roles?|role connections?|(thread|lobby|lobbies) members?|by token"
    r"|(export|pay) templates?|pay run calendars?|export (\w+ )?(executions?|status)|(screen|packet) captures?"
    r"|check permissions?)\b"
)
_CREDENTIALS = _set("password token credential credentials secret")

_WRITTEN_BY_ANYONE = re.compile(
    r"\b(issue|comment|ticket|message|e?mail|inbox|review|feedback|pull|merge request|discussion|conversation|chat"
    r"|thread|reply|replies|tweet|submission|attachment|lead|fetch url|web ?page|web search|browse|scrape|crawl)s?\b"
)
_SENT_TO_ANYONE = re.compile(
    r"\b(send|e?mail|sms|notify|message|comment|reply|issue|pull|merge request|review|release|gist|tweet|invite"
    r"|invitation|(web)?hook)s?\b"
)
_SHOWS_WHAT_IS_STORED = re.compile(r"\b(share|sharing|forward|publish|public link|make public|collaborator|mirror)s?\b")
_TAKES_AWAY = _set("delete remove revoke cancel unpublish unshare")


def changes_something(name: str, path: str) -> bool:
    """Whether a request that its protocol calls a read, such as `GET /users/{id}/delete`, says that it writes."""
    if _is_command(name):
        return True
    words = _without_nouns(name)
    if _may_act(words) and (words[0] in _VERBS_OR_NOUNS or _ONLY_VERBS.intersection(words)):
        return True
    route, _, query = path.partition("?")
    if any(_is_command(pair.partition("=")[2]) for pair in query.split("&")):
        return True
    steps = _steps(route)
    if steps and steps[-1].lower() in ("status", "preview", "eligibility", "reasons"):  # Of the action before it.
        return False
    return any(map(_is_command, steps))


def looks_like(name: str, path: str, risk: str) -> str:
    """The tag that a tool of this imported risk seems to deserve: `funds`, `export`, `permissions`, or nothing."""
    if risk == Risk.HIGH:
        return ""
    # Each answers for itself: no name, such as `listTransfers`, makes a read of `POST /transfers`.
    writing = []
    if risk != Risk.READ:
        writing = [text for text in (name, path) if not _only_reads(text)]
    for tag, pattern in _DANGEROUS.items():
        for text in (name, path) if tag == "export" else writing:
            if re.search(rf"\b({pattern})s?\b", _HARMLESS.sub("", " ".join(_words(text)))):
                return tag
    return ""


def likely_labels(name: str, path: str, *, writes: bool) -> list[str]:
    """The labels that a tool seems to deserve. It never guesses `public`, which would take a guard away."""
    words = _words(name) + _words(path)
    text, found = " ".join(words), []
    if writes and not _TAKES_AWAY.isdisjoint(words):
        return []
    if _WRITTEN_BY_ANYONE.search(text) and (not writes or _only_reads(name)):
        found.append(Label.UNTRUSTED)
    if writes and not _only_reads(name):
        if _SHOWS_WHAT_IS_STORED.search(text):
            found.append(Label.PUBLISHES)
        elif _SENT_TO_ANYONE.search(text):
            found.append(Label.OUTBOUND)
    return list(map(str, found))


def _words(text: str) -> list[str]:
    """In lower case, and without a path's variables: `{token}` says how a record is found, not what happens to it."""
    spaced = re.sub(r"\{[^{}]*\}|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W_]", " ", text)
    return spaced.lower().split()


def _steps(path: str) -> list[str]:
    return [step for step in re.split(r"[/.:]", path) if _words(step)]


def _without_nouns(text: str) -> list[str]:
    spaced = re.sub(r"^(delete|remove|create|update)(?=[^\Wds]\w\w)", r"\1 ", " ".join(_words(text)))  # `deleteuser`
    return _NOUNS.sub("noun", spaced).split()


def _is_command(text: str) -> bool:
    """`delete`, `user-delete` or `deletePolicy`. A leading verb governs, whatever follows it."""
    words = _without_nouns(text)
    if not words or words[0] in _READ_VERBS:
        return False
    return words[0] in _CHANGE_VERBS or words[-1] in _ONLY_VERBS


def _may_act(words: list[str]) -> bool:
    return bool(words) and words[0] not in _READ_VERBS and words[-1] not in _READ_ENDINGS


def _only_reads(text: str) -> bool:
    """`ListMembers` changes no permission, though SOAP sends it as a write. `getToken` may well issue one."""
    if not _steps(text) or set(_without_nouns(text)) & (_CHANGE_VERBS | _CREDENTIALS | {"and", "or"}):
        return False
    words = _words(_steps(text)[-1])
    # A check is also a way to pay, as in `checkDeposit`.
    return words[0] in _READ_VERBS - {"check"} or words[-1] in ("get", "list", "search", "query", "count")
