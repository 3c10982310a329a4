"""What an adapter is. It speaks one protocol and decides nothing.

Retrying, limiting, masking and auditing belong to the pipeline, so each adapter gets them unasked.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypedDict, TypeVar

from pydantic import BaseModel, ConfigDict

JSON = dict[str, Any]


class Risk(StrEnum):
    READ = "read"
    WRITE = "write"
    HIGH = "high"


class Strict(BaseModel):
    """Configuration in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Config(Strict):
    """The keys of a connector that belong to its protocol. It names secrets and never holds one."""

    def secret_names(self) -> set[str]:
        return set()

    def secret_flaw(self, name: str, value: str) -> str:
        """Why no call could work with this value, such as "is no certificate", or nothing. It never quotes it."""
        return ""

    @abstractmethod
    def destination(self) -> JSON:
        """All that decides who receives our secrets. When it changes, they are not sent until confirmed."""

    def route(self) -> JSON:
        """All that shapes a request besides its tool. When it changes, an earlier approval no longer holds."""
        return self.model_dump(mode="json")

    def is_classified(self, tool: str, path: str) -> bool:
        """Whether these keys state the risk of the tool with this name and path, so that it need not be guessed."""
        return False

    def declared_codes(self) -> list[str]:
        """Error codes that these keys declare to be refusals. The gateway treats them as the connector's `refusals`."""
        return []


@dataclass(frozen=True)
class Limits:
    reply_bytes: int = 10_000_000
    document_bytes: int = 20_000_000
    nesting: int = 64
    file_roots: tuple[Path, ...] = ()  # The only local folders that a connector may reach into.
    home: Path | None = None  # The gateway's own data, which none may.
    own_database: Mapping[str, Any] = field(default_factory=dict)  # How the gateway connects to it, as libpq keywords.
    own_broker: str = field(default="", repr=False)  # The URL of the gateway's own broker, with its password.
    document_root: Path | None = None  # How far above its own folder a document's references may reach.


@dataclass(frozen=True)
class Document:
    """A system's own description, with every file that it refers to, by path from its folder."""

    entry: str
    files: Mapping[str, bytes]


class Traits(TypedDict, total=False):
    """How the pipeline should treat a tool, unless staff set otherwise."""

    background: bool  # Its calls are async unless they ask to be sync.
    timeout: float  # Seconds, in place of the connector's.
    key_fields: list[str]  # Parameters that make up its idempotency key, without regard to case.
    rate_per: str  # A parameter, each value of which has `rate` to itself, across the connector's agents and tools.
    rate: str
    delegates_to: str  # A call hands its task to this agent, or, where empty, to one that the gateway does not know.
    kind: str  # For the gateway's own built-in tools alone.


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    risk: Risk
    input_schema: JSON  # JSON Schema 2020-12 that stands alone.
    operation: JSON  # All that the adapter needs to turn parameters into a request.
    output_schema: JSON | None = None
    method: str = ""  # Method, path and tags are for staff to find tools by.
    path: str = ""
    tags: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)  # `domain`, `team`, `constraints`, `side_effects`.
    traits: Traits = field(default_factory=lambda: Traits())

    @cached_property
    def declares_fields(self) -> bool:
        """Whether its result is declared to be JSON, and not a text or a file."""
        schema = self.output_schema or {}
        kinds = schema.get("type", ())
        shapes = ("properties", "items", "$ref", "allOf", "anyOf", "oneOf")
        return "object" in kinds or "array" in kinds or any(key in schema for key in shapes)


@dataclass(frozen=True)
class Description:
    tools: list[ToolSpec]
    defaults: JSON = field(default_factory=dict)  # Config keys that the document suggests, for a first import.
    warnings: list[str] = field(default_factory=list)
    lacks_auth: bool = False  # The document asks for credentials, and the connector sends none.


@dataclass(frozen=True, slots=True)
class Problem:
    """One bad parameter, in words that let a model correct it."""

    param: str
    problem: str
    expected: str


