"""One blocking connection to a broker. It sends a message once, and says what each failure proves."""

import socket
import ssl
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import amqp.exceptions
from kombu.connection import Connection
from kombu.messaging import Producer

from registry.adapters.base import JSON, Fault, NotDelivered, OutcomeUnknown, Permanent
from registry.adapters.pools import is_quiet, shut_down
from registry.adapters.queue.urls import Target

REFUSED = "The broker refused the gateway's credentials, or has no such virtual host or database."
FORBIDDEN = "The gateway's account may not publish there."
_IDLE_SECONDS = 30  # Firewalls forget a quiet connection, and a write on one of those has an unknown outcome.


@dataclass(frozen=True)
class Envelope:
    exchange: str
    routing_key: str
    body: bytes
    headers: JSON
    id: str


class Sender(ABC):
    def __init__(self, target: Target, ca: str) -> None:
        self.target, self.ca = target, ca
        self.socket: socket.socket | None = None
        self._connection: Any = None
        self._producer: Any = None
        self._used, self._interrupted = 0.0, False

    @abstractmethod
    def options(self, seconds: float) -> JSON:
        """For kombu's `Connection`."""

    @abstractmethod
    def refusal(self, error: Exception, *, connecting: bool) -> Fault | None:
        """The fault, where the error is the broker's own word that it took nothing."""

    def channel(self, connection: Any) -> Any:
        return connection.default_channel

    def open(self, host: str, seconds: float) -> None:
        target = self.target
        place = {"port": target.port, "virtual_host": target.space, "userid": target.user or None}
        host = f"[{host}]" if ":" in host and not target.redis else host
        try:
            self._connection = Connection(
                host, **place, password=target.password or None, connect_timeout=seconds, **self.options(seconds)
            )
            self._connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            self._producer = Producer(self.channel(self._connection), auto_declare=False)
        except Exception as error:  # Libraries' messages hold the address, so only the class counts.
            self.close()
            cause = error if isinstance(error, OSError) else error.__context__
            why = "its TLS certificate is not trusted" if isinstance(cause, ssl.SSLCertVerificationError) else ""
            lost = NotDelivered(
                f"The broker could not be reached: {why or 'the connection failed'}.",
                timed_out=isinstance(cause, TimeoutError),
            )
            raise self.refusal(error, connecting=True) or lost from None
        self._used = time.monotonic()

    def is_sound(self) -> bool:
        if not self.socket or self.socket.fileno() < 0 or time.monotonic() - self._used > _IDLE_SECONDS:
            return False
        return is_quiet(self.socket)

    def publish(self, envelope: Envelope) -> None:
        try:
            self._producer.publish(
                envelope.body,
                exchange=envelope.exchange,
                routing_key=envelope.routing_key,
                headers=dict(envelope.headers),
                message_id=envelope.id,
                content_type="application/json",
                content_encoding="utf-8",
                delivery_mode=2,
                mandatory=True,
                retry=False,
            )
        except Exception as error:
            lost = OutcomeUnknown("The broker did not confirm the message.")
            raise self.refusal(error, connecting=False) or lost from None
        self._used = time.monotonic()

    def watch(self, found: "socket.socket") -> None:
        """From here on, `interrupt` keeps each deadline."""
        self.socket = found
        if self._interrupted:
            shut_down(self.socket)

    def interrupt(self) -> None:
        """From any thread: make whatever waits on the broker fail now."""
        self._interrupted = True
        shut_down(self.socket)

    def close(self) -> None:
        """Never waits for the broker."""
        shut_down(self.socket)
        if self._connection:
            with suppress(Exception):
                self._connection.collect(socket.getdefaulttimeout())  # It sets the process's default to this.
        if self.socket:
            self.socket.close()
        self.socket = self._connection = self._producer = None


class AmqpSender(Sender):
    def options(self, seconds: float) -> JSON:
        tls = {"context": {"check_hostname": True, "cadata": self.ca or None}, "server_hostname": self.target.host}
        return {"transport": "pyamqp", "ssl": self.target.tls and tls, "transport_options": {"confirm_publish": True}}

    def open(self, host: str, seconds: float) -> None:
        if not self.target.password:  # kombu would try `guest`.
            raise Permanent("The connector has no password for the broker.")
        super().open(host, seconds)

    def channel(self, connection: Any) -> Any:
        self.watch(connection.connection.sock)
        channel = connection.connection.channel()
        channel.confirm_select()  # Or the first publish would, and a failure in it would pass for a lost message.
        channel._confirm_selected = True
        return channel

    def refusal(self, error: Exception, *, connecting: bool) -> Fault | None:
        code = error.reply_code if isinstance(error, amqp.exceptions.AMQPError) else None
        if connecting:
            return Permanent(REFUSED) if code in (403, 530) else None
        if isinstance(error, amqp.exceptions.MessageNacked):
            # One queue may have refused it and another taken it, or a queue failed after it had stored it.
            return OutcomeUnknown("The broker would not confirm the message, as when a queue is full.")
        causes = {
            312: "No queue takes this message, so the broker returned it.",
            403: FORBIDDEN,
            404: "The broker has no such exchange.",
            406: "The broker refused the message, as when it is too large.",
        }
        return Permanent(causes[code]) if code in causes else None
