"""What staff can set on a connector, a tool and an agent. The same keys serve `reach.yaml` and the admin."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationError,
    model_validator,
)

from registry import input_errors, spelling
from registry.adapters.base import JSON, BadConfig, ConfigProblem, Risk, Strict
from registry.adapters.http.config import OptionalUrl
from registry.labels import Label
from registry.refusals import DeclaredRefusal
from registry.units import Duration, Rate, Size, Timeout, between

PRODUCTION = "production"
DANGEROUS_TAGS = frozenset({"funds", "export", "permissions"})


def _web_address(value: str) -> str:
    if value and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s#]*)?", value):
        raise ValueError("expected an http or https URL with no password in it")
    return value


def _as_it_looks(name: str) -> str:
    if found := re.search(r"[\u2018\u2019\u201c\u201d\uff0c\u3001\xa0\u3000\u200b\u2060\ufeff]", name):
        mark = unicodedata.name(found[0]).lower()
        raise ValueError(f"the name holds the character '{mark}'. Use plain commas, quotes and spaces.")
    return name


# For lists in which any name is valid: one that only looks right would hide nothing, or hold no call, in silence.
AS_IT_LOOKS = AfterValidator(_as_it_looks)


Environment = Annotated[str, Field(pattern=r"^[a-z][a-z0-9]{0,19}$")]
FieldPath = Annotated[str, Field(pattern=r"^[^.]+(\.[^.]+)*$", max_length=200)]
Name = Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]
ShortName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
WebAddress = Annotated[str, AfterValidator(_web_address)]
WatchedLabel = Literal["untrusted", "outbound", "publishes"]


class ConnectorLimits(Strict):
    rate: Rate | None = Field(
        default=None, description="How many calls may start, such as `100/s`, in all processes together."
    )
    concurrency: int | None = Field(
        default=None, ge=1, description="How many may run at once, in all processes together."
    )


class Breaker(Strict):
    failures: int = Field(default=10, ge=1, description="It opens after this many failures in a row.")
    percent: int = Field(
        default=20, ge=1, le=100, description="It also opens when this share of a window's calls has failed."
    )
    window: Annotated[Duration, between("1s", "1h")] = Field(default=60, description="The length of that window.")
    min_calls: int = Field(default=50, ge=1, description="The fewest calls in a window for the share to count.")
    open_for: Timeout = Field(default=30, description="How long it stays open at first. This doubles on each repeat.")
    max_open_for: Timeout = Field(default=300, description="The longest that it stays open.")
    probes: int = Field(default=3, ge=1, le=100, description="How many calls then go through, and must succeed.")


class Probe(Strict):
    tool: Name = Field(description="A read tool, without the connector's name, that the drift check calls each hour.")
    params: JSON = Field(default={}, description="Its parameters, such as `id: 7`. Name a record that will stay.")


class ConnectorSettings(Strict):
    description: str = Field(default="", description="What the system is, for staff.")
    domain: str = Field(
        default="", max_length=100, description="The business domain of its tools, for agents to filter by."
    )
    team: str = Field(default="", max_length=100, description="The team behind its tools, for agents to filter by.")
    timeout: Timeout = Field(default=5, description="The deadline of a call, retries included.")
    mode: Literal["live", "shadow"] = Field(default="live", description="In shadow mode nothing is sent.")
    approve_writes: bool = Field(default=False, description="Hold every write for a person, not only `high` tools.")
    labels: list[Label] | None = Field(
        default=None,
        description="`untrusted`: outsiders can write what it returns. `public`: that is not confidential. "
        "`outbound`: its writes can reach outsiders. Unless set, its tools have their adapter's own.",
    )
    watch_labels: list[WatchedLabel] = Field(
        default=[], description="Labels that hold nothing yet. The calls that they would hold are recorded."
    )
    user_token: bool = Field(
        default=False, description="Send a signed one-minute token that names the user and the call."
    )
    limits: ConnectorLimits = ConnectorLimits()
    breaker: Breaker = Breaker()
    probe: Probe | None = None
    refusals: list[DeclaredRefusal] = Field(
        default=[],
        max_length=200,
        description="Errors that mean that nothing was done, where the protocol cannot tell.",
    )
    environments: dict[Environment, JSON] = Field(
        default={},
        description="A destination for each environment besides production, such as `test: {base_url: ...}`.",
    )


class Idempotency(Strict):
    fields: list[FieldPath] = Field(default=[], description="Parameters that name one business operation, as its key.")
    header: str = Field(
        default="",
        pattern=r"^[A-Za-z0-9_-]*$",
        description="The header in which the system honours an idempotency key.",
    )


class Question(Strict):
    question: str = Field(min_length=1, max_length=500)
    choices: list[str | int | bool] = Field(default=[], max_length=100)

    @property
    def expected(self) -> str:
        return f"{self.question} {' | '.join(map(str, self.choices))}".strip()


class ToolSettings(Strict):
    risk: Risk | None = Field(default=None, description="Replaces the imported risk.")
    tags: list[Annotated[Name, AS_IT_LOOKS]] = Field(
        default=[], description="A tool tagged `funds`, `export` or `permissions` is always `high`."
    )
    labels: list[Label] | None = Field(
        default=None,
        description="Replaces the connector's labels. `publishes` is for a tool that shows stored data to outsiders.",
    )
    watch_labels: list[WatchedLabel] = Field(default=[], description="Labels to watch, besides the connector's.")
    description: str = Field(default="", description="Replaces the imported description.")
    constraints: str = Field(
        default="", max_length=1000, description="Limits that a model should know; added to the description."
    )
    side_effects: str = Field(
        default="", max_length=1000, description="What else a call causes; added to the description."
    )
    domain: str = Field(default="", max_length=100, description="Replaces the connector's domain.")
    team: str = Field(default="", max_length=100, description="Replaces the connector's team.")
    ask: dict[FieldPath, Question] = Field(
        default={}, description="The `question` and `choices` for a parameter that is missing."
    )
    facts: list[FieldPath] = Field(default=[], description="Result fields that the session can fetch again, exactly.")
    aliases: list[ShortName] = Field(default=[], description="Other names that agents may call it by.")
    timeout: Timeout | None = Field(default=None, description="Replaces the connector's timeout.")
    retries: int = Field(
        default=1, ge=0, le=10, description="Further tries, made only where one cannot repeat a write."
    )
    idempotency: Idempotency = Idempotency()
    quorum: int = Field(default=1, ge=1, le=10, description="How many people must approve a held call.")
    approval_expiry: Annotated[Duration, between("1s", "30d")] = Field(
        default=72 * 3600, description="How long a held call waits for them."
    )
    challenge: bool = Field(default=False, description="Answer a first call with a preview and a code to send back.")
    confirm: Literal["user"] | None = Field(
        default=None, description="Wait until the application confirms for the user."
    )
    user_scoped: bool = Field(
        default=False, description="Only a grant that ties calls to the session's user can allow it."
    )
    returns: list[FieldPath] = Field(default=[], description="The only result fields that anyone sees.")
    result_budget: Size | None = Field(
        default=None, description="The largest MCP reply, such as `200KB`. If the agent has one too, the smaller holds."
    )
    cache: Annotated[Duration, between("1s", "1d")] | None = Field(
        default=None, description="How long a read's result is reused."
    )
    lifecycle: Literal["active", "deprecated", "closing", "retired"] = Field(
        default="active", description="A `closing` tool serves only the sessions that were open by then."
    )
    successor: str = Field(default="", max_length=320, description="The tool that agents should use instead.")
    mask: list[FieldPath] = Field(default=[], description="Parameters to mask in events, besides the default rules.")
    unmask: list[FieldPath] = Field(
        default=[], description="Parameters to leave readable in events. Secrets never are."
    )
    subjects: dict[Name, FieldPath] = Field(default={}, description="Whose record a call touches, for audit search.")
    keep_results: bool = Field(
        default=False, description="Keep the results of reads for revealers, like those of writes."
    )

    def risk_over(self, imported: str) -> Risk:
        if DANGEROUS_TAGS.intersection(tag.casefold() for tag in self.tags):
            return Risk.HIGH
        return self.risk or Risk(imported)


class AgentLimits(Strict):
    session: Rate = Field(default="200/min", description="The calls of one session.")
    tool: Rate = Field(default="50/min", description="The calls of one session to one tool.")
    agent: Rate = Field(default="6000/min", description="The calls of all its sessions together.")
    person: Rate = Field(default="600/min", description="The calls of all the sessions of one signed-in person.")
    tokens: Rate = Field(default="600/min", description="The tokens that it may ask for.")
    open_approvals: int = Field(default=100, ge=1, description="How many of its calls may wait for a person at once.")
    person_approvals: int = Field(default=20, ge=1, description="How many of those may be one signed-in person's.")
    person_calls: int = Field(
        default=25, ge=1, description="How many calls a signed-in person may have queued, and running in each process."
    )
    open_delegations: int = Field(
        default=20, ge=1, description="How many of its tasks may be with other agents at once."
    )


class IdentityProvider(Strict):
    issuer: Name = Field(description="The `iss` that a user's JWT must have.")
    audience: Name = Field(description="The `aud` that it must have.")
    jwks_url: Annotated[WebAddress, Field(min_length=1)] = Field(description="Where the provider publishes its keys.")
    proxy: OptionalUrl = Field(
        default="", description="An HTTP proxy for fetching the keys. The process's proxy variables are ignored."
    )
    user_claim: Name = Field(default="sub", description="The claim that names the user.")
    tenant_claim: str = Field(
        default="", description="The claim that names the tenant, so that the application cannot."
    )
    same_names: bool = Field(
        default=False,
        description="Its users are never staff, or `user_claim` is the name that they have here. "
        "An approver with another name is then another person.",
    )


class SignIn(Strict):
    groups: list[Name] = Field(
        min_length=1, description="The identity provider's groups, or those given with `reach user add --member-of`."
    )
    label_holds: Literal["user", "approvers"] = Field(
        default="user", description="Who decides a call that the labels hold: the person, or the approvers."
    )

    def admits(self, groups: Iterable[str]) -> bool:
        return not set(self.groups).isdisjoint(groups)


class AgentSettings(Strict):
    description: str = Field(default="", description="What the agent is for.")
    user: Literal["none", "asserted", "verified"] = Field(
        default="none",
        description="Whether a session has no user, one that the application names, or one proven by a JWT.",
    )
    environment: Environment = Field(
        default=PRODUCTION, description="It reaches only each connector's destination for this."
    )
    identity_provider: IdentityProvider | None = Field(
        default=None, description="Who issues the JWTs of verified users."
    )
    sign_in: SignIn | None = Field(default=None, description="Who may use it from their own MCP client.")
    tenants: list[Name] = Field(default=[], description="The tenants that its sessions may name.")
    scenes: list[Name] = Field(default=[], description="The scenes that its sessions may name.")
    callback_url: WebAddress = Field(default="", description="Where the outcomes of its held and async calls are sent.")
    result_budget: Size | None = Field(
        default=None, description="The largest MCP reply, `50KB` unless set. A longer result arrives in parts."
    )
    limits: AgentLimits = AgentLimits()

    @model_validator(mode="after")
    def _can_verify(self) -> Self:
        if self.user == "verified" and not self.identity_provider:
            raise ValueError("`user: verified` needs `identity_provider`")
        return self


M = TypeVar("M", bound=BaseModel)


def read(model: type[M], data: Mapping[str, Any], place: str = "") -> M:
    """Validate settings, or raise `BadConfig` that names each bad key's place and the nearest valid key."""
    try:
        return model.model_validate(data)
    except ValidationError as exc:
        problems = []
        for error in input_errors.telling(exc.errors(), data):
            problem = input_errors.cause(error)
            if error["type"] == "extra_forbidden":
                problem = unknown_key(str(error["loc"][-1]), _keys(model.model_json_schema()))
            elif error["type"] in ("enum", "literal_error"):
                choices = re.findall(r"'([^']+)'", error["ctx"]["expected"])
                problem += "." + spelling.suggestion(spelling.near_miss(str(error["input"]), choices))
            steps = filter(None, [place, *input_errors.place(error, data)])
            problems.append(ConfigProblem(".".join(steps), problem))
        raise BadConfig.of(list(dict.fromkeys(problems))) from None


def unknown_key(key: str, valid: set[str]) -> str:
    nearest = difflib.get_close_matches(key, sorted(valid - {key}), n=1, cutoff=0)
    return f"unknown key. Did you mean '{nearest[0]}'?" if nearest else "unknown key."


def _keys(schema: JSON) -> set[str]:
    return {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", {})}


def plain(settings: BaseModel) -> JSON:
    """Settings as they are stored and exported: only what differs from the defaults."""
    return settings.model_dump(mode="json", exclude_defaults=True, by_alias=True)
