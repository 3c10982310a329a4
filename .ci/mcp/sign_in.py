"""Real clients sign in with only the URL, through Chromium and an OpenID provider, and outlive their access token."""

import asyncio
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import oidc_provider_mock
from mcp import Client
from mcp.client.oauth import BrowserAuth
from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from bench.rig import Rig
from tests.stack import free_port
from tests.system import System

TOKEN_SECONDS = 5
PAUSE = TOKEN_SECONDS + 1


def consent(url):
    """Mei opens the address in a new browser, logs in at the provider, and presses Allow."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        page.click("text=Log in with your company account")
        page.fill("input[name=sub][type=text]", "u-17")
        page.click("button:has-text('Authorize')")
        page.click("button:text-is('Allow')")
        page.wait_for_url(re.compile(r"callback\?.*code="))


@contextmanager
def running(command, folder, **options):
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, **options) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def consent_when_asked(output):
    consent(next(line.strip() for line in output if re.match(r"http://\S+/oauth/authorize\?", line)))


def python_sdk(url, folder):
    browsers = []

    async def open_url(address):
        browsers.append(asyncio.create_task(asyncio.to_thread(consent, address)))

    async def run():
        async with Client(url, auth=BrowserAuth("Python SDK", open_url=open_url)) as reach:
            await reach.call_tool("erp__getOrder", {"id": 1})
            await asyncio.sleep(PAUSE)
            await reach.call_tool("erp__getOrder", {"id": 2})
        await asyncio.gather(*browsers)

    asyncio.run(asyncio.wait_for(run(), 120))


def typescript_sdk(url, folder):
    with running(["node", "sign-in.mjs", url, str(PAUSE)], folder) as client:
        consent_when_asked(client.stdout)
        client.wait()


def mcp_remote(url, folder):
    env = os.environ | {"MCP_REMOTE_CONFIG_DIR": str(folder / f"mcp-remote-{os.getpid()}"), "BROWSER": "true"}
    command = [folder / "node_modules/.bin/mcp-remote", url]
    with running(command, folder, env=env, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as proxy:

        def send(method, params, **more):
            print(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}), file=proxy.stdin)
            proxy.stdin.flush()
            if more:
                proxy.stdout.readline()

        consent_when_asked(proxy.stderr)
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "check", "version": "1"}}
        send("initialize", hello, id=0)
        send("notifications/initialized", {})
        send("tools/call", {"name": "erp__getOrder", "arguments": {"id": 1}}, id=1)
        time.sleep(PAUSE)
        send("tools/call", {"name": "erp__getOrder", "arguments": {"id": 2}}, id=2)


def suite(rig, folder):
    port = free_port()
    rig.stack.run("client", "add", "suite", "--public", "--redirect-uri", f"http://127.0.0.1:{port}/callback")
    command = [folder / "node_modules/.bin/conformance", "authorization", "--url", rig.url, "--client-id", "suite"]
    with running([*command, "--resource", f"{rig.url}/mcp", "--port", str(port)], folder) as conformance:
        consent_when_asked(conformance.stdout)
        print(conformance.stdout.read())
        if conformance.wait():
            sys.exit("The conformance suite's authorization scenarios failed.")


def start_provider():
    os.environ["AUTHLIB_INSECURE_TRANSPORT"] = "1"  # The provider's own leave to serve http on loopback.
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, oidc_provider_mock.app(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.port}"
    httpx.put(f"{url}/users/u-17", json={"preferred_username": "mei", "groups": ["engineering"]}).raise_for_status()
    return url


def main(folder):
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1,localhost"
    env = {
        "REACH_OIDC_ISSUER": start_provider(),
        "REACH_OIDC_CLIENT_ID": "reach",
        "REACH_OIDC_CLIENT_SECRET": "any",
        "REACH_OIDC_GROUPS": '{"it": "security"}',
        "REACH_SIGN_IN_TOKEN_SECONDS": str(TOKEN_SECONDS),
        "REACH_LOG_LEVEL": "WARNING",
    }
    with Rig(env) as rig:
        system = System()
        rig.callback(system.stop)
        rig.start()
        from tests.harness import events

        rig.company.connector("erp", system.url)
        rig.company.agent("erp.getOrder", name="coding", settings={"sign_in": {"groups": ["engineering"]}})
        for client in (python_sdk, typescript_sdk, mcp_remote):
            system.seen.clear()
            client(f"{rig.url}/mcp", folder)
            seen, calls = [each.path for each in system.seen], events("call.started")[-2:]
            if seen != ["/orders/1", "/orders/2"] or len({(call["user"], call["session_id"]) for call in calls}) != 1:
                sys.exit(f"{client.__name__} failed. The system saw {seen}.")
            print(f"{client.__name__} signed in as {calls[0]['user']}, and went on in the same session.", flush=True)
        suite(rig, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
