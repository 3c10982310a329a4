"""Nothing leaves the root, or a tenant's part of it."""

import os
import random
import threading
from contextlib import suppress
from dataclasses import replace

import pytest

from registry.adapters.base import BadConfig, Business, Invocation, Limits, Permanent
from registry.adapters.files.stores.remote import RemoteStore
from registry.validation import Invalid
from tests.registry.adapters.files.conftest import EVERYTHING, SECRET, on

PLAIN = ["a", "inner", "inner", "secret.txt", "secret.txt", "outside", "door", "peek", "south"]
TRICKS = [
    "..",
    "..",
    ".",
    "",
    ".. ",
    "%2e%2e",
    "..%2f",
    "..\\",
    "~",
    "．．",
    "*",
    "a?versionId=1",
    "\x00",
    "a\r\nCWD ..",
    "s3:",
]
MORE = {"write": {"content": "ours", "overwrite": True}}


def assert_nothing_got_out(area, results):
    assert area.files("outside") == {"secret.txt": SECRET}
    assert SECRET.decode() not in str(results) and f"'size': {len(SECRET)}" not in str(results)


def test_no_generated_path_leaves_the_tenants_root(area, connect):
    area.put("root/south/secret.txt", SECRET)
    area.put("root/north/inner/a", b"own")
    if area.kind != "s3":
        (area.folder / "root/north/door").symlink_to(area.folder / "outside")
        (area.folder / "root/north/inner/door").symlink_to("../../south")
        (area.folder / "root/north/peek").symlink_to("../../outside/secret.txt")
    files, dice, results = connect(area, below="/{tenant}"), random.Random(8), {tool: [] for tool in EVERYTHING}
    aimed = ["door", "door/secret.txt", "inner/door/secret.txt", "peek", "../south/secret.txt", "inner", "inner/a"]
    aimed.append(str(area.folder / "outside/secret.txt"))
    cases = [(tool, path) for path in aimed for tool in EVERYTHING]
    for _ in range(400 if area.kind == "local" else 25):
        parts = [dice.choice(dice.choice([PLAIN, PLAIN, TRICKS])) for _ in range(dice.randint(1, 4))]
        cases.append((dice.choice(EVERYTHING), "/".join(parts)))
    for tool, path in cases:
        # Straight to the adapter, so that it is safe even where nothing vetted the path.
        invocation = Invocation(files.tools[tool].operation, {"path": path} | MORE.get(tool, {}), tenant="north")
        with suppress(Business, Permanent):
            results[tool].append(files.run(files.adapter.execute(invocation)).value)
    assert all(results.values())
    assert_nothing_got_out(area, results)
    assert {name: data for name, data in area.files().items() if not name.startswith("north/")} == {
        "south/secret.txt": SECRET
    }
    assert sorted(os.listdir(area.folder)) == ["outside", "root"]


@on("local")
def test_a_link_that_is_swapped_in_and_out_during_calls_is_never_followed(area, connect):
    root, done = area.folder / "root", threading.Event()
    area.put("root/real folder/secret.txt", b"own")
    area.put("root/real file", b"own")
    (root / "link folder").symlink_to(area.folder / "outside")
    (root / "link file").symlink_to(area.folder / "outside/secret.txt")

    def swap():
        while not done.is_set():
            for kind in ("real", "link"):
                for there, back in ((f"{kind} ", ""), ("", f"{kind} ")):
                    for name in ("folder", "file"):
                        with suppress(OSError):
                            os.rename(root / f"{there}{name}", root / f"{back}{name}")

    files, dice, results, refusals = connect(area), random.Random(8), [], set()
    (swapper := threading.Thread(target=swap)).start()
    try:
        for number in range(20_000):
            tool, path = dice.choice([("read", "file"), ("list", "folder"), ("read", "folder/secret.txt")])
            try:
                results.append(files.call(tool, path))
            except Business as refusal:
                refusals.add(str(refusal))
            if number > 200 and results and "symbolic link" in str(refusals):
                break
    finally:
        done.set()
        swapper.join()
    assert results and "symbolic link" in str(refusals)
    assert_nothing_got_out(area, results)


