"""The gateway's own alerts in chat. A service that `services` knows must confirm each; apprise sends to the others."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

import apprise
from apprise.logger import quiet_logs
from apprise.plugins.workflows import APIVersion, NotifyWorkflows

from registry.adapters.base import Invocation, Limits, Permanent
from registry.adapters.http.client import HttpClient
from registry.adapters.messages import posting
from registry.adapters.messages.alert import Alert
from registry.adapters.messages.services import DingTalk, Feishu, Lark, Post, Service, Slack, WeCom

CHECKED: tuple[type[Service], ...] = (DingTalk, WeCom, Feishu, Lark, Slack)
TIMEOUT = 10


def account_of(url: str) -> Any:
    """apprise's plugin for this URL. Raises `Permanent`."""
    asset = apprise.AppriseAsset(app_id="Agent-Reach", image_url_mask="", async_mode=False)
    with quiet_logs():
        account = apprise.Apprise.instantiate(url, asset=asset)
    if account is None:
        raise Permanent("REACH_NOTIFY_URLS holds a URL that apprise cannot use.")
    if isinstance(account, NotifyWorkflows) and "platform." in account.host and not account.power_automate:
        # A Power Platform host serves only the current path, and apprise takes the retired one unless told.
        account.power_automate, account.api_version = True, APIVersion.POWER_AUTOMATE
    return account


def send(url: str, listing: Callable[[int], Alert]) -> None:
    """Send the alert that `listing` makes with up to so many links. Raises a `Fault` unless it was accepted."""
    account = account_of(url)
    kind = next((kind for kind in CHECKED if kind.serves(account)), None)
    if kind is None:
        _send_by_apprise(account, listing(Alert.LISTED))
        return
    service, listed = kind(account), Alert.LISTED
    while listed and not service.fits(listing(listed).text):
        listed -= 1
    asyncio.run(_post(service, service.alert(listing(listed))))


async def _post(service: Service, post: Post) -> None:
    async with aclosing(HttpClient(posting.own_config(post.origin), {}, Limits())) as client:
        await posting.deliver(client, service, post, Invocation({}, {}, "", timeout=TIMEOUT), Limits())


def _send_by_apprise(account: Any, alert: Alert) -> None:
    body, body_format = alert.body(), "text"
    if isinstance(account, NotifyWorkflows):
        # Teams reads Markdown, and apprise would escape a bare link until it no longer was one.
        body, body_format = alert.body("[{title}]({url})"), "markdown"
    if not apprise.Apprise(account, asset=account.asset).notify(body, alert.subject, body_format=body_format):
        raise Permanent(f"{account.service_name} did not take it.")
