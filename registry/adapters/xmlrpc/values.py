"""JSON values to XML-RPC and back. The standard library's codec rounds decimals and refuses 64-bit integers."""

import base64
import re
from datetime import datetime
from decimal import Decimal
from typing import Any
from xml.etree.ElementTree import Element, ParseError
from xml.sax.saxutils import escape

from defusedxml.ElementTree import fromstring  # type: ignore[import-untyped]

from audit import exactjson
from registry.adapters.base import JSON, Ambiguous, Business, Crashed, Problem
from registry.adapters.http import charsets
from registry.adapters.http.replies import Unusable

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_INTEGERS = ("int", "i1", "i2", "i4", "i8", "biginteger")
# XML-RPC defines no fault codes. These are from the specification for fault code interoperability.
_CRASH_CODES = (-32603, -32400, -32300)  # An internal, a system and a transport error.
_BAD_REQUEST_CODES = (-32700, -32701, -32702, -32600, -32601, -32602)  # The method was never called.


class Unsendable(Exception):
    def __init__(self, place: str, problem: str, expected: str) -> None:
        self.problem = Problem(place[:300], problem, expected)


def call(method: str, values: list[str]) -> bytes:
    params = "".join(f"<param>{value}</param>" for value in values)
    body = f"<methodCall><methodName>{method}</methodName><params>{params}</params></methodCall>"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}'.encode()


def encode(value: Any, declared: JSON, place: str) -> str:
    """A value that fits its schema, as its declared type or else as its JSON type. Raises `Unsendable`."""
    return f"<value>{_typed(value, declared, place)}</value>"


def _typed(value: Any, declared: JSON, place: str) -> str:
    match value, declared.get("type"):
        case None, _:
            return "<nil/>"
        case bool(), _:
            return f"<boolean>{value:d}</boolean>"
        case (int() | Decimal(), "double") | (Decimal(), None | "any"):
            return f"<double>{Decimal(value):f}</double>"
        case int() | Decimal(), _:
            if not -(2**63) <= value < 2**63:
                raise Unsendable(place, "is too large for XML-RPC", "an integer of at most 64 bits")
            tag = "int" if -(2**31) <= value < 2**31 else "i8"
            return f"<{tag}>{int(value)}</{tag}>"
        case str(), "datetime":
            try:
                return (
                    f"<dateTime.iso8601>{datetime.fromisoformat(value).isoformat().replace('-', '')}</dateTime.iso8601>"
                )
            except ValueError:
                raise Unsendable(place, "is not a real date and time", "such as 2027-01-31T09:30:00") from None
        case str(), "base64":
            try:
                base64.b64decode(value, validate=True)
            except ValueError:
                raise Unsendable(place, "is not base64", "base64 with its padding") from None
            return f"<base64>{value}</base64>"
        case str(), _:
            return f"<string>{_text(value, place)}</string>"
        case list(), _:
            items = (encode(item, declared.get("items", {}), f"{place}.{at}") for at, item in enumerate(value))
            return f"<array><data>{''.join(items)}</data></array>"
    fields = declared.get("fields", {})
    members = (
        f"<member><name>{_text(name, place)}</name>{encode(item, fields.get(name, {}), f'{place}.{name}')}</member>"
        for name, item in value.items()
    )
    return f"<struct>{''.join(members)}</struct>"


def _text(text: str, place: str) -> str:
    if _NOT_XML.search(text):
        raise Unsendable(place, "holds a control character, which XML cannot carry", "plain text")
    return escape(text, {"\r": "&#13;"})  # A parser reads a bare one as a line feed.


def _decoded(body: bytes, charset: str | None) -> str:
    """The parser knows no encoding of several bytes, such as GBK."""
    try:
        return charsets.decode(body, charsets.declared_in(body) or charset or "")
    except UnicodeError:
        raise Unusable("is not in the encoding that it names, or else UTF-8") from None


class Reader:
    """Reads one reply, with `[secret]` in place of each secret that it echoes."""

    def __init__(self, nesting: int, secrets: list[str]) -> None:
        self._nesting, self._secrets = nesting, sorted(secrets, key=len, reverse=True)

    def result(self, body: bytes, charset: str | None) -> Any:
        """Raises `Business` for a fault, and `Unusable` for what is not XML-RPC. No DTD is read, so no entity is."""
        document = _decoded(body.lstrip(), charset)
        try:
            match root := fromstring(document, forbid_dtd=True), list(root):
                case Element(tag="methodResponse"), [Element(tag="params") as params]:
                    value = params.find("param/value")
                    return None if value is None else self._value(value, 0)
                case Element(tag="methodResponse"), [Element(tag="fault") as holder]:
                    fault = self._value(holder[0], 0)
                    said = {"code": fault["faultCode"], "message": fault["faultString"]}
                    if said["code"] in _CRASH_CODES:
                        raise Crashed("The method failed while it ran.", said)
                    if said["code"] in _BAD_REQUEST_CODES:
                        raise Business("The system answered with a fault.", said)
                    raise Ambiguous("The system answered with a fault.", said)
        except (ParseError, ValueError, LookupError, TypeError):
            pass
        raise Unusable("is not XML-RPC")

    def _value(self, holder: Element, depth: int) -> Any:
        node = holder[0] if len(holder) else holder
        tag, text = node.tag.rpartition("}")[2], node.text or ""  # Apache's types are in a namespace.
        if tag in ("array", "struct") and depth == self._nesting:
            raise Unusable(f"is nested more than {self._nesting} levels deep")
        match tag:
            case "string" | "value":
                return self._string(text)
            case "array":
                return [self._value(item, depth + 1) for item in node.iterfind("data/value")]
            case "struct":
                return dict(self._member(member, depth + 1) for member in node)
            case "nil":
                return None
            case "boolean":
                return {"0": False, "1": True}[text.strip()]
            case "double" | "float" | "bigdecimal":
                # JSON has no infinity and no NaN.
                return text.strip() if re.search(r"(?i)inf|nan", text) else exactjson.number(text.strip())
            case "dateTime.iso8601" | "dateTime":
                return re.sub(r"^(\d{4})(\d\d)(\d\d)T", r"\1-\2-\3T", text.strip())
            case "base64":
                return base64.b64encode(base64.b64decode(text)).decode()
        if tag not in _INTEGERS or len(text) > exactjson.MAX_DIGITS:
            raise ValueError
        return int(text)

    def _member(self, member: Element, depth: int) -> tuple[str, Any]:
        parts = {part.tag: part for part in member}
        return self._string(parts["name"].text or ""), self._value(parts["value"], depth)

    def _string(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
