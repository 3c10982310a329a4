"""The configuration of a files connector. It names secrets, and refuses literal ones unechoed."""

import base64
import codecs
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator, model_validator

from registry.adapters.base import JSON, Config
from registry.adapters.files import paths
from registry.adapters.http.addresses import check_host
from registry.adapters.http.config import Line, OptionalUrl, Secret, Tls, never_literal
from registry.adapters.http.messages import CONTROL

Action = Literal["list", "stat", "read", "write", "delete"]
Credential = Annotated[Secret | None, never_literal("secret")]

TENANT = "{tenant}"
# The keys that each kind of root takes. Together with `root`, they decide who receives our secrets.
_KEYS = {
    "local": set(),
    "s3": {"access_key_id", "secret_key", "endpoint", "region", "addressing", "tls"},
    "sftp": {"password", "private_key", "host_key"},
    "ftp": {"password"},
    "ftps": {"password", "tls"},
}
# Decoding these depends on earlier bytes, so a range cannot be read alone.
_STATEFUL = re.compile(r"utf-(7|16|32)|iso2022.*|hz|idna|punycode|.*escape")


@dataclass(frozen=True)
class Root:
    kind: str
    base: str  # The folder that all tenants share. Empty for an account's own folder, or a whole bucket.
    per_tenant: paths.Parts  # The rest, from the first part that holds `{tenant}`.
    host: str = ""
    port: int | None = None
    user: str = ""


def parse(root: str) -> Root:
    """Raises a `ValueError` that does not repeat `root`."""
    if root.startswith("/"):
        return Root("local", *_divide(root))
    try:
        url = urlsplit(root)
        port, host = url.port, url.hostname or ""
        host.encode("idna")
    except ValueError:
        raise ValueError("is not a valid URL") from None
    if url.scheme not in ("s3", "sftp", "ftp", "ftps") or not host:
        raise ValueError("must be an absolute path, or an s3://, sftp://, ftp:// or ftps:// URL")
    if url.password is not None:
        raise ValueError(
            "must not hold a password: name a secret for it under `password`. "
            "In YAML, add `password: {secret: password}`"
        )
    if "?" in root or "#" in root or CONTROL.search(unquote(root)):
        raise ValueError("must not have a query, a fragment or a control character")
    if "{" in url.netloc:
        raise ValueError("can have {tenant} only in its path")
    if url.scheme == "s3" and not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", url.netloc):
        raise ValueError("must be s3://BUCKET or s3://BUCKET/FOLDER; another server goes in `endpoint`")
    check_host(host)
    return Root(url.scheme, *_divide(unquote(url.path)), host, port, unquote(url.username or ""))


def _divide(path: str) -> tuple[str, paths.Parts]:
    parts = paths.split(path)
    if {".", ".."} & set(parts) or re.search("[{}]", path.replace(TENANT, "")):
        raise ValueError("must not hold `.` or `..` as a part, nor any placeholder but {tenant}")
    shared = next((index for index, part in enumerate(parts) if TENANT in part), len(parts))
    return path and "/" + "/".join(parts[:shared]), parts[shared:]


class FilesConfig(Config):
    root: Line = Field(
        description="A folder under REACH_FILE_ROOTS, or s3://BUCKET/FOLDER, sftp://USER@HOST/FOLDER, ftps://… or "
        "ftp://…, whose credentials are other keys. With {tenant} in its path, each tenant has a folder of its own."
    )
    allow: tuple[Action, ...] = Field(
        ("list", "stat", "read"), min_length=1, description="The tools to offer, of list, stat, read, write and delete."
    )
    encoding: str = Field("utf-8", description="How text files are encoded, such as utf-8, gb18030 or cp1252.")
    password: Credential = Field(None, description="SFTP and FTP: the account's password, as {secret: password}.")
    private_key: Credential = Field(None, description="SFTP: the account's private key, as {secret: private_key}.")
    host_key: str = Field("", description="SFTP, required: the server's public key, such as `ssh-ed25519 AAAA…`.")
    access_key_id: str = Field("", pattern=r"^[!-~]*$", description="S3: the key's id. Leave out for a public bucket.")
    secret_key: Credential = Field(None, description="S3: the secret access key, as {secret: secret_key}.")
    endpoint: OptionalUrl = Field("", description="S3: the server's URL, where it is not Amazon's.")
    region: str = Field("us-east-1", pattern=r"^[a-z0-9-]{1,63}$", description="S3: the bucket's region.")
    addressing: Literal["auto", "path", "virtual"] = Field(
        "auto",
        description="S3: whether the bucket goes in the path or in the host's name. `auto` is `virtual` for Amazon "
        "and for the endpoints of Alibaba OSS and Tencent COS, and `path` for any other.",
    )
    tls: Tls | None = Field(None, description="S3 and FTPS: a private CA, and a client certificate with its key.")
    max_read_bytes: int = Field(1_000_000, ge=4, le=10_000_000, description="The most bytes that one read returns.")
    max_write_bytes: int = Field(1_000_000, ge=1, le=10_000_000, description="The largest file that can be written.")
    connections: int = Field(4, ge=1, le=32, description="The most calls that each gateway process runs at once.")

    @field_validator("root")
    @classmethod
    def _usable(cls, root: str) -> str:
        parse(root)
        return root

    @field_validator("encoding")
    @classmethod
    def _readable_by_range(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError("must be a text encoding, such as utf-8, gb18030 or cp1252") from None
        if _STATEFUL.fullmatch(codecs.lookup(encoding).name):
            raise ValueError("cannot be read by range; for UTF-16 or UTF-32, name the byte order, as in utf-16-le")
        return encoding

    @field_validator("host_key")
    @classmethod
    def _public_key(cls, line: str) -> str:
        if not line:
            return line
        found = re.search(r"(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+) (AAAA[A-Za-z0-9+/]+=*)", line)
        if not found or len(found[2]) % 4 or not base64.b64decode(found[2])[4:].startswith(found[1].encode()):
            raise ValueError("must be a public key as ssh-keyscan prints it, such as `ssh-ed25519 AAAA…`")
        return found[0]

    @model_validator(mode="after")
    def _fits_the_root(self) -> Self:
        root = parse(self.root)
        for key in sorted(set().union(*_KEYS.values()) - _KEYS[root.kind]):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`{key}` does not apply to this kind of root ({root.kind})")
        if root.kind == "sftp" and not self.host_key:
            raise ValueError("an SFTP root needs `host_key`, the server's public key")
        if root.kind == "sftp" and bool(self.password) == bool(self.private_key):
            raise ValueError("an SFTP root needs either `password` or `private_key`")
        if (root.kind == "sftp" or self.password) and not root.user:
            raise ValueError(f"`root` must name the account, as in {root.kind}://USER@HOST/FOLDER")
        if bool(self.access_key_id) != bool(self.secret_key):
            raise ValueError("`access_key_id` and `secret_key` go together")
        return self

    def secret_names(self) -> set[str]:
        tls = (self.tls.ca, self.tls.cert, self.tls.key) if self.tls else ()
        holders = (self.password, self.private_key, self.secret_key, *tls)
        return {holder.secret for holder in holders if isinstance(holder, Secret)}

    def destination(self) -> JSON:
        keys = {"root", *_KEYS[parse(self.root).kind]}
        if self.addressing == "auto":  # Secrets that were confirmed without this key stay confirmed.
            keys.discard("addressing")
        return self.model_dump(mode="json", include=keys)

    def route(self) -> JSON:
        """All else that shapes a request is part of its tool's version."""
        return self.destination()
