"""The CPU of an MCP call beside that of a REST call: `python -m bench.mcp [SECONDS]`. Prints Markdown."""

import statistics
import sys

from bench.calls import read, write
from bench.load import SUCCEEDED, measure, table
from bench.rig import Rig

ROUNDS, TARGET = 5, 1.5
MODERN, EARLIER = "2026-07-28", "2025-11-25"
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1"},
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
}


def over_mcp(call, revision):
    """The same call as the official clients send it, and the options of `measure` for it."""
    name = call(0)["tool"].replace(".", "__")
    headers = f"Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: {revision}\r\n"
    if revision == MODERN:
        headers += f"Mcp-Method: tools/call\r\nMcp-Name: {name}\r\n"

    def message(n):
        body = call(n)
        meta = {key: body[key] for key in body.keys() - {"tool", "params"}} | (ENVELOPE if revision == MODERN else {})
        params = {"name": name, "arguments": body["params"], "_meta": meta}
        return {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params}

    return message, {"headers": headers, "expect": (*SUCCEEDED, b'"isError":false')}


def main(seconds=3.0):
    with Rig() as rig:
        rig.start()
        agent = rig.agent("bench", rig.connector("erp", rig.spawn("bench.upstream")[0]))
        tokens = [agent.session(user=f"user{n}").token for n in range(32)]
        rows, errors = [], 0
        for kind, call in {"Read": read, "Write with a key": write}.items():
            doors = {"REST": ("/v1/calls", call, {})}
            doors |= {f"MCP {revision}": ("/mcp", *over_mcp(call, revision)) for revision in (MODERN, EARLIER)}
            cpu, wrong = {door: [] for door in doors}, dict.fromkeys(doors, 0)
            # Rounds take turns, so that a noisy neighbour hurts all alike. The first only warms up.
            for _ in range(1 + ROUNDS):
                for door, (path, body, options) in doors.items():
                    run = measure(rig.watched, rig.url + path, tokens, body, connections=32, seconds=seconds, **options)
                    cpu[door].append(run.cpu_ms("web"))
                    wrong[door] += run.errors.total()
            middle = {door: statistics.median(found[1:]) for door, found in cpu.items()}
            rows += [
                [kind, door, f"{ms:.2f}", f"{ms / middle['REST']:.2f}", wrong[door]] for door, ms in middle.items()
            ]
            errors += sum(wrong.values())
        table(["32 connections", "Door", "CPU ms per call", f"× REST (target {TARGET})", "Wrong replies"], *rows)
    return bool(errors)


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
