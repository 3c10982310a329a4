"""Who gets a connector's credentials, and what is known after each kind of failure."""

import socket
import sys
import threading
from contextlib import closing, suppress

import pytest
from pydantic import ValidationError

from reach_project.acceptance import AdapterSuite, LocalAdapterSuite, Subject
from reach_project.acceptance.relay import Relay
from registry.adapters.base import BadConfig, NotDelivered, OutcomeUnknown, Permanent
from registry.adapters.files.config import FilesConfig
from tests.registry.adapters.files.conftest import PASSWORD, Area, Server, key_pair, on


@pytest.fixture
def subject(area):
    area.put("root/old.txt", b"old")
    return Subject(
        type="files",
        port=area.server.port,
        config=area.config,
        secrets=area.server.secrets,
        limits=area.limits,
        write=("write", {"path": "new.txt", "content": "new"}),
        read=("read", {"path": "old.txt"}),
        refused=("read", {"path": "none.txt"}),
        count=lambda: int((area.folder / "root/new.txt").exists()),
    )


@on("local")
class TestLocalAcceptance(LocalAdapterSuite):
    pass


@on("s3", "sftp", "ftp")
class TestRemoteAcceptance(AdapterSuite):
    pass


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"root": "reports"}, "absolute path"),
        ({"root": "/srv/../hunter2"}, "must not hold"),
        ({"root": "/srv/{user}"}, "placeholder"),
        ({"root": "ftp://a:hunter2@files/in"}, "must not hold a password"),
        ({"root": "ftp://a@files/in", "password": "hunter2"}, "never the secret itself"),
        ({"root": "ftp://{tenant}.files/in"}, "only in its path"),
        ({"root": "sftp://a@files/in", "password": {"secret": "key"}}, "needs `host_key`"),
        ({"root": "sftp://a@files/in", "host_key": "SHA256:hunter2"}, "ssh-keyscan"),
        ({"root": "s3://bucket", "access_key_id": "a"}, "go together"),
        ({"root": "/srv", "region": "eu-west-1"}, "does not apply"),
        ({"root": "/srv", "encoding": "utf-16"}, "byte order"),
    ],
)
def test_a_bad_configuration_is_refused_unechoed(config, cause):
    with pytest.raises(ValidationError, match=cause) as refused:
        FilesConfig.model_validate(config)
    assert "hunter2" not in str(refused.value)


@on("s3", "sftp", "ftp")
def test_wrong_credentials_a_missing_root_and_a_missing_extra_are_named(area, connect, tmp_path, monkeypatch):
    wrong = key_pair(tmp_path / "key")[0] if area.kind == "sftp" else "wrong"
    with pytest.raises(Permanent, match="credentials"):
        connect(area, secrets={"key": wrong}).call("stat", "a")
    with pytest.raises(Permanent, match="root is not a folder"):
        connect(area, root="s3://none" if area.kind == "s3" else area.config(below="/none")["root"]).call("stat", "a")
    monkeypatch.setitem(sys.modules, f"registry.adapters.files.stores.{area.kind}", None)
    with pytest.raises(BadConfig, match=rf"django-agent-reach\[{area.kind}\]"):
        connect(area)


