"""A message of the gateway's own, whose links people are meant to follow."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass
class Alert:
    LISTED: ClassVar[int] = 10  # Links, besides the one to the rest.

    subject: str
    links: list[tuple[str, str]]  # Each title and URL.

    def body(self, form: str = "{title}\n{url}") -> str:
        return "\n\n".join(form.format(title=title, url=url) for title, url in self.links)

    @property
    def text(self) -> str:
        return f"{self.subject}\n\n{self.body()}"
