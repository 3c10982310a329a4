"""For protocols that post to one URL and put the verdict in the body, so that a 200 alone proves nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from registry.adapters.base import BadConfig, Config, Fault, NeedsSecret, OutcomeUnknown, Permanent
from registry.adapters.http import replies
from registry.adapters.http.replies import Reply

DESCRIBE_SECONDS = 30.0


def no_verdict(reply: Reply, problem: str, *, reads: bool) -> Fault:
    """The fault for a reply that holds no answer in the protocol. `problem` completes "The reply ..."."""
    if not 200 <= reply.status < 300:
        fault = replies.classify(reply, None, reads=reads)
        # With one URL for all calls, these are about the connector, and no agent can mend them.
        return Permanent(str(fault)) if reply.status in (404, 405, 406, 415) else fault
    fault = reply.lost or Permanent(f"The reply {problem}.")
    return fault if reads else OutcomeUnknown(str(fault), timed_out=fault.timed_out)


def require_secrets(config: Config, secrets: Mapping[str, str]) -> None:
    """Raise `NeedsSecret` unless every secret that the configuration names can be used."""
    try:
        for name in sorted(config.secret_names()):
            secrets[name]
    except Permanent as fault:
        raise NeedsSecret(str(fault)) from None


@contextmanager
def asking(config: Config, secrets: Mapping[str, str], failure: str) -> Iterator[None]:
    """Around asking a live system for its tools. Turns faults into `NeedsSecret` and `BadConfig`."""
    require_secrets(config, secrets)
    try:
        yield
    except Fault as fault:
        raise BadConfig(f"{failure} {fault}") from None
