"""Each agent's share of the large results that one process stores in the ledger, where they stay for a week.

A result's size is known only once its call has run, and then it must be kept. So the share stops later calls.
"""

import math
import time

from django.conf import settings

from gateway.domain.answers import Refusal
from permissions.live import Caller
from registry.adapters.shares import LARGE_BYTES

PERIOD_SECONDS = 60


class KeptResults:
    def __init__(self) -> None:
        self._periods: dict[tuple[int, str], tuple[float, int]] = {}  # By owner: when it ends, and its bytes.

    def count(self, caller: Caller, size: int) -> None:
        if size <= LARGE_BYTES:
            return
        now = time.monotonic()
        self._periods = {owner: period for owner, period in self._periods.items() if period[0] > now}
        for owner in _shares(caller):
            ends, used = self._periods.get(owner, (now + PERIOD_SECONDS, 0))
            self._periods[owner] = ends, used + size

    def seconds_to_wait(self, caller: Caller) -> int:
        """Zero unless the caller has used up a share."""
        if not self._periods:
            return 0
        wait = 0
        for owner, share in _shares(caller).items():
            ends, used = self._periods.get(owner, (0, 0))
            if used >= share:
                wait = max(wait, math.ceil(ends - time.monotonic()))
        return wait

    def require_room(self, caller: Caller) -> None:
        """Raises `Refusal`."""
        if seconds := self.seconds_to_wait(caller):
            message = f"This caller's large results have used up its share of storage for now. Wait {seconds} s."
            raise Refusal("rate_limited", message, retry_after=seconds, why="its share of the stored results")


def _shares(caller: Caller) -> dict[tuple[int, str], int]:
    """Each person who has signed in to a shared agent has a share within the agent's."""
    shares = {(caller.agent_id, ""): settings.REACH_MAX_LOG_BYTES // 2}
    if caller.client:
        shares[caller.agent_id, caller.person] = settings.REACH_MAX_LOG_BYTES // 8
    return shares
