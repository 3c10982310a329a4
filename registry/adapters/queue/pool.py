"""Runs kombu's blocking calls on a connector's own threads, within a deadline, and knows whether a message left."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from registry.adapters.base import BadConfig, Fault, Limits, NotDelivered, OutcomeUnknown, Permanent
from registry.adapters.queue.senders import AmqpSender, Envelope, Sender
from registry.adapters.queue.urls import Target

_NO_TIME = "The broker could not be reached in time."


def sender_class(target: Target) -> type[Sender]:
    """Raises `BadConfig`."""
    if not target.redis:
        return AmqpSender
    try:
        from registry.adapters.queue.redis import RedisSender
    except ModuleNotFoundError:
        raise BadConfig("A Redis URL needs the extra `redis`. Install django-agent-reach[redis].") from None
    return RedisSender


class _Attempt:
    """Under its lock, either the thread begins to send or the caller gives up, and the other then knows."""

    def __init__(self, seconds: float) -> None:
        self.deadline, self.lock = time.monotonic() + seconds, threading.Lock()
        self.sender: Sender | None = None
        self.sent = self.abandoned = False

    def go_on(self, sender: Sender | None, *, sends: bool = False) -> float:
        """The seconds left."""
        with self.lock:
            if self.abandoned or (left := self.deadline - time.monotonic()) <= 0:
                raise NotDelivered(_NO_TIME, timed_out=True)
            self.sender, self.sent = sender, sends
            return left

    def abandon(self) -> None:
        with self.lock:
            self.abandoned = True
            if self.sender:
                self.sender.interrupt()


class Pool:
    def __init__(self, target: Callable[[], Target], ca: str, limits: Limits, size: int) -> None:
        self._target, self._ca, self._limits = target, ca, limits
        self._threads = ThreadPoolExecutor(size, "reach-queue")
        self._idle: list[Sender] = []
        self._running: set[_Attempt] = set()

    async def run(self, envelope: Envelope | None, seconds: float) -> None:
        """Publish, or without an envelope only log in afresh. Raises a `Fault`."""
        attempt = _Attempt(seconds)
        self._running.add(attempt)
        try:
            async with asyncio.timeout(seconds):
                await asyncio.get_running_loop().run_in_executor(self._threads, self._work, attempt, envelope)
        except TimeoutError:
            attempt.abandon()
            if attempt.sent:
                raise OutcomeUnknown("The broker did not confirm the message in time.", timed_out=True) from None
            raise NotDelivered(_NO_TIME, timed_out=True) from None
        except asyncio.CancelledError:
            attempt.abandon()
            raise
        finally:
            self._running.discard(attempt)

    async def close(self) -> None:
        for attempt in self._running:
            attempt.abandon()
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._threads.shutdown()
        while self._idle:
            self._idle.pop().close()

    def _work(self, attempt: _Attempt, envelope: Envelope | None) -> None:
        if envelope is None:
            return self._open(attempt).close()
        sender = self._reuse() or self._open(attempt)
        try:
            if sender.target.redis and envelope.exchange:
                raise Permanent("Redis has no exchanges, so this tool must name a `queue`.")
            attempt.go_on(sender, sends=True)
            sender.publish(envelope)
        except Fault:
            sender.close()
            raise
        with attempt.lock:
            attempt.sender = None
        return self._idle.append(sender)

    def _reuse(self) -> Sender | None:
        with suppress(IndexError):
            while not (sender := self._idle.pop()).is_sound():
                sender.close()
            return sender
        return None

    def _open(self, attempt: _Attempt) -> Sender:
        target = self._target()
        try:
            sender = sender_class(target)(target, self._ca)
        except BadConfig as bad:
            raise Permanent(str(bad)) from None
        addresses = target.addresses(self._limits)
        # The very addresses that were checked. Under TLS, the certificate ties the name to its server instead.
        *others, last = [target.host] if target.tls else addresses
        for host in others:
            with suppress(NotDelivered):
                sender.open(host, attempt.go_on(sender) / 2)
                return sender
        sender.open(last, attempt.go_on(sender))
        return sender
