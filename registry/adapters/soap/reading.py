"""Says what a reply means for the call, and turns its XML into JSON.

zeep's reader is not used: it fails on an element that the WSDL does not list, which would report a write that happened
as an error, and it logs a value that does not fit its type.
"""

import re
from collections.abc import Collection
from email import policy
from email.parser import BytesParser
from typing import Any

from registry.adapters.base import JSON, Ambiguous, Business, Crashed, Fault, Limits, OutcomeUnknown, Permanent, Result
from registry.adapters.http import charsets, replies
from registry.adapters.http.client import SHORTEST_SECRET
from registry.adapters.http.replies import Reply, Unusable
from registry.adapters.soap import files, simple
from registry.adapters.soap.files import ENCODING, ENCODING_12, ENVELOPES, XSI, Element, local
from registry.adapters.soap.types import TEXT, TYPE

_OURS = (XSI, ENCODING, ENCODING_12, *ENVELOPES.values())  # Attributes in these namespaces are not data.
_CREDENTIALS = re.compile(r"\b(FailedAuthentication|FailedCheck|(Invalid|Unsupported)Security(Token)?)$")
_UNCAUGHT = re.compile(r"\bInternalServiceFault$")  # WCF's code for an exception.
_BAD_REQUEST = ("Client", "Sender", "DataEncodingUnknown")


def result(reply: Reply, operation: JSON, limits: Limits, secrets: Collection[str]) -> Result:
    """Raises a `Fault`."""
    accepted, body = 200 <= reply.status < 300, _body(reply)
    if reply.status in (401, 407) or replies.is_rate_limit(reply.status, reply.headers):
        raise replies.classify(reply, None, reads=False)
    reader = _Reader(operation["types"], body, limits, secrets)
    if body is not None and (fault := body.find(body.tag.replace("}Body", "}Fault"))) is not None:
        raise reader.fault(fault)
    if not accepted:
        # A page that is not SOAP comes from something in front of the service, and says nothing to an agent.
        raise replies.classify(reply, None, reads=False)
    if isinstance(reply.lost, OutcomeUnknown):
        raise reply.lost  # Some systems send a fault with HTTP 200.
    if body is None and reply.body.strip():
        raise OutcomeUnknown("The system's reply is not a SOAP envelope.")
    lost: object = reply.lost
    try:
        if not lost:
            return Result(reader.message(operation["output"]) if body is not None and len(body) else None)
    except Unusable as exc:
        lost = f"The reply {exc}."
    return Result(None, (f"The call succeeded, but its result is left out. {lost}",))


def _body(reply: Reply) -> Element | None:
    media, data = reply.headers.get("content-type", ""), reply.body
    if media.lower().startswith("multipart/related"):  # Services with MTOM switched on wrap every reply so.
        whole = BytesParser(policy=policy.HTTP).parsebytes(f"Content-Type: {media}\r\n\r\n".encode() + data)
        first: Any = next(whole.iter_parts(), whole)
        media, data = str(first["content-type"]), first.get_payload(decode=True) or b""
    try:
        text = charsets.decode(data, charsets.label_of(media) or charsets.declared_in(data))
        root = files.parse(text.lstrip().encode(), "utf-8")
    except ValueError:
        return None
    return next((root.find(f"{soap}Body") for soap in ENVELOPES.values() if root.tag == f"{soap}Envelope"), None)


