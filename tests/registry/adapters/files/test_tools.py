"""The five tools, alike on every store."""

import base64
import random

import pytest

from registry.adapters.base import Business
from registry.adapters.files import calls
from registry.adapters.files.stores import base
from registry.validation import Invalid
from tests.registry.adapters.files.conftest import on

every_server = on("local", "s3", "sftp", "ftp", "ftps", "old ftp")


def pages(files, path=None, **params):
    while True:
        page = files.call("list", path, **params)
        yield [(entry["path"], entry["type"], entry["size"]) for entry in page["entries"]]
        if not page["next_cursor"]:
            return
        params["cursor"] = page["next_cursor"]


def ranges(files, path, **params):
    offset = 0
    while offset is not None:
        part = files.call("read", path, offset=offset, **params)
        yield part
        offset = part["next_offset"]


@every_server
def test_a_file_is_written_found_read_replaced_and_deleted(area, connect):
    files, path = connect(area), "报告 2026/q1 [final] #2 100%+&.txt"
    assert files.call("write", path, content="Grüße") == {"path": path, "size": 7, "replaced": False}
    assert area.files() == {path: "Grüße".encode()}
    found = files.call("stat", path)
    assert (found["type"], found["size"]) == ("file", 7) and found["modified"].endswith("+00:00")
    assert files.call("stat", "报告 2026")["type"] == "folder"
    assert list(pages(files, "报告 2026/")) == [[(path, "file", 7)]]
    assert files.call("read", path)["content"] == "Grüße"

    with pytest.raises(Business, match="exists already"):
        files.call("write", path, content="other")
    assert files.call("write", path, content="", overwrite=True)["replaced"] and area.files() == {path: b""}
    assert files.call("read", path)["content"] == ""
    assert files.call("delete", path)["deleted"] and area.files() == {}


def test_a_refusal_names_its_cause(area, connect):
    area.put("root/folder/a.txt", b"a")
    files = connect(area)
    cases = [
        *((tool, "none", "no such file") for tool in ("list", "stat", "read", "delete")),
        ("read", "none/a.txt", "no such file"),
        ("read", "folder", "is a folder"),
        ("delete", "folder", "is a folder"),
        ("list", "folder/a.txt", "not a folder"),
    ]
    for tool, path, cause in cases:
        with pytest.raises(Business, match=cause):
            files.call(tool, path)
    with pytest.raises(Business, match="is a folder"):
        files.call("write", "folder", content="x", overwrite=True)
    assert area.files() == {"folder/a.txt": b"a"}


@every_server
def test_pages_give_each_entry_once(area, connect, monkeypatch):
    names = ["a", "b.txt", "b/inner", "b0", "c d", "e/f/deep", "z", "é"]
    for name in [*names, ".reach-upload-0"]:
        area.put(f"root/{name}", b"12")
    expected = sorted((name.split("/")[0], "folder", None) if "/" in name else (name, "file", 2) for name in names)
    files = connect(area)
    assert sorted(next(pages(files))) == expected
    monkeypatch.setattr(base, "BATCH", 4)
    found = list(pages(files, limit=3))
    assert max(map(len, found)) <= 3 and sorted(entry for page in found for entry in page) == expected


@on("local", "s3", "sftp", "ftp", "ftps")
def test_ranges_add_up_to_the_file(area, connect):
    content, files = random.Random(8).randbytes(700_000), connect(area)
    files.call("write", "a.bin", content=base64.b64encode(content).decode(), format="base64")
    parts = list(ranges(files, "a.bin", length=300_000))
    assert [part["format"] for part in parts] == ["base64"] * 3
    assert b"".join(base64.b64decode(part["content"]) for part in parts) == content == area.files()["a.bin"]
    assert files.call("read", "a.bin", offset=2**40)["content"] == ""


@on("local")
@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16-le"])
def test_text_is_in_the_connectors_encoding_and_no_range_splits_a_character(area, connect, encoding):
    files, text = connect(area, encoding=encoding), "a订单😀é\r\n" * 3
    files.call("write", "a.txt", content=text)
    assert area.files() == {"a.txt": text.encode(encoding)}
    assert "".join(part["content"] for part in ranges(files, "a.txt", length=5)) == text


@on("local")
def test_input_past_a_limit_is_refused(area, connect):
    files = connect(area, encoding="ascii", max_write_bytes=4, max_read_bytes=8)
    for params in ({"content": "12345"}, {"content": "é"}, {"content": "no!", "format": "base64"}):
        with pytest.raises(Invalid):
            files.call("write", "a", **params)
    for tool, params in [("read", {"length": 9}), ("list", {"cursor": "é"}), ("list", {"cursor": "AAAA"})]:
        with pytest.raises(Invalid):
            files.call(tool, "a", **params)
    assert area.files() == {} and list(connect(area, allow=["read"]).tools) == ["read"]


def test_an_approval_holds_only_for_the_file_that_was_shown(area, connect):
    files = connect(area)
    for tool, params in [("write", {"content": "new", "overwrite": True}), ("delete", {})]:
        area.put("root/a", b"one")
        shown = files.preview(tool, "a", **params)
        assert "Now: 3 bytes" in shown.request and area.files() == {"a": b"one"}
        area.put("root/a", b"three")
        with pytest.raises(Business, match="changed after"):
            files.call(tool, "a", approved=shown, **params)
        assert area.files() == {"a": b"three"}
        files.call(tool, "a", approved=files.preview(tool, "a", **params), **params)
    assert area.files() == {}


@pytest.mark.parametrize("late", [False, True], ids=["during the upload", "after the last look"])
def test_creating_never_replaces_a_file_that_arrives_meanwhile(area, connect, monkeypatch, late):
    late &= area.kind != "ftp"  # It has no rename that refuses to replace.
    target, looks = calls.Call._target, []

    def look_and_be_overtaken(call):
        looks.append(target(call))
        if len(looks) == 1 + late:
            area.put("root/a", b"theirs")
        return looks[-1]

    monkeypatch.setattr(calls.Call, "_target", look_and_be_overtaken)
    with pytest.raises(Business, match="exists already"):
        connect(area).call("write", "a", content="ours")
    assert area.files() == {"a": b"theirs"}


@on("local", "sftp")
def test_a_replaced_file_keeps_its_mode(area, connect):
    area.put("root/a", b"old")
    (area.folder / "root/a").chmod(0o600)
    connect(area).call("write", "a", content="new", overwrite=True)
    assert area.files() == {"a": b"new"} and (area.folder / "root/a").stat().st_mode & 0o777 == 0o600
