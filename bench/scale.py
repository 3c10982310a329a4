"""Whether more web processes give one connector more calls: `python -m bench.scale [REVISION]`. Prints Markdown.

A trigger adds 5 ms to each commit of the ledger, with its locks held, as a distant synchronous standby would. Each
process has few callers, so that they wait for commits and locks and not for a core.
"""

import asyncio
import os
import subprocess
import sys

import uvloop

from bench.calls import Bench, read
from bench.load import drive, table
from bench.rig import Rig
from tests.stack import Stack

PROCESSES = (1, 2, 4)
CALLERS, SECONDS = 2, 3

SLOW_COMMITS = """
CREATE FUNCTION slow_commit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.005); RETURN NULL; END';
CREATE TRIGGER slow_commit AFTER INSERT ON audit_pending EXECUTE FUNCTION slow_commit();
"""


async def load(urls, tokens, seconds):
    """Calls a second and the worst P95, with one token for each process."""
    pairs = zip(urls, tokens, strict=False)
    runs = await asyncio.gather(
        *(drive(url, [token], read, connections=CALLERS, seconds=seconds) for url, token in pairs)
    )
    assert not any(run.errors for run in runs)
    return f"{sum(run.rate for run in runs):.0f} ({max(run.ms(0.95) for run in runs):.0f})"


def main():
    with Rig() as rig:
        bench = Bench(rig.start())
        urls = [bench.calls]
        while len(urls) < max(PROCESSES):
            node = rig.enter_context(Stack(home=rig.stack.home))
            urls.append(f"{node.start(command='web').url}/v1/calls")
        agents = [rig.agent(f"caller{n}", bench.tools).token for n in range(len(urls))]
        with rig.stack.connect() as database:
            database.execute(SLOW_COMMITS)
        uvloop.run(load(urls, agents, 1))
        table(
            ["Calls/s to one connector (P95 ms), by web processes", *PROCESSES],
            *(
                [name, *(uvloop.run(load(urls[:count], tokens, SECONDS)) for count in PROCESSES)]
                for name, tokens in {"An agent for each process": agents, "One agent on all": bench.tokens}.items()
            ),
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        from bench.against import checkout

        with checkout(sys.argv[1]) as tree:
            subprocess.run(
                [sys.executable, "-P", __file__], cwd=tree, env=os.environ | {"PYTHONPATH": tree}, check=True
            )
    else:
        main()
