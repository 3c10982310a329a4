"""A connection to Redis, where a queue is a list and the reply to LPUSH confirms a message."""

import socket
from typing import Any, cast

import redis
from kombu.transport import redis as stock
from redis.backoff import NoBackoff
from redis.retry import Retry

from registry.adapters.base import JSON, Fault, NotDelivered, Permanent, Temporary
from registry.adapters.queue.senders import FORBIDDEN, REFUSED, Sender


class _Watched:
    """Hands its socket to the sender, and never dials a second time: the sender decides whether to."""

    def __init__(self, sender: Sender, **options: Any) -> None:
        super().__init__(**options)
        self.sender = sender

    def _connect(self) -> socket.socket:
        if self.sender.socket:
            raise _Stale
        found: socket.socket = super()._connect()  # type: ignore[misc]
        found.settimeout(None)  # It was the first call's deadline, and later calls have their own.
        cast(Any, self).socket_timeout = None
        self.sender.watch(found)
        return found


class _Stale(Exception):
    pass


class _Plain(_Watched, redis.Connection):
    pass


class _Secure(_Watched, redis.SSLConnection):
    pass


class _Channel(stock.Channel):
    def _create_client(self, asynchronous: bool = False) -> Any:
        """kombu would log in on one connection and publish on another."""
        return super()._create_client()  # type: ignore[no-untyped-call]

    def _connparams(self, asynchronous: bool = False) -> JSON:
        sender: Sender = self.connection.client.transport_options["sender"]
        tls = {"ssl_cert_reqs": "required", "ssl_check_hostname": True, "ssl_ca_data": sender.ca or None}
        own = {"sender": sender, "retry": Retry(NoBackoff(), 0), "health_check_interval": 0, "protocol": 2}
        own |= {"connection_class": _Secure, **tls} if sender.target.tls else {"connection_class": _Plain}
        return dict(super()._connparams(asynchronous), **own)  # type: ignore[no-untyped-call]


class _Transport(stock.Transport):
    Channel = _Channel


class RedisSender(Sender):
    def options(self, seconds: float) -> JSON:
        waits = {"socket_connect_timeout": seconds, "socket_timeout": seconds}
        return {"transport": _Transport, "transport_options": {"sender": self, "max_retries": 0, **waits}}

    def refusal(self, error: Exception, *, connecting: bool) -> Fault | None:
        errors = redis.exceptions
        if isinstance(error, _Stale):
            return NotDelivered("The broker closed the connection.")
        if isinstance(error, errors.OutOfMemoryError | errors.ReadOnlyError | errors.BusyLoadingError):
            return Temporary("The broker takes no messages now: it is full, loading or read-only.")
        if isinstance(error, errors.AuthenticationError) or (connecting and isinstance(error, errors.ResponseError)):
            return Permanent(REFUSED)
        if isinstance(error, errors.NoPermissionError):
            return Permanent(FORBIDDEN)
        if isinstance(error, errors.ResponseError):
            return Permanent("The broker refused the message, as when the queue's key is not a list.")
        return None
