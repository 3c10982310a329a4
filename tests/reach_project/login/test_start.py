import runpy

import pytest
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from django.utils import translation

from reach_project import settings as module
from reach_project.conf import keys
from reach_project.conf.home import StartError
from reach_project.server import web
from tests.reach_project.login.conftest import LOGIN, enter

OIDC = {
    "REACH_OIDC_ISSUER": "https://login.example.com/",
    "REACH_OIDC_CLIENT_ID": "reach",
    "REACH_OIDC_CLIENT_SECRET": "hunter2",
    "REACH_OIDC_GROUPS": '{"cn=it,ou=groups": ["security", "auditors"], "leads": "approvers"}',
}


@pytest.fixture
def load(monkeypatch):
    def load(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return runpy.run_path(module.__file__)

    return load


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REACH_PUBLIC_URL", "http://reach.example.com"),
        ("REACH_ALLOWED_HOSTS", "reach.internal,*"),
        ("REACH_TRUSTED_PROXIES", "*"),
        ("REACH_TRUSTED_PROXIES", "0.0.0.0/0"),
        ("REACH_TRUSTED_PROXIES", "nginx"),
        ("REACH_ADMIN_THREADS", "0"),
        ("REACH_OIDC_ISSUER", "http://login.example.com"),
        ("REACH_OIDC_ISSUER", "login.example.com"),
        ("REACH_OIDC_CLIENT_SECRET", ""),
        ("REACH_OIDC_GROUPS", "it=security"),
        ("REACH_OIDC_GROUPS", '{"it": 1}'),
    ],
)
def test_an_unsafe_setting_is_refused_by_name(load, name, value):
    with pytest.raises(ImproperlyConfigured, match=f"^{name} must"):
        load(**OIDC | {name: value})


def test_the_group_map_names_only_our_groups(load, settings):
    oidc = load(**OIDC)["REACH_OIDC"]
    assert oidc.grants(["cn=it,ou=groups", "others"]) == {"security", "auditors"} and "hunter2" not in repr(oidc)
    settings.REACH_OIDC = load(REACH_OIDC_GROUPS='{"it": "admins"}')["REACH_OIDC"]
    with pytest.raises(ImproperlyConfigured, match="not to 'admins'"):
        apps.get_app_config("login").ready()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_it_listens_beyond_loopback_only_behind_https(monkeypatch, settings, host):
    monkeypatch.setattr("socket.create_server", lambda address, **_: address)
    with pytest.raises(StartError, match="set REACH_PUBLIC_URL to its https address"):
        web.listen(host, 0)
    settings.REACH_PUBLIC_URL = "https://reach.example.com"
    assert web.listen(host, 0) == (host, 0)


def test_a_node_makes_up_no_keys_for_a_database_in_use(db, settings, tmp_path):
    settings.REACH_HOME, settings.REACH_EMBEDDED_DATABASE = tmp_path, False
    with pytest.raises(ImproperlyConfigured, match="Set REACH_COOKIE_KEY, REACH_ENCRYPTION_KEYS, REACH_DIGEST_KEY"):
        keys.load()
    assert not (tmp_path / "keys").exists()


def test_an_https_address_turns_on_secure_cookies_and_hsts(ana, load, settings):
    loaded = load(REACH_PUBLIC_URL="https://reach.example.com")
    assert loaded["REACH_BIND_ADDRESS"] is None
    for name in (name for name in loaded if "_COOKIE_" in name or name.startswith("SECURE_")):
        setattr(settings, name, loaded[name])
    answer = enter().answer
    cookies = {name: (cookie["secure"], cookie["httponly"]) for name, cookie in answer.cookies.items()}
    assert cookies == {"__Host-sessionid": (True, True), "__Host-csrftoken": (True, True)}
    assert answer["Strict-Transport-Security"] == "max-age=31536000" and answer["Referrer-Policy"] == "same-origin"
    assert "frame-ancestors 'none'" in answer["Content-Security-Policy"]


def test_the_language_follows_the_browser_until_it_is_chosen(db):
    with translation.override("en"):
        client = Client(headers={"Accept-Language": "zh-CN,zh;q=0.9"})
        assert "密码" in client.get(LOGIN).text
        assert "密码" not in client.post("/admin/language/", {"language": "en", "next": LOGIN}, follow=True).text
