"""The backend for the gateway's own mail where the server wants an OAuth token (XOAUTH2), as Exchange Online does."""

import asyncio
import smtplib
from functools import cache

from django.conf import settings
from django.core.mail.backends import smtp

from registry.adapters.http.auth import Tokens
from registry.adapters.http.config import OAuth2
from registry.adapters.messages.posting import own_config


@cache
def _tokens(token_url: str, client_id: str, client_secret: str, scope: str) -> Tokens:
    auth = OAuth2(type="oauth2", token_url=token_url, client_id=client_id, secret="client", scope=scope)
    return Tokens(auth, own_config(token_url), {"client": client_secret})


async def _token(tokens: Tokens) -> str:
    token, _ = await tokens.get(asyncio.get_running_loop().time() + settings.EMAIL_TIMEOUT)
    return token


class OAuthBackend(smtp.EmailBackend):
    def open(self) -> bool | None:
        if self.connection:
            return False
        tokens = _tokens(**settings.REACH_EMAIL_OAUTH)
        token = asyncio.run(_token(tokens))

        def answer(challenge: bytes | None = None) -> str:
            # A challenge is the server's refusal, which it completes after an empty line.
            return f"user={self.username}\x01auth=Bearer {token}\x01\x01" if challenge is None else ""

        opened = super().open()  # It has no password, so it does not log in.
        assert self.connection
        try:
            self.connection.ehlo_or_helo_if_needed()
            self.connection.auth("XOAUTH2", answer)
        except smtplib.SMTPException:
            tokens.drop(token)
            self.close()
            raise
        return opened
