"""The listening socket and the web server on it."""

import errno
import gc
import resource
import signal
import socket
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress

from django.conf import settings

from reach_project.conf.home import StartError
from reach_project.login.config import is_loopback

BACKLOG = 2048


def add_arguments(parser: ArgumentParser) -> None:
    """The options that `up`, `web` and `demo` share."""
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=_port, default=8000, help="port; 0 picks a free one (default: %(default)s)")
    parser.add_argument("--workers", type=_count, default=1, help="web processes (default: %(default)s)")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError("must be a whole number above zero")
    return int(text)


def _refuse_unsafe(host: str) -> None:
    if not is_loopback(host) and not settings.REACH_PUBLIC_URL.startswith("https://"):
        raise StartError(
            f"Other machines can reach {host or '0.0.0.0'}, and passwords and tokens must not cross the network "
            "readable. Put a TLS proxy in front and set REACH_PUBLIC_URL to its https address, or use --host 127.0.0.1."
        )


def listen(host: str, port: int) -> socket.socket:
    _refuse_unsafe(host)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # The web process of a supervisor that was just killed needs a moment to let the port go.
    give_up = time.monotonic() + 1
    while True:
        try:
            return socket.create_server((host, port), family=family, backlog=BACKLOG)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise StartError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
            if time.monotonic() > give_up:
                raise StartError(f"Port {port} on {host} is in use. Choose another with --port.") from None
            time.sleep(0.05)


def local_address(listener: socket.socket) -> str:
    """The URL at which this machine reaches the socket."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(listener: socket.socket) -> None:
    """Serve until SIGTERM, then finish the requests in flight."""
    import uvicorn

    from reach_project.server.protocol import Protocol

    settings.REACH_BIND_ADDRESS = listener.getsockname()[0]
    _refuse_unsafe(settings.REACH_BIND_ADDRESS)
    config = uvicorn.Config(
        "reach_project.asgi:application",
        loop="uvloop",
        http=Protocol,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,  # Only the admin asks who is calling, and it believes REACH_TRUSTED_PROXIES alone.
        backlog=BACKLOG,
        # Longer than clients and proxies keep an idle connection, so that none sends a write into one we are closing.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=settings.REACH_DRAIN_SECONDS,
    )
    config.load()
    # Each call in flight takes two sockets, and many systems start a process with 1,024.
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
    # Loaded modules are never freed and a call's objects are short-lived, so the collector can skip most work.
    gc.freeze()
    gc.set_threshold(20_000)
    # While a thread works on a large value, the event loop waits this long for the GIL after each system call.
    sys.setswitchinterval(0.0005)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            from reach_project.asgi import application

            application.gateway.stopping = True  # Long polls answer now, or they would hold up the drain.
            await super().shutdown(sockets)

    server = Server(config)
    # After draining, uvicorn raises the signal again, which by default would turn a clean stop into a death.
    signal.signal(signal.SIGTERM, server.handle_exit)
    server.run([listener])
    if not server.started and not server.should_exit:
        raise StartError("The web server did not start; the log above says why.")
