"""Through mcp-proxy and the gateway, the reference stdio servers give a client what they give directly."""

import base64
import itertools
import json
import os
import random
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from registry import services
from tests import brokers
from tests.gateway.api.mcp_wire import EARLIER, Wire
from tests.needs import require
from tests.stack import free_port

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
RECIPE = (ROOT / "deploy/mcp-proxy.Dockerfile").read_text()
PROXY = re.search(r"mcp-proxy==[\d.]+", RECIPE)[0]
FILESYSTEM = re.search(r"SERVER=(\S+)", RECIPE)[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stdio")
    packages = [FILESYSTEM, FILESYSTEM.replace("filesystem", "everything")]
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel", "error"]
    subprocess.run([require("npm"), "install", "--prefix", folder, *options, *packages], check=True)
    # It needs version 1 of the SDK, and the gateway version 2.
    options = ["--quiet", "--no-compile", "--disable-pip-version-check", "--target", folder / "python"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, PROXY], check=True)
    return folder


@contextmanager
def directly(command, environment):
    """A function that asks the server over its standard input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    numbers = itertools.count(1)

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    def ask(method, **params):
        number = next(numbers)
        send(id=number, method=method, params=params)
        messages = map(json.loads, server.stdout)
        return next(each["result"] for each in messages if "result" in each and each["id"] == number)

    with subprocess.Popen(command, env=environment, text=True, **pipes) as server:
        try:
            ask("initialize", protocolVersion=EARLIER, capabilities={}, clientInfo={"name": "test", "version": "1"})
            send(method="notifications/initialized")
            yield ask
        finally:
            server.kill()


@contextmanager
def both_ways(company, installed, *command):
    """The server directly, and a client of the gateway that may read with each of its tools."""
    port, path = free_port(), f"{installed}/node_modules/.bin:{os.environ['PATH']}"
    environment = {"PATH": path, "PYTHONPATH": str(installed / "python")}
    proxy = [sys.executable, "-S", "-m", "mcp_proxy", "--host", "127.0.0.1", "--port", str(port), "--", *command]
    with brokers.serving(proxy, [port], installed, environment), directly(command, environment) as ask:
        url = f"http://127.0.0.1:{port}/mcp"
        settings = {"timeout": "30s", "labels": []}  # Otherwise a tool that takes a URL would wait for a person.
        connector, _ = services.save_connector("s", "mcp", {"url": url}, settings, by="operator")
        tools = list(connector.tools.all())
        services.configure_tools({tool.pk: {"risk": "read"} for tool in tools}, by="operator")
        wire = Wire(company.agent(*(tool.name for tool in tools)))
        assert {f"s__{tool['name']}" for tool in ask("tools/list")["tools"]} <= set(wire.tools())
        yield ask, wire


def test_the_docs_give_the_versions_that_are_tested():
    docs = (ROOT / "docs/connectors/mcp.md").read_text()
    assert PROXY in docs and FILESYSTEM in docs


def test_filesystem(company, installed, tmp_path):
    (tmp_path / "notes.json").write_bytes('{ "首页":  1.10 }\r\n\n'.encode())
    (tmp_path / "photo.png").write_bytes(random.Random(1).randbytes(73_000))
    (tmp_path / "big.log").write_text("".join(f"line {number}\n" for number in range(1, 280_000)))
    calls = [
        ("read_text_file", {"path": str(tmp_path / "notes.json")}),
        ("read_media_file", {"path": str(tmp_path / "photo.png")}),
        ("list_directory", {"path": str(tmp_path)}),
        ("directory_tree", {"path": str(tmp_path)}),
        ("search_files", {"path": str(tmp_path), "pattern": "*.png"}),
        ("list_allowed_directories", {}),
    ]
    with both_ways(company, installed, "mcp-server-filesystem", str(tmp_path)) as (ask, wire):
        for name, arguments in calls:
            direct = ask("tools/call", name=name, arguments=arguments)
            assert not direct.get("isError") and wire.call(f"s__{name}", arguments)["content"] == direct["content"]

        missing = {"path": str(tmp_path / "missing")}
        [said] = ask("tools/call", name="read_text_file", arguments=missing)["content"]
        assert wire.answer("s__read_text_file", missing)["error"]["upstream"]["message"] == said["text"]

        first = wire.answer("s__read_text_file", {"path": str(tmp_path / "big.log")})
        [match] = wire.answer("reach_result", {"id": first["id"], "find": "line 271828"})["result"]
        assert first["cut"]["rest"][0]["path"] == match["path"] == "content" and match["line"] == 271_828


def test_everything(company, installed):
    small_file = f"data:text/plain;base64,{base64.b64encode(b'tea').decode()}"
    calls = [
        ("echo", {"message": '{ "a": 1 }'}),
        ("get-sum", {"a": 1, "b": 2}),
        ("get-tiny-image", {}),
        ("get-resource-links", {"count": 3}),
        ("get-structured-content", {"location": "Chicago"}),
        ("gzip-file-as-resource", {"name": "tea.gz", "data": small_file, "outputType": "resource"}),
    ]
    with both_ways(company, installed, "mcp-server-everything") as (ask, wire):
        for name, arguments in calls:
            direct = ask("tools/call", name=name, arguments=arguments)
            assert not direct.get("isError") and wire.call(f"s__{name}", arguments)["content"] == direct["content"]

        annotated = {"messageType": "success", "includeImage": True}
        words, image = ask("tools/call", name="get-annotated-message", arguments=annotated)["content"]
        del words["annotations"]  # The docs name this difference.
        assert wire.call("s__get-annotated-message", annotated)["content"] == [words, image]

        listed = ask("resources/list")["resources"]
        assert wire.answer("s__resources_list")["result"] == {"resources": listed}
        [document] = ask("resources/read", uri=listed[0]["uri"])["contents"]
        read = wire.call("s__resources_read", {"uri": listed[0]["uri"]})
        assert read["content"] == [{"type": "resource", "resource": document}]