class _Reader:
    """Reads by local names and in any order. What the WSDL does not describe comes back as text."""

    def __init__(self, types: JSON, body: Element, limits: Limits, secrets: Collection[str]) -> None:
        self.types, self.body, self.nesting = types, body, limits.nesting
        self.room = 2 * limits.reply_bytes  # References can repeat a value without end.
        self.secrets = sorted((each for each in secrets if len(each) >= SHORTEST_SECRET), key=len, reverse=True)
        self.shared: dict[str, Element] = {}
        self._members: dict[int, dict[str, list[JSON]]] = {}

    def message(self, message: JSON | None) -> Any:
        message = message or {"tag": "", "type": simple.ANY}
        if message.get("encoded"):
            named = ((each.get("id") or each.get(f"{ENCODING_12}id"), each) for each in self.body.iter())
            self.shared = {name: each for name, each in named if name}
        node, kind = self.body[0] if "tag" in message else self.body, message["type"]
        if message.get("rpc"):
            for marker in node.findall("{http://www.w3.org/2003/05/soap-rpc}result"):
                node.remove(marker)
            if len(node) == len(kind["fields"]) == 1:  # The name of a return value means nothing.
                return {kind["fields"][0]["key"]: self.value(node[0], kind["fields"][0]["type"], 1)}
        return self.value(node, kind, 0)

    def fault(self, node: Element) -> Fault:
        codes = [each.text or "" for each in node.iter("{*}faultcode", node.tag.replace("}Fault", "}Value"))]
        codes = [self.clean(each.strip().rpartition(":")[2]) for each in codes]
        if any(map(_CREDENTIALS.search, codes)):
            return Permanent("The system refused the gateway's credentials.")
        if codes[:1] in (["VersionMismatch"], ["MustUnderstand"]):
            return Permanent(f"The system does not understand the gateway's envelope ({codes[0]}).")
        message = node.findtext("{*}faultstring") or node.findtext("{*}Reason/{*}Text") or ""
        found: JSON = {"code": ".".join(codes), "message": self.clean(message)}
        for detail in node.iterchildren("{*}detail", "{*}Detail"):
            try:
                found["detail"] = self.value(detail, simple.ANY, 1)
            except Unusable:
                found["detail"] = None
        if _UNCAUGHT.search(found["code"]):
            return Crashed("The system failed while it ran the call.", found)
        if found["code"].partition(".")[0] in _BAD_REQUEST:
            return Business("The system answered with a fault.", found)
        # Stacks send `Server` for a declared fault and for a null pointer alike, with or without a detail.
        return Ambiguous("The system answered with a fault.", found)

    def clean(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[secret]")
        return text

    def value(self, node: Element, kind: JSON, depth: int) -> Any:
        if depth >= self.nesting:
            raise Unusable(f"is nested more than {self.nesting} levels deep")
        if self.shared:
            node = self.shared.get((node.get("href") or node.get(f"{ENCODING_12}ref") or "").lstrip("#"), node)
            self.room -= 40 + len(node.text or "") + sum(map(len, (node.tag, *node.keys(), *node.values())))
            if self.room < 0:
                raise Unusable("repeats too much data by reference")
        if node.get(f"{XSI}nil") in ("true", "1"):
            return None
        name, kind = self._actual(node, kind)
        if "array" in kind or f"{ENCODING}arrayType" in node.attrib:
            return [self.value(child, kind.get("array", simple.ANY), depth + 1) for child in node]
        text = self.clean("".join([node.text or "", *(child.tail or "" for child in node)]))
        attributes = {tag: self.clean(each) for tag, each in node.items() if not tag.startswith(_OURS)}
        if self.shared:
            attributes.pop("id", None)
        if "fields" not in kind and not len(node) and not (attributes and kind == simple.ANY):
            return simple.read(kind, text)
        found: JSON = {TYPE: name} if name else {}
        declared = {local(each["tag"]): each for each in kind.get("attributes", ())}
        for tag, said in attributes.items():
            one = declared.get(local(tag), {"key": local(tag), "type": simple.ANY})
            found[one["key"]] = simple.read(one["type"], said)
        if "text" in kind or text.strip():
            found[TEXT] = simple.read(kind.get("text", simple.ANY), text)
        others: dict[str, list[Any]] = {}
        for child in node:
            if not self._place(found, kind, child, depth + 1):
                others.setdefault(local(child.tag), []).append(self.value(child, simple.ANY, depth + 1))
        return {key: items if len(items) > 1 else items[0] for key, items in others.items()} | found

    def _actual(self, node: Element, kind: JSON) -> tuple[str, JSON]:
        """The type, with its name where the element says that it is a derived one."""
        said = files.resolve(node, text) if (text := node.get(f"{XSI}type")) else ""
        if kind == simple.ANY and (builtin := simple.builtin(said)):
            return "", builtin[0]
        kind = self.types[kind["ref"]] if "ref" in kind else kind
        names = (name for name in kind.get("kinds", ()) if self.types[name]["qname"] == said)
        return next(((name, self.types[name]) for name in names), ("", kind))

    def _candidates(self, kind: JSON) -> dict[str, list[JSON]]:
        """By an element's local name, the fields that can take it."""
        if id(kind) not in self._members:
            found = self._members[id(kind)] = {}
            for each in kind.get("fields", ()):
                for name in (
                    [local(each["tag"])] if "tag" in each else self._candidates(self.types[each["type"]["ref"]])
                ):
                    found.setdefault(name, []).append(each)
        return self._members[id(kind)]

    def _place(self, found: JSON, kind: JSON, child: Element, depth: int) -> bool:
        """Put a child into its parent's object. False where no field is left for it."""
        fields = self._candidates(kind).get(local(child.tag), ()) if "fields" in kind else ()
        for each in sorted(fields, key=lambda each: each.get("tag") != child.tag) if len(fields) > 1 else fields:
            if "tag" not in each:
                items, group = found.setdefault(each["key"], []), self.types[each["type"]["ref"]]
                if not (
                    items
                    and self._continues(items[-1], group, child)
                    and self._place(items[-1], group, child, depth + 2)
                ):
                    items.append({})
                    self._place(items[-1], group, child, depth + 2)
                return True
            if each.get("many"):
                found.setdefault(each["key"], []).append(self.value(child, each["type"], depth + 1))
                return True
            if each["key"] not in found:
                found[each["key"]] = self.value(child, each["type"], depth)
                return True
        return False

    def _continues(self, item: JSON, group: JSON, child: Element) -> bool:
        """Whether the child belongs to a repeated group's last item, and does not begin another."""
        keys = [each["key"] for each in group["fields"]]
        last, own = keys.index(next(reversed(item))), keys.index(self._candidates(group)[local(child.tag)][-1]["key"])
        return own == last or (own > last and not group.get("choice"))
