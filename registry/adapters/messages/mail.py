"""An email: which parameters may make one, and the message that they make."""

import base64
import re
import uuid
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate

from registry.adapters.base import JSON, Problem
from registry.adapters.http.messages import CONTROL
from registry.adapters.messages import common

DOMAIN = r"[A-Za-z0-9][A-Za-z0-9-]*(\.[A-Za-z0-9][A-Za-z0-9-]*)*"
# No quotes, comments, `%` or `!`: each spells a mailbox in a second way, or routes past the allowed domain.
ADDRESS = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_'+-]*(\.[A-Za-z0-9_'+-]+)*@{DOMAIN}")

_OFFICE = "application/vnd.openxmlformats-officedocument"
# An agent never names a media type, and none of these is a program or a web page.
MEDIA_TYPES = {
    "csv": "text/csv",
    "docx": f"{_OFFICE}.wordprocessingml.document",
    "gif": "image/gif",
    "jpeg": "image/jpeg",
    "jpg": "image/jpeg",
    "json": "application/json",
    "pdf": "application/pdf",
    "png": "image/png",
    "pptx": f"{_OFFICE}.presentationml.presentation",
    "txt": "text/plain",
    "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}
_FILE_NAME = re.compile(rf"\w[\w .()+-]*\.(?ai:{'|'.join(MEDIA_TYPES)})")
_A_FILE_NAME = f"letters, digits, spaces and ._()+-, ending in one of .{', .'.join(MEDIA_TYPES)}"
_POLICY = policy.SMTP.clone(cte_type="7bit")

REQUIRED = {
    "to": {"type": "string", "maxLength": 254, "description": "One bare address, such as `name@example.com`."},
    "subject": {"type": "string", "minLength": 1, "maxLength": 200},
    "text": common.text_schema(100_000),
}
OPTIONAL = {
    "attachments": {
        "type": "array",
        "maxItems": 10,
        "items": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "maxLength": 100, "description": f"A file's name: {_A_FILE_NAME}."},
                "base64": {
                    "type": "string",
                    "contentEncoding": "base64",
                    "maxLength": 10_000_000,
                    "description": "The file's content, as base64.",
                },
            },
            "required": ["name", "base64"],
            "additionalProperties": False,
        },
    }
}


def vet(allow: list[str], params: JSON) -> list[Problem]:
    problems = _vet_recipient(allow, params["to"]) + common.vet_text(params["text"])
    subject = params["subject"]
    # Mail programs decode `=?...?=`, which can spell a line break.
    if CONTROL.search(subject) or common.HIDDEN.search(subject) or "=?" in subject:
        problems.append(Problem("subject", "The subject holds a control character or `=?`.", "plain text on one line"))
    for index, attachment in enumerate(params.get("attachments", ())):
        place = f"attachments.{index}"
        if not _FILE_NAME.fullmatch(attachment["name"]):
            problems.append(Problem(f"{place}.name", "An attachment's name is not allowed.", _A_FILE_NAME))
        try:
            content(attachment)
        except ValueError:
            problems.append(Problem(f"{place}.base64", "An attachment is not base64.", "padded base64 on one line"))
    return problems


def _vet_recipient(allow: list[str], to: str) -> list[Problem]:
    if not ADDRESS.fullmatch(to):
        return [Problem("to", "The recipient is not one bare address.", "name@example.com, in ASCII, with no name")]
    mailbox, _, domain = to.lower().partition("@")
    if to.lower() in allow:
        return []
    if f"*@{domain}" not in allow:
        return [common.not_allowed(allow)]
    if "+" in mailbox:
        return [Problem("to", "A `+tag` is a second spelling of a mailbox.", "the address without its +tag")]
    if "." in mailbox and domain in ("gmail.com", "googlemail.com"):
        return [Problem("to", "Gmail ignores dots, so they make a second spelling.", "no dots before the @")]
    return []


def content(attachment: JSON) -> bytes:
    return base64.b64decode(attachment["base64"], validate=True)


def media_type(attachment: JSON) -> str:
    return MEDIA_TYPES[attachment["name"].rpartition(".")[2].lower()]


def message_id(sender: Address, call_id: str) -> str:
    """Holds the call's id, so that whoever settles an unknown outcome can search the mail server's log for it."""
    return f"<{call_id or uuid.uuid4()}@{sender.domain}>"


def compose(sender: Address, identifier: str, params: JSON) -> bytes:
    message = EmailMessage(_POLICY)
    message["From"], message["To"], message["Subject"] = sender, params["to"], params["subject"]
    message["Date"], message["Message-ID"] = formatdate(usegmt=True), identifier
    message["Auto-Submitted"] = "auto-generated"  # Keeps out-of-office replies from starting a loop.
    message.set_content(params["text"])
    for attachment in params.get("attachments", ()):
        kind, _, subtype = media_type(attachment).partition("/")
        message.add_attachment(content(attachment), kind, subtype, filename=attachment["name"])
    return message.as_bytes()
