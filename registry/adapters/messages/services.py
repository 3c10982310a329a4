"""The chat and SMS services: for each, its request and what its answer proves.

apprise reads a service's URL, and supplies its address and signature. It does not send, since it would block, follow
redirects, log URLs, report only true or false, and take DingTalk's and WeCom's errors inside a 200 for success.
"""

import base64
import html
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self
from urllib.parse import urlencode, urlsplit

from apprise.exception import AppriseException
from apprise.logger import quiet_logs
from apprise.plugins.dingtalk import NotifyDingTalk
from apprise.plugins.feishu import NotifyFeishu
from apprise.plugins.lark import NotifyLark
from apprise.plugins.slack import NotifySlack, SlackMode
from apprise.plugins.twilio import NotifyTwilio
from apprise.plugins.wecombot import NotifyWeComBot

from audit import exactjson
from registry.adapters.base import JSON, Business, Fault, OutcomeUnknown, Permanent, Temporary
from registry.adapters.messages.alert import Alert

_EVERYONE = re.compile(r"@(?=all\b|所有人)", re.IGNORECASE | re.ASCII)


@dataclass
class Post:
    url: str
    body: bytes
    secrets: list[str]  # To remove from an answer that echoes them.
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "application/json; charset=utf-8"})

    @property
    def origin(self) -> str:
        url = urlsplit(self.url)
        return f"{url.scheme}://{url.netloc}"


class Service(ABC):
    name: ClassVar[str]
    plugin: ClassVar[Any]
    address: ClassVar[str]  # Any URL on its host.
    form: ClassVar[str]  # Of its URL.
    parts: ClassVar[tuple[str, ...]]  # All that is taken from the URL.
    longest: ClassVar[int]  # Characters. A longer text is refused, never split or cut.
    most_bytes: ClassVar[int | None] = None

    def __init__(self, account: Any) -> None:
        self.account = account  # An instance of `plugin`.

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Raises `Permanent` for another service's URL, and for one with recipients or options of its own."""
        url = url.strip().replace("#", "%23")  # To apprise it starts a channel, not a fragment.
        try:
            with quiet_logs():
                own = url.startswith(f"{cls.plugin.secure_protocol}://")
                found = cls.plugin.parse_url(url) if own else cls.plugin.parse_native_url(url)
                if not found or found.get("targets") or found["qsd"]:
                    raise ValueError
                return cls(cls.plugin(**{part: found.get(part) for part in cls.parts}))
        except (AppriseException, TypeError, ValueError):
            raise Permanent(f"The connector's secret must be a {cls.name} URL of the form {cls.form}.") from None

    @classmethod
    def serves(cls, account: Any) -> bool:
        """Whether `post` reaches all that this plugin was set up to reach."""
        return isinstance(account, cls.plugin)

    @classmethod
    def fits(cls, text: str) -> bool:
        if cls.most_bytes:
            return len(cls.shown(text).encode()) <= cls.most_bytes
        return len(text) <= cls.longest

    @staticmethod
    def shown(text: str) -> str:
        """The text as its recipient reads it."""
        return text

    @abstractmethod
    def post(self, to: str, text: str) -> Post: ...

    def alert(self, alert: Alert) -> Post:
        return self.post("", alert.text)

    @abstractmethod
    def receipt(self, answer: Any) -> JSON:
        """What a 2xx answer adds to the result. Raises a `Fault` unless it says that the message was accepted."""

    def unconfirmed(self, detail: str = "") -> Fault:
        return OutcomeUnknown(f"{self.name} did not confirm the message{detail}.")


class Slack(Service):
    name, plugin, form = "Slack", NotifySlack, "https://hooks.slack.com/services/T…/B…/…"
    address = NotifySlack.webhook_url
    parts, longest = ("token_a", "token_b", "token_c"), 4000

    @classmethod
    def serves(cls, account: Any) -> bool:
        # For a bot, or a webhook with channels of its own, apprise reads Slack's `ok` itself.
        return super().serves(account) and account.mode == SlackMode.WEBHOOK and not any(account.channels)

    def post(self, to: str, text: str) -> Post:
        return self._post({"text": html.escape(text, quote=False), "mrkdwn": False, "parse": "none"})

    def alert(self, alert: Alert) -> Post:
        return self._post({"text": html.escape(alert.text, quote=False)})  # Slack makes its URLs links.

    def _post(self, message: JSON) -> Post:
        hook = self.account
        # To unfurl a link, Slack would fetch it, and so carry out whatever an agent had put in it.
        body = exactjson.dumps(message | {"link_names": False, "unfurl_links": False, "unfurl_media": False})
        return Post(f"{hook.webhook_url}/{hook.token_a}/{hook.token_b}/{hook.token_c}", body, [hook.token_c])

    def receipt(self, answer: Any) -> JSON:
        if answer != "ok":
            raise self.unconfirmed()
        return {}


