"""Who a verified user is. A name alone does not say, since any application can assert one."""

from dataclasses import dataclass
from functools import cached_property

from registry.secrets import digest_of

LOCAL_ISSUER = "urn:agent-reach:local"  # Of people with a password here. Their subject is their username.


@dataclass(frozen=True)
class Identity:
    issuer: str
    subject: str

    @cached_property
    def key(self) -> str:
        """64 hex digits, for a column or a counter that belongs to this person."""
        return digest_of([self.issuer, self.subject])
