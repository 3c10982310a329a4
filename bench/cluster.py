"""A production deployment on loopback: two each of web, worker and beat, behind nginx, with no REACH_HOME."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psycopg

from bench import servers
from bench.rig import Rig
from tests.stack import REACH, Stack

BROKERS = {"redis": servers.Redis, "rabbitmq": servers.RabbitMQ, "database": None}


def add_arguments(parser):
    parser.add_argument("--pgbouncer", action="store_true", help="put PgBouncer, in transaction mode, in between")
    parser.add_argument("--broker", choices=BROKERS, default="redis")


class Node(servers.Server):
    unprivileged = False

    def __init__(self, kind, env):
        super().__init__()
        self.kind, self.env = kind, env

    def command(self):
        return [*REACH, self.kind, *(["--port", str(self.port)] if self.kind == "web" else [])]

    def is_ready(self):
        if self.kind != "web":
            return True
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{self.port}/readyz", trust_env=False).is_success
        return False


class Cluster(Stack):
    def __init__(self, pgbouncer=False, broker="redis", proxy_changes=None):
        super().__init__()
        self.wanted, self.running = (pgbouncer, BROKERS[broker], proxy_changes), ExitStack()
        self.nodes, self.turns, self.crashes = {}, {}, 0
        # Where a node would keep state, if it kept any.
        self.home.mkdir()
        del self.env["REACH_HOME"]
        self.env |= {"HOME": str(self.home), "XDG_DATA_HOME": ""}
        self.env |= dict(line.split("=", 1) for line in self.run("keys", "new").stdout.split())
        self.env["REACH_AUDIT_CHECKPOINT_FILE"] = str(self.folder / "checkpoints.jsonl")

    def start(self):
        (pgbouncer, broker, proxy_changes), own = self.wanted, self.running.enter_context
        self.database = own(servers.Postgres()).start()
        self.env["DATABASE_URL"] = self.database.create("reach")
        if pgbouncer:
            self.pooler = own(servers.PgBouncer(self.database)).start()
            self.env["DATABASE_URL"] = self.database.url("reach", port=self.pooler.port)
        self.broker = broker and own(broker()).start()
        self.env["BROKER_URL"] = self.broker.url if broker else ""
        self.nodes = {kind: [own(Node(kind, self.env)) for _ in range(2)] for kind in ("web", "worker", "beat")}
        self.proxy = own(servers.Nginx([node.port for node in self.nodes["web"]], proxy_changes)).start()
        self.url = self.env["REACH_PUBLIC_URL"] = self.proxy.url
        self.env["REACH_TRUSTED_PROXIES"] = "127.0.0.1"
        with ThreadPoolExecutor() as together:
            list(together.map(self.run, ["migrate", "migrate"]))
        for node in [node.launch() for node in self.all_nodes]:
            node.wait()
        self.run("doctor", "--wait", 60)
        return self

    def stop(self):
        for node in self.all_nodes:
            if node.process:
                node.kill()  # Draining is for the rolling restart to check.
        self.running.close()

    @property
    def all_nodes(self):
        return [node for nodes in self.nodes.values() for node in nodes]

    @property
    def log(self):
        return "".join(f"--- {node.kind}\n{node.log[-1500:]}" for node in self.all_nodes)

    def connect(self):
        return psycopg.connect(self.database.url("reach"), autocommit=True)

    @property
    def faults(self):
        return [*self.nodes, "database", "broker", *["pooler"] * self.wanted[0]]

    def strike(self, fault):
        """Kill one of its kind, each in turn, and start it again as a service manager would."""
        self.revive()
        if fault == "broker" and not self.broker:
            with self.connect() as broker:
                broker.execute("SELECT pgmq.purge_queue(queue_name) FROM pgmq.list_queues()")
            return
        turn = self.turns[fault] = self.turns.get(fault, 0) + 1
        target = self.nodes[fault][turn % 2] if fault in self.nodes else getattr(self, fault)
        target.kill()
        target.start()

    def revive(self):
        """A node that was starting just as the database went says so and ends. Any other end is a crash."""
        for node in self.all_nodes:
            if node.process.poll() is not None:
                if "Cannot use the database" not in node.log.strip().rpartition("\n")[2]:
                    self.crashes += 1
                    print(f"A {node.kind} ended with {node.process.returncode}:\n{node.log[-3000:]}", file=sys.stderr)
                node.start()

    def health(self):
        """Counts that are zero if the nodes kept no state, and all is well again."""
        self.revive()
        doctor = self.run("doctor", "--wait", 60, check=False)
        ill = [line for line in doctor.stdout.splitlines() if line.startswith("FAIL")]
        print(*ill, sep="\n", end="\n" * bool(ill))
        return {"files left": len(os.listdir(self.home)), "crashes": self.crashes, "doctor": doctor.returncode}


class ClusterRig(Rig):
    def __init__(self, **options):
        ExitStack.__init__(self)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a timeout leaves no server behind.
        self.stack = self.enter_context(Cluster(**options))

    def client_options(self):
        return {"verify": self.stack.proxy.trust, "event_hooks": {"response": [_lost_behind_the_proxy]}}


def _lost_behind_the_proxy(response):
    """An error page of the proxy's own says no more than a broken connection: the call may have been delivered."""
    if response.status_code >= 500 and response.headers.get("content-type") == "text/html":
        raise httpx.ReadError(f"The proxy answered {response.status_code}.")
