"""What the drill does to a gateway. It signals only processes that it started itself."""

import json
import time
from contextlib import suppress

import psutil
import psycopg

from bench.cluster import Cluster
from bench.rig import DOCUMENT
from tests.stack import wait_for

# In turn: past the ledger's deadlines, within them, and past a lease.
FREEZE_SECONDS = (7, 1, 18, 3)
# One over the limit of a reply, and three under it.
BIG_REPLY_BYTES = (12_000_000, 1_000_000, 4_000_000, 9_000_000)


class Faults:
    def __init__(self, stack, connector):
        self.stack, self.connector, self.clustered = stack, connector, isinstance(stack, Cluster)
        self.big_replies = []  # The sizes of the system's next replies.
        killed = stack.faults if self.clustered else ["web", "worker", "database", "broker"]
        self.kinds = [*killed, "frozen web", "frozen database", "big replies", "apply"]

    def strike(self, kind, turn):
        """`turn` counts the earlier faults of this kind."""
        if kind == "big replies":
            self.big_replies.extend(BIG_REPLY_BYTES)
        elif kind == "apply":
            self.apply(turn)
        elif kind.startswith("frozen "):
            name, seconds = kind.removeprefix("frozen "), FREEZE_SECONDS[turn % len(FREEZE_SECONDS)]
            wait_for(lambda: self.freeze(name, seconds), f"the {name}")
        elif self.clustered:
            self.stack.strike(kind)
        else:
            wait_for(lambda: self.kill(kind), f"the {kind}")

    def process(self, name):
        if self.clustered:
            self.stack.revive()
            server = self.stack.database if name == "database" else self.stack.nodes[name][0]
            return psutil.Process(server.process.pid)
        return self.stack.postmaster() if name == "database" else self.stack.children(name)[0]

    def kill(self, name):
        """False while the last fault has left nothing to kill."""
        with suppress(psutil.NoSuchProcess, OSError, IndexError, ValueError, psycopg.Error):
            if name == "broker":
                with self.stack.connect() as broker:
                    broker.execute("SELECT pgmq.purge_queue(queue_name) FROM pgmq.list_queues()")
            else:
                self.process(name).kill()
            return True
        return False

    def freeze(self, name, seconds):
        """SIGSTOP a process and all below it, so that its connections stay open and say nothing."""
        frozen = []
        try:
            parent = self.process(name)
            parent.suspend()  # First, so that it starts no child meanwhile.
            frozen = [parent]
            frozen += parent.children(recursive=True)
            for process in frozen:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            time.sleep(seconds)
            return True
        except (psutil.NoSuchProcess, OSError, IndexError, ValueError):
            return False
        finally:
            for process in frozen:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def apply(self, turn):
        """Change the connector that is under load, and a role, so that every process reloads its policy."""
        (self.stack.folder / "api.json").write_text(json.dumps(DOCUMENT))
        connector = {"type": "rest", "openapi": "api.json", "tools": {"write": {"risk": "write"}}, **self.connector}
        connector["timeout"] += 0.1 * (turn % 2 + 1)
        role = {"grants": [{"tools": ["erp.read"], "when": f"params.id > {turn}"}]}
        file = self.stack.folder / "reach.yaml"
        file.write_text(json.dumps({"connectors": {"erp": connector}, "roles": {"applied": role}}))
        done = self.stack.run("apply", file, "--overwrite")
        assert "Applied." in done.stderr, done.stderr
