"""What chat, SMS and the gateway's own alerts share: one request to a service, on the guarded HTTP client."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from pydantic import Field

from registry.adapters.base import JSON, Invocation, Limits, Preview, Result
from registry.adapters.http import replies
from registry.adapters.http.client import HttpClient
from registry.adapters.http.config import HttpConfig, OptionalUrl
from registry.adapters.http.messages import Outgoing
from registry.adapters.messages import common
from registry.adapters.messages.services import Post, Service


class Routed(common.MessageConfig):
    relay: OptionalUrl = Field("", description="A URL in place of the service's own host, as for a private deployment.")
    proxy: OptionalUrl = Field("", description="An HTTP proxy. The process's proxy variables are ignored.")

    def destination(self) -> JSON:
        return self.model_dump(mode="json", include={"service", "relay", "proxy"})


R = TypeVar("R", bound=Routed)


class PostingAdapter(common.MessageAdapter[R]):
    def __init__(self, config: R, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        origin = config.relay or f"https://{urlsplit(self.service.address).netloc}"
        self._client = HttpClient(HttpConfig.model_validate({"base_url": origin, "proxy": config.proxy}), {}, limits)

    @property
    @abstractmethod
    def service(self) -> type[Service]: ...

    @abstractmethod
    def secret_for(self, to: str) -> str:
        """The name of the secret that holds the service's URL for this recipient."""

    async def check(self) -> None:
        """Each URL must be usable, and the service must take a connection. It is sent no request."""
        for name in sorted(self.config.secret_names()):
            self.service.from_url(self.secrets[name])
        await self._client.connect()

    async def preview(self, invocation: Invocation) -> Preview:
        params = self.message(invocation)
        summary = f"{self.service.name} message to {params['to']}"
        return Preview(summary, f"{summary}\n\n{self.service.shown(params['text'])}")

    async def execute(self, invocation: Invocation) -> Result:
        params = self.message(invocation)
        service = self.service.from_url(self.secrets[self.secret_for(params["to"])])
        post = service.post(params["to"], params["text"])
        # The service is another company's, so it is not told who the agent, the user and the tenant are.
        anonymous = Invocation({}, {}, invocation.call_id, timeout=invocation.timeout)
        return Result({"accepted": True} | await deliver(self._client, service, post, anonymous, self.limits))

    async def aclose(self) -> None:
        await self._client.aclose()


async def deliver(client: HttpClient, service: Service, post: Post, invocation: Invocation, limits: Limits) -> JSON:
    """Send once, and return the service's receipt. Raises a `Fault` unless it says that the message was accepted."""
    url = urlsplit(post.url)
    request = Outgoing("POST", url.path, [url.query] if url.query else [], post.headers, body=post.body)
    reply = await client.send(request, invocation)
    for secret in post.secrets:
        reply.body = reply.body.replace(secret.encode(), b"[secret]")
    return service.receipt(replies.result(reply, reads=False, nesting=limits.nesting).value)


def own_config(url: str) -> HttpConfig:
    """For a request of the gateway's own. Unlike a connector's, it follows the process's proxy variables."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all", "")
    if proxy_bypass(parts.netloc):
        proxy = ""
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    # Not validated: the operator's proxy, unlike one that staff enter, may hold a login.
    return HttpConfig.model_construct(base_url=url, proxy=proxy)
