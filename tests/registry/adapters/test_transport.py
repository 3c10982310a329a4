"""The HTTP transport, against servers that send exactly the bytes that a test gives them."""

import asyncio
import base64
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, suppress

import httpx
import pytest
import uvloop

from registry.adapters.http.transport import OnceTransport
from tests.registry.adapters.test_auth import identity

OK = b"HTTP/1.1 200 OK\r\n"
FIRST, SECOND = (OK + b"Content-Length: 3\r\n\r\n" + body for body in (b"one", b"two"))
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
HANG_UP = None


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


class Server:
    """Answers each request with the next script: bytes to send, seconds to wait, and `HANG_UP`."""

    def __init__(self, scripts):
        self.scripts, self.heads, self.connections = list(scripts), [], 0

    async def serve(self, reader, writer):
        self.connections += 1
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                for step in self.scripts.pop(0):
                    if step is HANG_UP:
                        raise ConnectionError
                    if isinstance(step, bytes):
                        writer.write(step)
                        await writer.drain()
                    else:
                        await asyncio.sleep(step)
        writer.close()


class Proxy:
    def __init__(self, answer=b"HTTP/1.1 200 Connected\r\n\r\n"):
        self.answer, self.heads = answer, []

    async def serve(self, reader, writer):
        self.heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.heads[-1].split()[1].split(b":")[1])
        writer.write(self.answer)
        await asyncio.gather(self.copy(reader, far_writer), self.copy(far_reader, writer))

    async def copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()


@asynccontextmanager
async def listening(server, tls=None):
    listener = await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls)
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    yield server
    listener.close()


@asynccontextmanager
async def talking(*scripts):
    async with listening(Server(scripts)) as server, aclosing(OnceTransport()) as transport:
        yield server, transport


async def fetch(transport, url, method="GET", headers=None, body=b""):
    async with asyncio.timeout(5):
        async with aclosing(await transport.send(method, url, headers or {}, body, connect=5)) as response:
            return b"".join([piece async for piece in response])


