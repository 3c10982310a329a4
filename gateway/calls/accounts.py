"""For a connector with personal accounts: which account a call uses, and the credential that it is sent with."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from gateway.calls.builtin import BuiltIn
from gateway.domain.answers import Refusal
from gateway.domain.calls import Authorized, Resumed
from gateway.identity import system_tokens
from gateway.ledger.batching import Unavailable
from gateway.runtime.process import Gateway
from permissions import accounts
from permissions.accounts import Tokens
from permissions.live import Caller
from permissions.policy import routed
from registry.adapters.base import Adapter, Invocation, NotDelivered, Outdated, Permanent, Result, Temporary
from registry.adapters.http import auth
from registry.adapters.http.auth import AccountRefused, Issued, TokenRefused
from registry.adapters.http.config import HttpConfig, TokenExchange, UserOAuth2, UserSecret
from registry.catalogue import LiveConnector

WAIT_SECONDS = 0.05
SAVE_SECONDS = 15
# A provider's words for a refresh token that will never work again. The second is GitHub's.
DEAD_GRANT = ("invalid_grant", "bad_refresh_token")
# Its words for a gateway that it does not accept as a client. The last is GitHub's.
BAD_CLIENT = ("invalid_client", "incorrect_client_credentials")


class AccountRequired(Permanent):
    """Nothing was done, and nothing can be until the person links their account again."""

    def __init__(self, caller: Caller, connector: LiveConnector, cause: str) -> None:
        self.url = accounts.link_url(caller, connector.name)
        super().__init__(f"{cause} Ask the user to open {self.url} and then make the call again.")


async def choose(gateway: Gateway, call: Authorized) -> Authorized:
    """The call with the account that it will use, if its connector has personal ones. Raises `Refusal`."""
    # A resumed workflow may be past the steps that need one.
    if call.tool.traits and not isinstance(call.request.origin, Resumed):
        await require_for_steps(gateway, call)
    if call.tool.connector.personal_auth is None:
        return call
    return structs.replace(call, account=await _require(gateway, call.request.caller, call.tool.connector))


async def require_for_steps(gateway: Gateway, call: Authorized) -> None:
    """Raises `Refusal` where a step would lack its account, so that a workflow is not left half done."""
    for connector in personal_connectors_of_steps(call):
        await _require(gateway, call.request.caller, connector)


def personal_connectors_of_steps(call: Authorized) -> list[LiveConnector]:
    adapter_class, found = call.tool.connector.adapter_class, []
    if call.tool.traits and issubclass(adapter_class, BuiltIn):
        for name in adapter_class.always_calls(call.tool.version.spec.operation):
            step = routed(call.policy, call.request.caller, call.policy.catalogue.tools.get(name))
            if step and step.connector.personal_auth:
                found.append(step.connector)
    return found


async def _require(gateway: Gateway, caller: Caller, connector: LiveConnector) -> str:
    """The id of the user's account. Raises `Refusal`."""
    if caller.identity is None:
        message = f"{connector.name} is used with each person's own account. It needs a user who has signed in."
        raise Refusal("account_required", message)
    account = await gateway.orm(accounts.id_for, caller, connector)
    if account is None:
        required = AccountRequired(caller, connector, f"This agent has no account of the user's for {connector.name}.")
        raise Refusal("account_required", str(required), url=required.url)
    return account


async def execute(gateway: Gateway, call: Authorized, adapter: Adapter[Any], invocation: Invocation) -> Result:
    """Send the call once with its account's credential. Raises `Fault`."""
    caller, connector = call.request.caller, call.tool.connector
    clock = asyncio.get_running_loop().time
    deadline = clock() + invocation.timeout
    try:
        async with asyncio.timeout_at(deadline):
            tokens, renewed = await _fresh_tokens(gateway, call)
    except (TimeoutError, Unavailable):
        raise Temporary("The user's token could not be had in time, so nothing was sent.", timed_out=True) from None
    try:
        return await adapter.execute(replace(invocation, credential=tokens.access_token, timeout=deadline - clock()))
    except AccountRefused:
        if renewed or isinstance(connector.personal_auth, UserSecret):
            raise AccountRequired(caller, connector, "The system refused the user's token.") from None
    with suppress(Unavailable):
        await gateway.orm(accounts.expire, tokens)
    raise Outdated("The system no longer accepts the user's token; a new one will be fetched.")


async def _fresh_tokens(gateway: Gateway, call: Authorized) -> tuple[Tokens, bool]:
    """The account's tokens, and whether they were renewed just now. One call renews them, and the others wait."""
    caller, connector = call.request.caller, call.tool.connector
    renewed = False
    while True:
        tokens = await gateway.orm(accounts.tokens_for, caller, connector)
        if tokens is None or str(tokens.account.pk) != call.account:
            raise AccountRequired(caller, connector, "The user's account was unlinked, or its access has run out.")
        if tokens.is_fresh or renewed:
            return tokens, renewed
        # Shielded: once the provider has rotated the refresh token, the new one must be kept whoever still waits.
        renewed = await asyncio.shield(gateway.to_the_end(_renew(gateway, call, tokens)))
        if not renewed:
            await asyncio.sleep(WAIT_SECONDS)


async def _renew(gateway: Gateway, call: Authorized, tokens: Tokens) -> bool:
    """False where another call is renewing them, or has done so."""
    if not await gateway.orm(accounts.claim_renewal, tokens):
        return False
    issued = None
    try:
        issued = await _request(call, tokens)
    except NotDelivered as fault:
        raise Temporary(str(fault)) from None
    except TokenRefused as refused:
        cause = f"The system's token service gave no token for the user ({refused.code or 'no reason given'})."
        if isinstance(call.tool.connector.personal_auth, TokenExchange) or refused.code in BAD_CLIENT:
            raise Permanent(cause) from None  # Nothing that the person links would help.
        if refused.code in DEAD_GRANT:
            await gateway.orm(accounts.lapse, tokens)
        raise AccountRequired(call.request.caller, call.tool.connector, cause) from None
    finally:
        await _save(gateway, tokens, issued)
    return True


async def _request(call: Authorized, tokens: Tokens) -> Issued:
    connector, scheme = call.tool.connector, call.tool.connector.personal_auth
    assert isinstance(connector.config, HttpConfig) and isinstance(scheme, TokenExchange | UserOAuth2)
    if isinstance(scheme, TokenExchange):
        person = call.request.caller.identity
        assert person is not None
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": system_tokens.for_exchange(person, tokens.account.user.username, scheme.token_url),
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "scope": scheme.scope,
            "audience": scheme.audience,
            "resource": scheme.resource,
        }
        issued = await auth.request_token(scheme, connector.config, connector.secrets, form)
        return Issued(issued.access_token, lifetime=issued.lifetime or auth.DEFAULT_LIFETIME)
    if not tokens.refresh_token:
        raise TokenRefused(400, "invalid_grant")
    form = {"grant_type": "refresh_token", "refresh_token": tokens.refresh_token, "resource": scheme.resource}
    issued = await auth.request_token(scheme, connector.config, connector.secrets, form)
    return replace(issued, refresh_token=issued.refresh_token or tokens.refresh_token)


async def _save(gateway: Gateway, tokens: Tokens, issued: Issued | None) -> None:
    """Waits out a short outage of the database, since the old refresh token may be void by now."""
    for _ in range(SAVE_SECONDS):
        with suppress(Unavailable):
            return await gateway.orm(accounts.end_renewal, tokens, issued)
        await asyncio.sleep(1)
    raise Unavailable
