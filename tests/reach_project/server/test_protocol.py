"""Keeping a write back for a moment loses none, and changes no order."""

import asyncio
import socket
from contextlib import asynccontextmanager

import uvicorn
import uvloop

from reach_project.server.protocol import Protocol

START = {"type": "http.response.start", "status": 200}


@asynccontextmanager
async def talking_to(application):
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(application, http=Protocol, ws="none", lifespan="off", log_config=None))
    serving = asyncio.create_task(server.serve([listener]))
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    async with asyncio.timeout(10):
        yield reader, writer
    writer.close()
    server.should_exit = True
    await serving


def test_a_head_and_each_piece_arrive_while_the_rest_is_yet_to_come():
    async def stream():
        go_on = asyncio.Queue()

        async def application(scope, receive, send):
            await send(START)
            await go_on.get()
            await send({"type": "http.response.body", "body": b"one", "more_body": True})
            await go_on.get()
            await send({"type": "http.response.body", "body": b"two"})

        async with talking_to(application) as (reader, writer):
            writer.write(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
            head = await reader.readuntil(b"\r\n\r\n")
            go_on.put_nowait(None)
            first = await reader.readuntil(b"one\r\n")
            go_on.put_nowait(None)
            return head[:12], first, await reader.read()

    assert uvloop.run(stream()) == (b"HTTP/1.1 200", b"3\r\none\r\n", b"3\r\ntwo\r\n0\r\n\r\n")


def test_a_sender_that_waits_for_leave_gets_it_and_a_bad_request_gets_its_answer():
    async def echo(scope, receive, send):
        body = (await receive())["body"]
        await send(START | {"headers": [(b"content-length", b"4")]})
        await send({"type": "http.response.body", "body": body})

    async def ask():
        async with talking_to(echo) as (reader, writer):
            writer.write(b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
            leave = await reader.readuntil(b"\r\n\r\n")
            writer.write(b"ping")
            answer = await reader.readuntil(b"ping")
            writer.write(b"?\r\n\r\n")
            return [each[9:12] for each in (leave, answer, await reader.read())]

    assert uvloop.run(ask()) == [b"100", b"200", b"400"]