def test_only_the_server_with_the_host_key_gets_the_password(connect, tmp_path):
    paramiko, seen = pytest.importorskip("paramiko"), []
    (_, right), (_, wrong) = key_pair(tmp_path / "right"), key_pair(tmp_path / "wrong")

    class Doorman(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            seen.append(password)
            return paramiko.AUTH_FAILED

    def serve():
        with suppress(OSError):
            while transport := paramiko.Transport(listener.accept()[0]):
                transport.add_server_key(paramiko.Ed25519Key(filename=str(tmp_path / "right")))
                transport.start_server(threading.Event(), Doorman())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        server = Server("sftp://clerk@127.0.0.1:{port}", tmp_path, listener.getsockname()[1], secrets={"key": PASSWORD})
        for key, cause, sent in [(wrong, "host_key", []), (right, "credentials", [PASSWORD])]:
            with pytest.raises(Permanent, match=cause):
                connect(Area("sftp", server), host_key=key, password={"secret": "key"}).call("list")
            assert seen == sent
        listener.shutdown(socket.SHUT_RDWR)


@on("ftps")
def test_ftps_is_never_untrusted_or_dropped(area, connect, ftp_servers):
    with pytest.raises(Permanent, match="not trusted"):
        connect(area, tls=None).call("list")
    with pytest.raises(Permanent, match="does not offer TLS"):
        connect(area, **area.config(ftp_servers["ftp"].port)).call("list")


@on("s3", "sftp", "ftp")
def test_a_connection_that_died_while_idle_is_replaced_unnoticed(area, connect):
    with closing(Relay(area.server.port)) as relay:
        files = connect(area, **area.config(relay.port))
        files.call("list")
        for client in list(relay.clients):
            client.shutdown(socket.SHUT_RDWR)
        files.call("write", "a", content="a")
    assert area.files() == {"a": b"a"}


@on("s3")
def test_the_gateways_own_aws_settings_lend_nothing(area, connect, monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "clerk", "SECRET_ACCESS_KEY": PASSWORD, "PROFILE": "none"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with pytest.raises(Permanent, match="credentials"):
        connect(area, access_key_id="", secret_key=None).call("list")


@on("s3")
@pytest.mark.parametrize(("status", "fault"), [(503, OutcomeUnknown), (307, Permanent)])
def test_s3_sends_a_write_once_whatever_the_answer(area, connect, system, status, fault):
    answers = {"HEAD": (404, {}, b""), "GET": (200, {}, b"<ListBucketResult/>")}
    slow_down = (status, {"Location": f"{system.url}/other"}, b"<Error><Code>SlowDown</Code></Error>")
    system.answer = lambda seen: answers.get(seen.method, slow_down)
    with pytest.raises(fault):
        connect(area, endpoint=system.url).call("write", "a", content="a")
    assert [seen.method for seen in system.seen].count("PUT") == 1


@on("s3")
def test_s3_takes_no_more_than_the_range_and_no_garbage(area, connect, system):
    files = connect(area, endpoint=system.url, max_read_bytes=10)
    system.answer = (200, {"ETag": '"1"'}, b"x" * 100)
    for offset, cause in [(0, "larger than"), (5, "by range")]:
        with pytest.raises(Permanent, match=cause):
            files.call("read", "a", offset=offset)
    with pytest.raises(NotDelivered):
        files.call("list")


EMPTY_PAGE = b"<R><IsTruncated>true</IsTruncated><NextContinuationToken>t1</NextContinuationToken></R>"
LAST_PAGE = b"<R><Contents><Key>a</Key><Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents></R>"


@on("s3")
def test_s3_lists_past_an_empty_page_and_stops_on_one_that_loops(area, connect, system):
    files = connect(area, root="s3://company", endpoint=system.url)
    system.answer = lambda seen: (200, {}, LAST_PAGE if "continuation-token=t1" in seen.target else EMPTY_PAGE)
    assert [entry["name"] for entry in files.call("list")["entries"]] == ["a"]

    system.answer = (200, {}, EMPTY_PAGE)
    with pytest.raises(Permanent, match="has more entries"):
        files.call("list")


@on("s3")
def test_s3_can_put_the_bucket_in_the_host_s_name(area, connect, system, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **kwargs: resolve("127.0.0.1", *args, **kwargs))
    system.answer, port = (200, {}, LAST_PAGE), system.server_port

    connect(area, root="s3://company", endpoint=f"http://localhost:{port}", addressing="virtual").call("list")

    assert (system.seen[0].headers["Host"], system.seen[0].target[:2]) == (f"company.localhost:{port}", "/?")