@dataclass(slots=True)
class Invocation:
    operation: JSON
    params: JSON  # Final: coerced, defaulted, bound and valid.
    call_id: str = ""
    agent: str = ""
    user: str = ""
    tenant: str = ""
    traceparent: str = ""
    context: JSON = field(default_factory=dict)
    idempotency: tuple[str, str] | None = None  # Where the system takes a key (a header's name), and our key.
    hidden: Collection[str] = ()  # Result fields that the pipeline will remove.
    approved: "Preview | None" = None  # What the approver saw, where there was one.
    timeout: float = 5.0  # Seconds left. The pipeline cancels `execute` just after, as an unknown outcome.
    user_token: str = ""  # A short-lived JWT for the system, where the connector asks for one. Never previewed.
    delegation: str = ""  # What the agent that a tool `delegates_to` exchanges for a session. Never previewed.
    writes: bool = False  # The gateway treats the tool as a write, even where its protocol says that it reads.
    reads_fields: bool = False  # A schema or a rule names fields of the result, so JSON labelled as text is parsed.
    # For a write: each operation of the connector in which the agent's grants bind `session.tenant`, with the path.
    tenant_binds: Sequence[tuple[JSON, list[str]]] = ()
    person: str = ""  # Tells verified users apart, also from one who only has the same name.
    # Where the connector has personal accounts: the id of the one that the call uses, and for `execute` its token.
    account: str = ""
    credential: str = field(default="", repr=False)


@dataclass(frozen=True)
class Preview:
    """What a call would do. It holds no secret."""

    summary: str  # One line, such as `DELETE https://erp.internal/orders/7`.
    request: str  # The exact request as text, with credentials replaced by their names.
    data: JSON = field(default_factory=dict)  # What the adapter learnt from the system, such as rows it would touch.


@dataclass(frozen=True, slots=True)
class Result:
    value: Any
    notices: tuple[str, ...] = ()
    headers: Mapping[str, str] = field(default_factory=dict)  # Those that carry meaning, by lower-case name.
    next: JSON | None = None  # All the parameters of the call that gives the next page.
    content: list[Any] | None = None  # MCP content blocks that came beside `value`. A text block is just its text.
    blocks_at: str | None = None  # Where `value` itself is such blocks: `result`, or a field such as `result.content`.


ACCEPTED = "The system accepted this (HTTP 202), and may not have carried it out yet. Do not report it as done."
# Begins the notice of every result that lacks a part and has no `next`. Lookups, workflows and clients go by it.
NOT_WHOLE = "This is not the whole result"
NO_NEXT = f"{NOT_WHOLE}: the system has more, but no call for the next page can be offered."


@dataclass(frozen=True, slots=True)
class ConfigProblem:
    place: str  # The dotted path of the key at fault, such as `connectors.erp.base_url`. Empty if no one key is.
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if self.place else self.cause


class BadConfig(ValueError):
    """A configuration, document or change cannot be used. A form shows each problem beside the field at its place."""

    def __init__(self, cause: str, place: str = "") -> None:
        self.problems = [ConfigProblem(place, cause)]
        super().__init__(str(self.problems[0]))

    @classmethod
    def of(cls, problems: Sequence[ConfigProblem]) -> Self:
        error = cls("\n".join(map(str, problems)))
        error.problems = list(problems)
        return error


class NeedsSecret(BadConfig):
    """The system cannot be asked for its tools before the connector has its secret."""