class _Robot(Service):
    """A group's robot, which answers 200 with an error code. A code that is not listed proves nothing."""

    refusals: ClassVar[Mapping[type[Fault], tuple[int, ...]]]
    code_key: ClassVar[str] = "errcode"

    @staticmethod
    def shown(text: str) -> str:
        """Plain text has no escapes here, so what could start a tag or call everyone takes its full-width form."""
        return _EVERYONE.sub("＠", text).replace("<", "＜")

    def receipt(self, answer: Any) -> JSON:
        code = answer.get(self.code_key) if isinstance(answer, dict) else None
        if type(code) is not int:
            raise self.unconfirmed()
        if code in self.refusals[Temporary]:
            raise Temporary(f"{self.name} is limiting the robot's rate (error {code}).", retry_after=60)
        if code in self.refusals[Permanent]:
            raise Permanent(f"{self.name} refused the robot: see to its URL and its security settings (error {code}).")
        if code in self.refusals[Business]:
            raise Business(f"{self.name} refused the message (error {code}).", answer)
        if code:
            raise self.unconfirmed(f" (error {code})")
        return {}


class DingTalk(_Robot):
    name, plugin, form = "DingTalk", NotifyDingTalk, "dingtalk://TOKEN or dingtalk://SECRET@TOKEN"
    address = NotifyDingTalk.notify_url
    parts, longest = ("token", "secret"), 4000
    refusals = {
        Temporary: (130101, 410100),
        Permanent: (300005, 310000, 400013, 400101, 400102, 400106),
        Business: (40035, 43004, 400105, 430101, 430102, 430103, 430104),
    }

    def post(self, to: str, text: str) -> Post:
        robot = self.account
        url, secrets = robot.notify_url.format(token=robot.token), [robot.token]
        if robot.secret:
            timestamp, signature = robot.get_signature()
            url, secrets = f"{url}&timestamp={timestamp}&sign={signature}", [*secrets, robot.secret, signature]
        mentions: JSON = {"isAtAll": False}
        if robot.targets:  # Only an alert's URL can name people.
            mentions["atMobiles"] = robot.targets
        body = {"msgtype": "text", "text": {"content": self.shown(text)}, "at": mentions}
        return Post(url, exactjson.dumps(body), secrets)


class WeCom(_Robot):
    name, plugin, form = "WeCom", NotifyWeComBot, "wecombot://KEY"
    address = NotifyWeComBot.notify_url
    parts, longest, most_bytes = ("key",), 2048, 2048
    refusals = {Temporary: (45009,), Permanent: (93000, 93004, 93008), Business: (44004,)}

    def post(self, to: str, text: str) -> Post:
        body = {"msgtype": "text", "text": {"content": self.shown(text)}}
        return Post(self.account.api_url, exactjson.dumps(body), [self.account.key])


class Feishu(_Robot):
    name, form = "Feishu", "feishu://TOKEN"
    plugin: ClassVar[Any] = NotifyFeishu
    address = NotifyFeishu.notify_url
    parts, longest, code_key = ("token",), 4000, "code"
    refusals = {Temporary: (11232,), Permanent: (19001, 19021, 19022, 19024), Business: (9499,)}

    def post(self, to: str, text: str) -> Post:
        body = {"msg_type": "text", "content": {"text": self.shown(text)}}
        return Post(self.address.format(token=self.account.token), exactjson.dumps(body), [self.account.token])


class Lark(Feishu):
    name, plugin, form = "Lark", NotifyLark, "lark://TOKEN"
    address = NotifyLark.notify_url + "{token}"


class Twilio(Service):
    name, plugin, form = "Twilio", NotifyTwilio, "twilio://ACCOUNT_SID:AUTH_TOKEN@FROM_NUMBER"
    address = NotifyTwilio.notify_sms_url
    parts, longest = ("account_sid", "auth_token", "source"), 640

    def post(self, to: str, text: str) -> Post:
        sid, token = self.account.account_sid, self.account.auth_token
        basic = base64.b64encode(f"{sid}:{token}".encode()).decode()
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Authorization": f"Basic {basic}"}
        body = urlencode({"From": self.account.source, "To": to, "Body": text}).encode()
        return Post(self.account.notify_sms_url.format(sid=sid), body, [basic, token, sid], headers)

    def receipt(self, answer: Any) -> JSON:
        if not isinstance(answer, dict) or not answer.get("sid") or answer.get("error_code"):
            raise self.unconfirmed()
        return {"message_id": answer["sid"]}
