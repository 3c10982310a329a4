"""The gateway, the bare relay and IBM ContextForge in one run, on one nginx upstream: `python -m bench.peer`.

ContextForge goes into `.venv-peer`, on Python 3.12 or 3.13 (`PEER_PYTHON` names one). It is tuned for speed, with its
audit trail and rate limits off. Ours runs with its defaults, so with both on.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from bench.calls import Bench, read
from bench.rig import Rig
from bench.servers import Postgres, Redis, Server, _certify, program
from bench.upstream import BODY

VERSION = "1.1.0"
HOME = Path(os.environ.get("PEER_VENV") or Path(__file__).parents[1] / ".venv-peer")
REACHES_OUT = """MCPGATEWAY_CATALOG_ENABLED MCPGATEWAY_A2A_ENABLED LLMCHAT_ENABLED DCR_ENABLED OAUTH_DISCOVERY_ENABLED
OTEL_ENABLE_OBSERVABILITY PLUGINS_ENABLED"""
COSTS_TIME = """RATE_LIMITING_ENABLED AUDIT_TRAIL_ENABLED PERMISSION_AUDIT_ENABLED SECURITY_LOGGING_ENABLED
STRUCTURED_LOGGING_DATABASE_ENABLED COMPRESSION_ENABLED CORRELATION_ID_ENABLED OBSERVABILITY_ENABLED DB_POOL_PRE_PING"""
TUNING = {
    **dict.fromkeys([*REACHES_OUT.split(), *COSTS_TIME.split()], "false"),
    **{f"AUTH_CACHE_{name}_TTL": "300" for name in ("USER", "TEAM", "TEAMS", "ROLE")},
    **{f"REGISTRY_CACHE_{name}_TTL": "300" for name in ("TOOLS", "SERVERS", "GATEWAYS", "AGENTS")},
    **dict.fromkeys(["SSRF_ALLOW_LOCALHOST", "MCPGATEWAY_UI_AIRGAPPED", "DISABLE_ACCESS_LOG"], "true"),
    "AUTH_CACHE_REVOCATION_TTL": "120",
    "CACHE_TYPE": "redis",
    "LOG_LEVEL": "ERROR",
    "HOST": "127.0.0.1",
    "TOOL_RATE_LIMIT": "60000",
    "TOOL_CONCURRENT_LIMIT": "1000",
    "DB_POOL_SIZE": "200",
}


def install():
    if not (HOME / "bin/gunicorn").exists():
        python = os.environ.get("PEER_PYTHON") or shutil.which("python3.12") or shutil.which("python3.13")
        if not python or subprocess.run([python, "-m", "venv", HOME], check=False).returncode:
            sys.exit("ContextForge needs Python 3.12 or 3.13. Name one in PEER_PYTHON.")
        wanted = f"mcp-contextforge-gateway[postgres,redis]=={VERSION}"
        subprocess.run([HOME / "bin/python", "-m", "pip", "install", "--quiet", wanted], check=True)


class Upstream(Server):
    def command(self):
        paths = "".join(f"{kind}_temp_path tmp; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(
            f"daemon off; pid pid; events {{ worker_connections 4096; }} http {{ {paths} access_log off; "
            f"keepalive_requests 100000000; server {{ listen 127.0.0.1:{self.port}; default_type application/json; "
            f"return 200 '{BODY.decode()}'; }} }}"
        )
        return [program("nginx"), "-e", "stderr", "-p", str(self.folder), "-c", "nginx.conf"]


class ContextForge(Server):
    unprivileged = False

    def __init__(self, database_url, redis_url):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        _certify(self.folder)  # It builds a TLS context for each call, which is slow with the system's whole bundle.
        self.env = TUNING | {"PATH": os.defpath, "SSL_CERT_FILE": str(self.folder / "certificate.pem")}
        self.env |= {"DATABASE_URL": database_url.replace("://", "+psycopg://", 1), "REDIS_URL": redis_url}
        self.env |= dict(line.split("=", 1) for line in self.tool("scripts.init_secrets", "--stdout").splitlines())

    def tool(self, module, *arguments):
        command = [HOME / "bin/python", "-m", f"mcpgateway.{module}", *arguments]
        return subprocess.run(command, env=self.env, check=True, stdout=subprocess.PIPE, text=True, **self.spawn).stdout

    def command(self):
        worker = ["-k", "uvicorn.workers.UvicornWorker", "-w", "1", "--timeout", "600", "--keep-alive", "75"]
        return [HOME / "bin/gunicorn", "mcpgateway.main:app", *worker, "-b", f"127.0.0.1:{self.port}"]

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success
        return False

    def offer(self, upstream):
        """Register one REST tool. Gives its name, and a token that may call it."""
        admin = self.tool("utils.create_jwt_token", "-u", "admin@example.com", "--admin").split()[-1]

        def post(path, body):
            headers = {"Authorization": f"Bearer {admin}"}
            reply = httpx.post(f"{self.url}/v1/{path}", json=body, headers=headers, trust_env=False, timeout=120)
            assert reply.is_success, reply.text
            return reply.json()

        schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
        rest = {"integration_type": "REST", "request_type": "GET", "url": f"{upstream}/orders/{{id}}"}
        tool = post("tools", {"tool": {"name": "read", "input_schema": schema, **rest}})
        server = post("servers", {"server": {"name": "erp", "associated_tools": [tool["id"]]}})
        scope = {"server_id": server["id"], "permissions": ["tools.read", "tools.execute"]}
        return tool["name"], post("tokens", {"name": "bench", "expires_in_days": 1, "scope": scope})["access_token"]


def main():
    install()
    with Rig() as rig:
        upstream = f"http://127.0.0.1:{rig.enter_context(Upstream()).start().port}"
        postgres, redis = rig.enter_context(Postgres(max_connections=300)).start(), rig.enter_context(Redis()).start()
        forge = rig.enter_context(ContextForge(postgres.create("forge"), redis.url)).start()
        name, token = forge.offer(upstream)
        bench = Bench(rig.start(), upstream)
        relay, process = rig.spawn("bench.relay", upstream)

        def rpc(n):
            return {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": name, "arguments": {"id": n}}}

        watched = {"web": psutil.Process(forge.process.pid), "database": psutil.Process(postgres.process.pid)}
        # Its failures are HTTP 200 too, and only a reply from the upstream has this value.
        checked = {"tokens": [token], "expect": [b"A-0028"]}
        runs = bench.compare(
            {
                "Bare relay": ({"web": process}, f"{relay}/", read, {"expect": [b'"upstream"']}),
                "Agent-Reach": (rig.watched, bench.calls, read, {}),
                f"ContextForge {VERSION}": (watched, f"{forge.url}/rpc", rpc, checked),
            }
        )
        _, ours, theirs = runs.values()
        print(f"\nAgent-Reach serves {ours.rate / theirs.rate:.1f} times the calls of ContextForge.")


if __name__ == "__main__":
    main()
