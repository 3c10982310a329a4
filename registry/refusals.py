"""Staff's word that an error of a system means that nothing was done, where its protocol cannot say so."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

from pydantic import Field, model_validator

from audit import exactjson
from registry.adapters.base import Strict

LONGEST_TEXT = 300
_CODE_KEYS = ("code", "errcode", "error_code", "errorCode", "state")
_TEXT_KEYS = ("message", "text", "errmsg", "msg", "error")

# What frameworks put on every error, or on every crash. These lists only ever refuse a declaration.
_CATCH_ALL_CODES = re.compile(
    r"(?i)0|-?1|5\d\d|-3260[23]|-32500|-32400|-32000|(\w+:)?(server|receiver)(\.(user|general)exception)?"
    r"|error|exception|fail|failed|failure|false|unknown|unexpected|.*internal.*"
)
_CATCH_ALL_WORDS = (
    "error exception executing execution calling tool mcp internal server service system unexpected unknown unhandled "
    "failed failure fault occurred while processing request something went wrong the has java lang runtime "
    "nullpointerexception traceback class message code text errmsg "
    "系统错误 系统异常 内部错误 未知错误 服务器错误 操作失败"
)
_TOOL_NAME = re.compile(r"(?i)\btool \S+")


@dataclass(frozen=True)
class Reported:
    """One error as a system gave it. Its code may be empty. Where it has no text, its JSON stands in."""

    code: str
    text: str


def reported(body: Any) -> list[Reported]:
    """The errors in the `body` of a fault. There is always at least one."""
    errors = [body]
    if isinstance(body, dict) and isinstance(body.get("errors"), list) and body["errors"]:
        errors = body["errors"]
    return [_reported(error) for error in errors]


def _reported(error: Any) -> Reported:
    if not isinstance(error, dict):
        error = {"message": error}
    code, text = _first(error, _CODE_KEYS), _first(error, _TEXT_KEYS)
    return Reported(code, text or _words(exactjson.dumps(error).decode()))


def _first(error: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next(filter(None, (_words(error.get(key)) for key in keys)), "")


def _words(value: Any) -> str:
    if isinstance(value, str | int):
        return " ".join(str(value).split())
    return ""


class DeclaredRefusal(Strict):
    tool: str = Field(
        default="", max_length=128, description="One tool, without the connector's name. Otherwise all of them."
    )
    code: str = Field(default="", max_length=200, coerce_numbers_to_str=True, description="The error's exact code.")
    text: str = Field(
        default="", max_length=LONGEST_TEXT, description="The error's whole text, in which `*` stands for anything."
    )

    @model_validator(mode="after")
    def _names_one_error(self) -> Self:
        if not f"{self.tool}{self.code}{self.text}".isprintable():
            raise ValueError("a refusal is one line of plain text")
        if "*" in self.tool or "*" in self.code:
            raise ValueError("only `text` can hold `*`")
        has_own_code = self.code.strip() and not _CATCH_ALL_CODES.fullmatch(self.code.strip())
        if not has_own_code and not _has_own_words(self.text):
            raise ValueError(
                "this would also match a crash. Give a `code` or a `text` that the system uses only when it refuses"
            )
        return self

    def covers(self, error: Reported) -> bool:
        if self.code and self.code.strip() != error.code:
            return False
        pattern = _words(self.text).casefold().replace("[", "[[]").replace("?", "[?]")
        return not self.text or fnmatchcase(error.text.casefold(), pattern)


def _has_own_words(text: str) -> bool:
    """Whether it has a word besides those that frameworks wrap every error in, and besides parts of those."""
    words = re.findall(r"[^\W\d_]+", _TOOL_NAME.sub("", text).casefold())
    return any(len(word.encode()) > 3 and len(word) > 1 and word not in _CATCH_ALL_WORDS for word in words)


def cover(declared: Iterable[DeclaredRefusal], body: Any) -> bool:
    """Whether every error in `body` is a declared refusal. One other error beside them may be a crash."""
    refusals = list(declared)
    return all(any(refusal.covers(error) for refusal in refusals) for error in reported(body))
