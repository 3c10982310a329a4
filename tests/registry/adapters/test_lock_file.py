import json

from tests.reach_project.commands import reach, status
from tests.registry.adapters.test_graphql import OPERATIONS, shop  # noqa: F401
from tests.registry.adapters.test_mcp import wikis  # noqa: F401


def test_mcp_and_graphql_are_locked_without_address_or_secret(tmp_path, monkeypatch, shop, wikis):  # noqa: F811
    auth = {"type": "bearer", "secret": "token"}
    wanted = {
        "connectors": {
            "wiki": {"type": "mcp", "url": "${WIKI_URL}", "auth": auth, "tools": {"pages_read": {"risk": "read"}}},
            "shop": {"type": "graphql", "base_url": "${SHOP_URL}", "operations": OPERATIONS},
        },
        "roles": {"all": {"grants": [{"select": {"connector": ["wiki", "shop"]}}]}},
        "agents": {"bot": {"roles": ["all"]}},
    }
    tests = [
        {"agent": "bot", "tool": "wiki.pages_read", "params": {"title": "Home"}, "expect": "allowed"},
        {"agent": "bot", "tool": "wiki.save", "params": {"title": "Home"}, "expect": "held"},
        {"agent": "bot", "tool": "shop.getOrder", "params": {"id": "7"}, "expect": "allowed"},
    ]
    (tmp_path / "reach.yaml").write_text(json.dumps(wanted))
    (tmp_path / "reach.test.yaml").write_text(json.dumps({"tests": tests}))
    monkeypatch.setenv("WIKI_URL", wikis["current"].url)
    monkeypatch.setenv("SHOP_URL", f"http://127.0.0.1:{shop.server_port}/graphql")
    assert "cannot be asked without REACH_SECRET_WIKI__TOKEN" in status("lock", tmp_path)[1]

    monkeypatch.setenv("REACH_SECRET_WIKI__TOKEN", "the-wikis-token")
    reach("lock", tmp_path)
    assert status("lock", tmp_path, "--check")[0] == 0
    locked = (tmp_path / "reach.lock").read_text()
    assert "the-wikis-token" not in locked and "127.0.0.1" not in locked

    monkeypatch.delenv("REACH_SECRET_WIKI__TOKEN")
    for name in ("WIKI_URL", "SHOP_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    assert status("test", tmp_path) == (0, "3 passed, 0 failed.\n")