@pytest.mark.parametrize(
    ("script", "connections"),
    [
        ([FIRST], 1),
        ([step for byte in FIRST for step in (bytes([byte]), 0)], 1),
        ([CHUNKED, b"1 \r\no\r\n", 0.01, b"2;x=y\r\nne\r\n0\r\nTrailer: 1\r\n\r\n"], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", 0.01, b"HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n", FIRST], 1),
        ([b"HTTP/1.1 200\nContent-Length: 3\nX: \xff\n\none"], 1),
        ([b"HTTP/1.0 200 OK\r\n\r\no", 0.01, b"ne", HANG_UP], 2),
        ([OK + b"Connection: close\r\nContent-Length: 3\r\n\r\none"], 2),
        ([FIRST, HANG_UP], 2),
        ([FIRST + FIRST], 2),
        ([FIRST + b"surplus"], 2),
        ([FIRST, 0.01, FIRST], 2),
    ],
)
def test_a_reply_ends_where_it_says_and_no_part_of_it_reaches_the_next_call(run, script, connections):
    async def twice():
        async with talking(script, [SECOND]) as (server, transport):
            first = await fetch(transport, server.url)
            await asyncio.sleep(0.05)
            return first, await fetch(transport, server.url), server.connections

    assert run(twice()) == (b"one", b"two", connections)


@pytest.mark.parametrize(
    "script",
    [
        [HANG_UP],
        [OK, HANG_UP],
        [FIRST[:-1], HANG_UP],
        [CHUNKED, b"3\r\none\r\n", HANG_UP],
        [OK + b"Content-Length : 100\r\n\r\nhalf", HANG_UP],
        [OK + b"Transfer-Encoding : chunked\r\n\r\n4\r\nhalf\r\n", HANG_UP],
        [CHUNKED, b"3\r\none\r\n", 0.01, b"what\r\n"],
        [b"SSH-2.0-OpenSSH\r\n"],
        [b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"],
        [OK + b"Content-Length: 3\r\nContent-Length: 4\r\n\r\nones"],
        [OK + b"X: " + b"x" * 300_000],
        [OK + b"X: y\r\n" * 20_000 + b"Content-Length: 3\r\n\r\none"],
        [CHUNKED + b"0\r\nX: ", 0.01, b"x" * 600_000],
    ],
)
def test_a_broken_reply_is_an_error_at_once_and_is_not_asked_for_again(run, script):
    async def once():
        async with talking(script) as (server, transport):
            with pytest.raises(httpx.ReadError):
                await fetch(transport, server.url, "PUT")
            return len(server.heads)

    assert run(once()) == 1


@pytest.mark.parametrize("late", [[0.2, FIRST], [FIRST[:-1], 0.2, b"e"]], ids=["head", "body"])
def test_a_reply_that_comes_after_its_deadline_is_given_to_nobody(run, late):
    async def give_up_and_go_on():
        async with talking(late, [0.2, SECOND]) as (server, transport):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(fetch(transport, server.url), 0.1)
            return await fetch(transport, server.url)

    assert run(give_up_and_go_on()) == b"two"


def test_a_head_request_gets_no_body_whatever_its_length_says(run):
    async def head_then_get():
        async with talking([FIRST[:-3]], [SECOND]) as (server, transport):
            return await fetch(transport, server.url, "HEAD"), await fetch(transport, server.url)

    assert run(head_then_get()) == (b"", b"two")


def test_a_system_may_refuse_a_large_request_before_it_has_read_it(run):
    async def upload():
        async with talking([b"HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno", 0.3], [SECOND]) as (server, transport):
            refusal = await fetch(transport, server.url, "POST", body=b"x" * 30_000_000)
            return refusal, await fetch(transport, server.url)

    assert run(upload()) == (b"no", b"two")


def test_a_body_that_is_not_read_waits_at_its_sender(run):
    async def read_late():
        script = [OK + b"Content-Length: 20000000\r\n\r\n", b"x" * 20_000_000]
        async with talking(script, [SECOND]) as (server, transport):
            response = await transport.send("GET", server.url, {}, b"", connect=5)
            await asyncio.sleep(0.1)
            sizes = [len(piece) async for piece in response]
            return sizes, await fetch(transport, server.url), server.connections

    sizes, following, connections = run(read_late())
    assert sizes[0] < 5_000_000
    assert (sum(sizes), following, connections) == (20_000_000, b"two", 1)


def test_a_request_is_spelt_as_given_and_repeated_headers_are_all_kept(run):
    async def ask():
        repeats = b"Link: a\r\nLINK: b \r\nSet-Cookie: c=1\r\nSet-Cookie: d=2\r\nContent-Length: 0\r\n\r\n"
        async with talking([OK + "Old: ü\r\n".encode("latin-1") + "New: ü\r\n".encode() + repeats]) as (
            server,
            transport,
        ):
            response = await transport.send("DELETE", f"{server.url}?q=%2F#part", {"X-Name": "é"}, b"", connect=5)
            return server, response.headers

    server, headers = run(ask())
    host = server.url.removeprefix("http://")
    assert server.heads == [
        f"DELETE /?q=%2F HTTP/1.1\r\nHost: {host}\r\nContent-Length: 0\r\nX-Name: é\r\n\r\n".encode()
    ]
    assert (headers["Link"], headers.getall("set-cookie")) == ("a, b", ["c=1", "d=2"])
    assert headers["old"] == headers["new"] == "ü"


@pytest.mark.parametrize("headers", [{"X": "a\r\nY: b"}, {"X": "a\nb"}, {"X\r\nY": "b"}, {"X": "\0"}])
def test_text_cannot_end_its_header(headers):
    async def ask():
        async with talking([FIRST]) as (server, transport):
            with pytest.raises(httpx.ConnectError, match="control character"):
                await fetch(transport, server.url, headers=headers)
            return server.connections

    assert asyncio.run(ask()) == 0


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """The contexts of a server and of a client that trusts it."""
    cert, key = identity()
    (path := tmp_path_factory.mktemp("tls") / "server.pem").write_text(key + cert)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(path)
    return server, ssl.create_default_context(cadata=cert)


@pytest.mark.parametrize("size", [400_000, 600_000, 900_000])
@pytest.mark.parametrize("states_length", [True, False])
def test_a_large_reply_over_tls_is_whole_though_its_server_closed_before_it_was_read(run, tls, size, states_length):
    def answer_and_close(listener):
        with tls[0].wrap_socket(listener.accept()[0], server_side=True) as line:
            line.recv(1000)
            line.sendall(OK + (b"Content-Length: %d\r\n\r\n" % size if states_length else b"\r\n") + b"x" * size)

    async def read_slowly(port):
        async with aclosing(OnceTransport(tls=tls[1])) as transport:
            read = 0
            async for piece in await transport.send("GET", f"https://127.0.0.1:{port}", {}, b"", connect=5):
                read += len(piece)
                await asyncio.sleep(0.02)
            return read

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as thread:
        thread.submit(answer_and_close, listener)
        assert run(read_slowly(listener.getsockname()[1])) == size


@pytest.mark.parametrize("proxy_has_tls", [False, True])
def test_tls_passes_through_a_proxy_which_alone_gets_its_login(run, tls, proxy_has_tls):
    async def twice():
        async with (
            listening(Server([[FIRST], [SECOND]]), tls[0]) as server,
            listening(Proxy(), tls[0] if proxy_has_tls else None) as proxy,
            aclosing(OnceTransport(tls=tls[1], proxy=proxy.url.replace("//", "//ana:p%40ss@"))) as transport,
        ):
            return [await fetch(transport, f"{server.url}/a") for _ in range(2)], server, proxy

    bodies, server, proxy = run(twice())
    host, login = server.url.removeprefix("https://"), base64.b64encode(b"ana:p@ss").decode()
    assert bodies == [b"one", b"two"]
    assert proxy.heads == [
        f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\nProxy-Authorization: Basic {login}\r\n\r\n".encode()
    ]
    assert server.heads == [f"GET /a HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()] * 2


@pytest.mark.parametrize(
    ("answer", "trusts", "cause"),
    [(b"HTTP/1.1 407 Who\r\nContent-Length: 2\r\n\r\nno", True, "proxy"), (OK + b"\r\n", False, "not trusted")],
)
def test_a_tunnel_that_fails_has_delivered_nothing(run, tls, answer, trusts, cause):
    async def once():
        async with (
            listening(Server([[FIRST]]), tls[0]) as server,
            listening(Proxy(answer)) as proxy,
            aclosing(OnceTransport(tls=tls[1] if trusts else None, proxy=proxy.url)) as transport,
        ):
            with pytest.raises(httpx.ConnectError, match=cause):
                await fetch(transport, server.url)
            return server.heads

    assert run(once()) == []
