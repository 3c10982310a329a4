"""Picks the headers of a reply that an agent is given."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from urllib.parse import unquote

_MEANINGFUL = re.compile(
    r"(content-)?location|operation-location|content-(range|disposition)|etag|last-modified|retry-after"
    r"|deprecation|sunset|(x-)?rate-?limit(-remaining|-reset)?"
    r"|(x-)?(wp-)?(total(-?(count|pages|items|results|records))?|(next-|prev-|per-?)?page(-?count)?|has-?more)"
    r"|(x-)?(pagination(-[a-z-]+)?|next-(cursor|page-token)|(ms-)?continuation(-?token)?)"
)
# `link` becomes `next`. The others are about the transfer.
_NEVER = re.compile(r"link|content-(type|length|encoding)|transfer-encoding|connection|access-control-.*")
_CREDENTIAL = re.compile(
    r"cookie|auth(?!or$|or[^i])|token|secret|passw|credential|session|signature|[cx]srf|jwt|key$|^sig$"
)
_PAGE_TOKEN = re.compile(r"(page|next|continuation|skip|sync|delta)[_-]?token$")
_URL_LOGIN = re.compile(r"(?<=//)[^/?#@\s]*@")
_URL_PARAMETER = re.compile(r"(?<=[?&#;])([^=&#?;]+)=[^&#]*")
LONGEST = 4000


@lru_cache(maxsize=128)
def is_meaningful(name: str) -> bool:
    return bool(_MEANINGFUL.fullmatch(name))


def may_pass(name: str) -> bool:
    return not (_NEVER.fullmatch(name) or _is_credential(name))


def for_agent(headers: Mapping[str, str], declared: Collection[str]) -> dict[str, str]:
    """Those that carry meaning and those that the document declares, by lower-case name."""
    return {
        name: _without_credentials(value)
        for name, value in headers.items()
        if (name in declared or is_meaningful(name)) and may_pass(name) and len(value) <= LONGEST
    }


def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name)) and not _PAGE_TOKEN.search(name)


def _without_credentials(value: str) -> str:
    """A header may hold a URL with a login or a signature in it."""

    def masked(parameter: re.Match[str]) -> str:
        if _is_credential(unquote(parameter[1]).lower()):
            return f"{parameter[1]}=[secret]"
        return parameter[0]

    return _URL_PARAMETER.sub(masked, _URL_LOGIN.sub("", value))
