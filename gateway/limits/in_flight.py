"""One process's caps on calls and bytes in flight."""

import asyncio
import time
from collections import Counter

from django.conf import settings

from gateway.domain.answers import Refusal
from permissions.live import Caller
from registry.adapters import shares

WAIT_SECONDS = 1
BYTES_WAIT_SECONDS = 5


def assign(claim: shares.Claim, caller: Caller) -> None:
    """Each person who has signed in to a shared agent has a share within the agent's."""
    claim.agent = caller.agent
    if caller.client:
        claim.person = caller.person


async def reserve_bytes(claim: shares.Claim, size: int) -> None:
    """Raises `Refusal`."""
    try:
        async with asyncio.timeout(BYTES_WAIT_SECONDS):
            await claim.reserve(size)
    except TimeoutError:
        raise _too_many_bytes() from None


def _too_many_bytes() -> Refusal:
    message = "This caller has as many large requests and replies in flight as it may. Send fewer at once."
    return Refusal("rate_limited", message, retry_after=1, why="its share of the bytes in flight")


async def wait_for_room(since: float) -> bool:
    """Pause before another try for a slot. False once the wait is over."""
    left = since + WAIT_SECONDS - time.monotonic()
    if left > 0:
        await asyncio.sleep(min(left, 0.05))
    return left > 0


class Slots:
    def __init__(self) -> None:
        self.most: int = settings.REACH_MAX_CALLS_IN_FLIGHT
        self.taken: Counter[str] = Counter()
        self.people: Counter[str] = Counter()  # By agent and person, for those who have a call in flight.
        self.total = 0


class Slot:
    """One call's place among the slots. It is taken only if the call is about to be sent, and given back on exit."""

    def __init__(self, slots: Slots) -> None:
        self._slots, self._system, self._person = slots, "", ""

    def __enter__(self) -> "Slot":
        return self

    def __exit__(self, *_: object) -> None:
        self.give_back()

    async def take(self, system: str, caller: Caller, own_share: int | None) -> None:
        """Raises `Refusal`. One system can have half of the slots, so that one which hangs leaves room for others."""
        self.give_back()
        slots, since, claim = self._slots, time.monotonic(), shares.current()
        while claim and claim.is_past_share:
            if not await wait_for_room(since):
                raise _too_many_bytes()
        while slots.total >= slots.most or slots.taken[system] * 2 >= slots.most:
            if slots.total >= slots.most or not await wait_for_room(since):
                raise Refusal("unavailable", "The gateway has as many calls in flight as it may.", retry_after=1)
        if own_share:
            person = f"{caller.agent_id}:{caller.person}"
            if slots.people[person] >= own_share:
                raise Refusal("rate_limited", "This person has as many calls in flight as they may.", retry_after=1)
            self._person = person
            slots.people[person] += 1
        self._system = system
        slots.taken[system] += 1
        slots.total += 1

    def give_back(self) -> None:
        if self._person:
            self._slots.people -= Counter([self._person])  # Unlike `-= 1`, this leaves no entry at zero.
            self._person = ""
        if self._system:
            self._slots.taken[self._system] -= 1
            self._slots.total -= 1
            self._system = ""
