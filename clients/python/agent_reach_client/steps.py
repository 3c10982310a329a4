"""What an operation asks its client to do.

An operation is a generator that yields steps and does no I/O, so the sync and async clients share all their logic.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")


@dataclass
class Send:
    """Gives the `httpx.Response`, or the `httpx.RequestError` that came instead."""

    method: str
    path: str
    options: dict[str, Any]


@dataclass
class Sleep:
    seconds: float


@dataclass
class Invoke:
    """Gives what the application's function returns. The async client awaits that if it must."""

    function: Callable[[], Any]


@dataclass
class Exclusive:
    """Runs an operation in only one of the client's threads or tasks at a time. Gives its `ReachError`, if any."""

    operation: "Operation[None]"


Step: TypeAlias = Send | Sleep | Invoke | Exclusive
Operation: TypeAlias = Generator[Step, Any, T]