def swap_for_a_link(area):
    (area.folder / "root/inner").rename(area.folder / "root/moved")
    (area.folder / "root/inner").symlink_to(area.folder / "outside")


@on("local")
@pytest.mark.parametrize("tool", EVERYTHING)
def test_a_link_swapped_in_before_any_step_of_a_call_is_not_followed(area, connect, monkeypatch, tool):
    files, root, results, steps = connect(area), area.folder / "root", [], []

    def stepping(real):
        def step(*arguments, **options):
            if "dir_fd" in options or "src_dir_fd" in options:
                steps.append(real)
                if len(steps) == moment:
                    swap_for_a_link(area)
            return real(*arguments, **options)

        return step

    for name in ("open", "lstat", "mkdir", "unlink", "replace", "link"):
        monkeypatch.setattr(os, name, stepping(getattr(os, name)))
    for moment in range(1, 200):
        area.put("root/inner/secret.txt", b"own")
        steps.clear()
        with suppress(Business):
            results.append(files.call(tool, "inner" if tool == "list" else "inner/secret.txt", **MORE.get(tool, {})))
        assert_nothing_got_out(area, results)
        if len(steps) < moment:
            break
        (root / "inner").unlink()
        (root / "moved").rename(root / "inner")
    assert results and 3 < moment < 199


@on("sftp", "ftp")
@pytest.mark.parametrize("tool", ["list", "read", "write", "delete"])
def test_a_remote_link_swapped_in_after_the_path_was_checked_is_noticed(area, connect, monkeypatch, tool):
    area.put("root/inner/secret.txt", b"own, and longer than the file outside")
    walk = RemoteStore.walk

    def walk_and_be_overtaken(store, *arguments, **options):
        place = walk(store, *arguments, **options)
        if (tool != "write" or options) and not (area.folder / "root/moved").exists():
            swap_for_a_link(area)
        return place

    monkeypatch.setattr(RemoteStore, "walk", walk_and_be_overtaken)
    with pytest.raises(Business, match="symbolic link"):
        connect(area).call(tool, "inner" if tool == "list" else "inner/secret.txt", **MORE.get(tool, {}))
    assert_nothing_got_out(area, [])


@on("local", "sftp")
def test_a_pipe_is_listed_and_never_opened(area, connect):
    os.mkfifo(area.folder / "root/pipe")
    files = connect(area)
    assert [entry["type"] for entry in files.call("list")["entries"]] == ["other"]
    with pytest.raises(Business, match="not a regular file"):
        files.call("read", "pipe")


def test_each_tenant_has_a_folder_of_its_own(area, connect):
    files = connect(area, below="/t-{tenant}/in")
    assert files.call("list", tenant="north")["entries"] == []
    for tenant in ("north", "south"):
        files.call("write", "a", content=tenant, tenant=tenant)
    assert files.call("read", "a", tenant="south")["content"] == "south"
    for tenant in ("", "..", "north/in/..", "north.", "north ", "a\\b", "*"):
        with pytest.raises(Permanent, match="tenant"):
            files.call("write", "b", content="x", tenant=tenant)
    assert area.files() == {"t-north/in/a": b"north", "t-south/in/a": b"south"}


@on("local")
def test_a_local_root_lies_under_the_operators_folders_and_apart_from_home(area, connect):
    root = area.folder / "root"
    (root / "door").symlink_to(area.folder / "outside")
    cases = [
        ("REACH_FILE_ROOTS", {"limits": Limits()}),
        ("REACH_FILE_ROOTS", {"below": "/door"}),
        ("REACH_FILE_ROOTS", {"below": "-{tenant}"}),
        ("REACH_HOME", {"limits": replace(area.limits, home=area.folder)}),
        ("REACH_HOME", {"limits": replace(area.limits, home=root / "home")}),
        ("not a folder that it can open", {"below": "/none"}),
    ]
    for cause, config in cases:
        with pytest.raises(BadConfig, match=cause):
            connect(area, **config)

    (root / "inner").mkdir()
    files = connect(area, below="/inner")
    with pytest.raises(Invalid):
        files.call("read", "../door/secret.txt")
    swap_for_a_link(area)
    with pytest.raises(Permanent, match="REACH_FILE_ROOTS"):
        files.call("read", "secret.txt")
