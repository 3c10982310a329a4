"""Runs kombu's blocking calls on a connector's own threads, within a deadline, and knows whether a message left."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from registry.adapters.base import BadConfig, Fault, Limits, NotDelivered, OutcomeUnknown, Permanent
from registry.adapters.pools import Attempt, ThreadedPool
from registry.adapters.queue.senders import AmqpSender, Envelope, Sender
from registry.adapters.queue.urls import Target


def sender_class(target: Target) -> type[Sender]:
    """Raises `BadConfig`."""
    if not target.redis:
        return AmqpSender
    try:
        from registry.adapters.queue.redis import RedisSender
    except ModuleNotFoundError:
        raise BadConfig("A Redis URL needs the extra `redis`. Install django-agent-reach[redis].") from None
    return RedisSender


class _Attempt(Attempt):
    def late(self) -> Fault:
        if self.committed:
            return OutcomeUnknown("The broker did not confirm the message in time.", timed_out=True)
        return NotDelivered("The broker could not be reached in time.", timed_out=True)

    def go_on(self, sender: Sender) -> float:
        """The seconds left."""
        self.attach(sender)
        if (left := self.deadline - time.monotonic()) <= 0:
            raise self.late()
        return left


class Pool(ThreadedPool[Sender]):
    patience = math.inf

    def __init__(self, target: Callable[[], Target], ca: str, limits: Limits, size: int) -> None:
        super().__init__(size, "reach-queue")
        self._target, self._ca, self._limits = target, ca, limits
        self._running: set[_Attempt] = set()

    async def run(self, envelope: Envelope | None, seconds: float) -> None:
        """Publish, or without an envelope only log in afresh. Raises a `Fault`."""
        attempt = _Attempt(seconds)
        self._running.add(attempt)
        try:
            await self._run(attempt, lambda: self._work(attempt, envelope))
        finally:
            self._running.discard(attempt)

    async def aclose(self, *, wait: bool = True) -> None:
        for attempt in self._running:
            attempt.abandon()
        await super().aclose(wait=wait)

    def _work(self, attempt: _Attempt, envelope: Envelope | None) -> None:
        if envelope is None:
            return self._open(attempt).close()
        sender = self._reuse(Sender.is_sound) or self._open(attempt)
        try:
            if sender.target.redis and envelope.exchange:
                raise Permanent("Redis has no exchanges, so this tool must name a `queue`.")
            attempt.go_on(sender)
            attempt.commit()
            sender.publish(envelope)
        except Fault:
            sender.close()
            raise
        attempt.attach(None)
        return self._give_back(sender)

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
