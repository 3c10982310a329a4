"""The format of a test file."""

from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from gateway.services.explain import Verdict
from permissions.live import Caller
from permissions.rules import Moment
from reach_project.configuration import folders, reading
from registry.adapters.base import JSON, BadConfig, Strict
from registry.models import Agent
from registry.settings import Name, read


class Call(Strict):
    """A call, and the session that makes it. `reach explain` takes the same keys as options."""

    agent: Name = Field(description="The agent that calls.")
    tool: str = Field(min_length=1, description="The tool's full name, or an alias.")
    params: JSON = Field(default={}, description="The parameters, as the agent sends them.")
    user: Name | None = Field(default=None, description="The session's user.")
    tenant: Name | None = Field(default=None, description="The session's tenant.")
    scene: Name | None = Field(default=None, description="The session's scene.")
    scope: list[Name] | None = Field(default=None, description="The names or patterns that the session is limited to.")
    claims: JSON | None = Field(
        default=None, description="The claims of the user's JWT. With them the user is verified."
    )
    sign_in: bool | None = Field(
        default=None,
        description="The user has signed in from their own client. The default where the agent has no other users.",
    )
    labels: list[Literal["untrusted", "private"]] = Field(
        default=[], description="The labels of what the session has been given so far."
    )

    def caller(self, agent: Agent) -> Caller:
        user, tenant, claims, settings = self.user or "", self.tenant or "", self.claims, agent.settings
        signed_in = self.sign_in
        if signed_in is None:
            signed_in = bool(user and settings.sign_in and settings.user == "none")
        if signed_in:
            if not (settings.sign_in and user):
                raise BadConfig("`sign_in` needs a `user`, and an agent that has `sign_in`.")
            claims = {"sub": user, "groups": settings.sign_in.groups} | (claims or {})
        elif claims and (provider := settings.identity_provider):
            user = _claimed(claims, provider.user_claim, user, "user")
            tenant = _claimed(claims, provider.tenant_claim, tenant, "tenant")
        return Caller(
            id="",
            agent_id=agent.pk,
            agent=agent.name,
            user=user,
            tenant=tenant,
            scene=self.scene or "",
            scope=None if self.scope is None else tuple(self.scope),
            claims=claims,
            client="any" if signed_in else "",
            labels=frozenset(self.labels),
        )


def _claimed(claims: JSON, claim: str, given: str, key: str) -> str:
    """A session takes its user and tenant from the JWT. A test may leave either the key or the claim out."""
    proven = str(claims.get(claim, given))
    if given not in ("", proven):
        raise BadConfig(f"`{key}` contradicts the claim '{claim}', so no such session can be opened.")
    return proven


class Case(Call):
    name: Name | None = Field(default=None, description="What the test shows, for reports.")
    expect: Verdict = Field(description="The decision.")
    error: Literal["not_granted", "invalid_params", "loop_detected"] | None = Field(
        default=None, description="The error code that a refused agent must get."
    )
    lookups: dict[Name, Any] = Field(
        default={}, description="By tool, the result of each lookup that a `require` makes. Null if it finds nothing."
    )
    spent: Decimal = Field(default=Decimal(0), ge=0, lt=10**30, description="What each budget has spent so far.")
    signed: bool = Field(default=False, description="Take every wildcard and exemption as signed.")
    at: Moment | None = Field(default=None, description="When the call is made. By default, now.")

    @property
    def title(self) -> str:
        return self.name or f"{self.agent} calls {self.tool}"


class Suite(Strict):
    tests: list[Case] = Field(min_length=1, description="Calls, each with its expected decision.")


def beside(config: Path) -> list[Path]:
    """A folder's own tests, or `NAME.test.yaml` for the file `NAME.yaml`."""
    if config.is_dir():
        return folders.test_files(config)
    return folders.tests_named_after(config)


def read_suites(paths: list[Path]) -> dict[Path, list[Case]]:
    """The tests in these files and folders, by file. Raises `BadConfig`."""
    files = []
    for path in paths:
        found = folders.test_files(path) if path.is_dir() else [path]
        if not found:
            raise BadConfig(f"{path} holds no tests: no file whose name ends in .test.yaml.")
        files += found
    suites = {}
    for file in files:
        with reading.in_file(file):
            top = reading.parse(file)
            reading.refuse_curly_quotes(top.get("tests"), "tests", "tests")
            suites[file] = read(Suite, top).tests
    return suites
