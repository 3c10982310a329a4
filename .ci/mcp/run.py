"""Starts a gateway, a stand-in system and a proxy that adds the token, then runs the Node programs in a folder."""

import http.client
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from bench.rig import AGENT, Rig
from tests.system import System

ASKS = "test_input_required_result_elicitation"
# The suite calls tools by these names, which become aliases.
REPLIES = {
    "test_simple_text": (200, b"Plain text.", {"Content-Type": "text/plain"}),
    "test_image_content": (200, b"\x89PNG\r\n\x1a\n\x00", {"Content-Type": "image/png"}),
    "test_audio_content": (200, b"RIFF\xff\x00\x00\x00WAVE", {"Content-Type": "audio/wav"}),
    "test_embedded_resource": (200, b"%PDF-1.7\n\xff\x00", {"Content-Type": "application/pdf"}),
    "test_error_handling": (422, {"message": "The system says no."}),
    ASKS: (200, {"greeted": True}),
}


class AddToken(BaseHTTPRequestHandler):
    """It changes nothing else, so the suite's own Host, Origin and MCP headers reach the gateway."""

    def relay(self):
        gateway = http.client.HTTPConnection(self.server.gateway, timeout=60)
        gateway.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
        for name, value in [*self.headers.items(), ("Authorization", f"Bearer {self.server.token}")]:
            gateway.putheader(name, value)
        gateway.endheaders(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        reply = gateway.getresponse()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.read())
        gateway.close()

    do_GET = do_POST = do_DELETE = relay


def typescript_client(rig, system, folder):
    rig.company.connector("erp", system.url)
    agent, approver = rig.company.agent("erp.getOrder", "erp.cancelOrder"), rig.company.staff("ben", "approvers")
    env = os.environ | {"REACH_URL": rig.url, "REACH_AGENT": agent.agent.name, "REACH_SECRET": agent.secret}
    for order, (mode, revision) in enumerate({"auto": "2026-07-28", "legacy": "2025-11-25"}.items()):
        command, before = ["node", "client.mjs", mode, revision, str(order)], len(system.seen)
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as client:
            if held := client.stdout.readline().strip():
                rig.company.approve({"id": held}, approver)
        seen = [each.method for each in system.seen[before:]]
        if client.returncode or seen != ["GET", "DELETE"]:
            sys.exit(f"The TypeScript client failed on {revision}. The system saw {seen}.")
        print(f"The TypeScript client listed, called and followed a held call on {revision}.", flush=True)


def suite(rig, system, folder):
    operations = {name: {"operationId": f"op_{name}", "summary": name, "responses": {}} for name in REPLIES}
    operations[ASKS]["parameters"] = [{"name": "user_name", "in": "query", "schema": {"type": "string"}}]
    paths = {f"/{name}": {"get": operation} for name, operation in operations.items()}
    rig.company.connector("s", system.url, {"openapi": "3.1.0", "info": {"title": "S", "version": "1"}, "paths": paths})
    for name in REPLIES:
        ask = {"user_name": {"question": "What is your name?"}} if name == ASKS else {}
        rig.company.tool(f"s.op_{name}", aliases=[name], ask=ask)

    proxy = rig.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), AddToken))
    proxy.gateway = urlsplit(rig.url).netloc
    proxy.token = rig.company.agent(*(f"s.op_{name}" for name in REPLIES), name="suite", settings=AGENT).token
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    rig.callback(proxy.shutdown)

    failed = []
    for revision, excused in yaml.safe_load(Path(__file__).with_name("not-applicable.yaml").read_text()).items():
        (folder / "excused.yaml").write_text(json.dumps({"server": excused}))
        command = [folder / "node_modules/.bin/conformance", "server", "--suite", "all", "--spec-version", revision]
        command += ["--url", f"http://127.0.0.1:{proxy.server_port}/mcp", "--expected-failures", "excused.yaml"]
        if subprocess.run([*command, "-o", f"results/{revision}"], cwd=folder, timeout=300, check=False).returncode:
            failed.append(revision)
    if failed:
        sys.exit(f"The conformance suite failed on {' and '.join(failed)}.")


def main(folder):
    with Rig() as rig:
        system = System()
        rig.callback(system.stop)
        system.reply = lambda seen: REPLIES.get(seen.path[1:], {"did": f"{seen.method} {seen.path}"})
        rig.start()
        typescript_client(rig, system, folder)
        suite(rig, system, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