class Fault(Exception):
    """A call that did not succeed. Agents read the message, so it holds no URL, secret or parameter."""

    def __init__(self, message: str, *, timed_out: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        self.retry_after = retry_after


class NotDelivered(Fault):
    """It failed before the first byte left, so it may be sent again."""


class Temporary(Fault):
    """The system turned it away unprocessed and asks for a later try, as with HTTP 429."""


class Outdated(Fault):
    """The system refused a token of ours that has since been renewed. The caller may try again."""


class Permanent(Fault):
    """It had no effect, and another try would end the same way, as with refused credentials."""


class Business(Fault):
    """The system understood and said no, and its protocol proves that nothing was done. `body` is for the agent."""

    def __init__(self, message: str, body: Any = None) -> None:
        super().__init__(message)
        self.body = body


class Ambiguous(Business):
    """The system reported an error, and its protocol cannot tell a refusal from a crash. `body` has its words.

    A connector's `refusals` are matched against the `code` and `message` of `body`, or of each of its `errors`.
    """


class OutcomeUnknown(Fault):
    """The system may have acted: a timeout, a reset or a server error after the request left."""


class Crashed(Business, OutcomeUnknown):
    """The protocol says that the call broke off while it ran, so no declared refusal applies. `body` has the words."""


C = TypeVar("C", bound=Config)


class Adapter(ABC, Generic[C]):
    """One instance serves one connector inside one event loop, and owns that connector's connections."""

    config_class: ClassVar[type[Config]]
    document_key: ClassVar[str | None] = None  # The key in `reach.yaml` that names this protocol's document.
    unclassified: ClassVar[bool] = False  # Its tools are `high` only because nothing is known of them yet.
    preview_reads: ClassVar[bool] = True  # A preview may read from the system, so an event is committed before it.

    def __init__(self, config: C, secrets: Mapping[str, str], limits: Limits) -> None:
        """Opens nothing. Looking up a secret that is missing or unconfirmed raises `Permanent`."""
        self.config, self.secrets, self.limits = config, secrets, limits

    @classmethod
    def collect(cls, path: Path, limits: Limits) -> Document:
        """Read a document and its files, within its folder or `limits.document_root`. Raises `BadConfig`."""
        raise BadConfig("This type of connector takes no document.")

    @classmethod
    def normalise(cls, operation: JSON, params: JSON) -> JSON:
        """The parameters in the one form that rules read, where the protocol has two spellings for a value.

        Pure, and a second pass changes nothing. What does not fit the schema is left as it is, to be refused.
        """
        return params

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        """Parameters that fit the schema and yet cannot be sent safely. Pure."""
        return []

    @classmethod
    def bound_at(cls, operation: JSON, name: str) -> list[list[str]]:
        """Where a grant's `bind` puts its value, as paths of parameters. Empty where there is no such name."""
        return [name.split(".")]

    @classmethod
    def sent_as(cls, operation: JSON, steps: list[str]) -> tuple[str, list[str]]:
        """Where the parameter at this path travels (`query`, `body` and so on), and its path within that place.

        A system may merge such places, so a name that a rule reads must have one value in all of them.
        """
        return "", steps

    @classmethod
    def renamed_results(cls, operation: JSON) -> Mapping[str, str]:
        """Earlier names of result fields by which a grant's `hide` still holds, in lower case, with today's names."""
        return {}

    @classmethod
    def without(cls, operation: JSON, input_schema: JSON, hidden: frozenset[str]) -> JSON:
        """The schema under a grant that hides these result fields, where a filter or a sort could give them away."""
        return input_schema

    @classmethod
    def also_hidden(cls, operation: JSON, hidden: frozenset[str]) -> frozenset[str]:
        """The result fields that the system computes from these hidden ones. Pure."""
        return frozenset()

    @classmethod
    def needs(cls, operation: JSON) -> Collection[str]:
        """What a session must name to use the tool at all: `tenant`, `user`, or neither."""
        return ()

    @classmethod
    def own_labels(cls, operation: JSON, input_schema: JSON, *, writes: bool) -> Collection[str]:
        """The labels that a tool has until staff give it others, such as `untrusted` or `outbound`. Pure."""
        return ()

    @classmethod
    def danger(cls, operation: JSON, params: JSON) -> str:
        """Why this one call is `high` although its tool is not, or nothing. Pure."""
        return ""

    @abstractmethod
    async def describe(self, document: Document | None) -> Description:
        """The connector's tools. Raises `BadConfig`."""

    async def describe_offline(self, document: Document | None) -> Description | None:
        """`describe` with no secret and no network, for `reach test`. With None, the tools come from the lock file."""
        return await self.describe(document) if document else None

    @abstractmethod
    async def check(self) -> None:
        """Raise a `Fault` unless the system is healthy."""

    @abstractmethod
    async def preview(self, invocation: Invocation) -> Preview:
        """Say what the call would do, with no effect."""

    @abstractmethod
    async def execute(self, invocation: Invocation) -> Result:
        """Send the call once, or raise a `Fault`. Whether to try again is the gateway's decision."""

    async def aclose(self) -> None:
        """Release connections."""
