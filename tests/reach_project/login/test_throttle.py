import asyncio
from datetime import timedelta
from functools import partial

import httpx
import pytest
from django.core.cache import cache
from django.db.models import F

from reach_project.login import asgi_middleware, tasks
from reach_project.models import CacheEntry
from tests.harness import PASSWORD, at_once, events
from tests.reach_project.commands import reach
from tests.reach_project.login.conftest import CODE, LOGIN, code, enrol, enter, is_in

TOO_MANY = "Too many attempts"


def test_five_wrong_passwords_close_an_account_from_every_address_until_a_reset(ana):
    for number, spelling in enumerate(["ana", "ANA", " ana", "ａna", "ana"]):
        assert "is wrong" in enter(spelling, "guess", REMOTE_ADDR=f"192.0.2.{number}").answer.text
    assert TOO_MANY in enter(REMOTE_ADDR="192.0.2.99").answer.text
    reach("user", "reset", "ana", "--password-stdin", input=PASSWORD)
    assert is_in(enter())


def test_wrong_codes_are_throttled_and_the_password_does_not_start_the_count_again(ana):
    key, _ = enrol(enter())
    for number in range(5):
        assert "not accepted" in enter(REMOTE_ADDR=f"192.0.2.{number}").post(CODE, {"code": "1"}).text
    client = enter()
    assert TOO_MANY in client.post(CODE, {"code": code(key)}).text and not is_in(client)
    reach("user", "reset", "ana", "--password-stdin", input=PASSWORD)
    assert enrol(enter())[1]


def test_a_flood_is_counted_and_what_was_typed_is_not_kept(ana):
    for name in [f"hunter{number}" for number in range(13)] + ["ana"] * 2:
        enter(name, "guess")
    assert is_in(enter(REMOTE_ADDR="192.0.2.1"))
    tasks.sweep()
    tasks.sweep()
    assert len(events("staff.login_failed")) == 10
    assert [(event.get("name"), event["count"]) for event in events("staff.login_flood")] == [(None, 3), ("ana", 2)]
    assert "hunter" not in str(events()) + str(list(CacheEntry.objects.values()))


def test_failures_from_many_addresses_are_counted_past_a_common_limit(db, settings):
    settings.ACCOUNT_RATE_LIMITS = settings.ACCOUNT_RATE_LIMITS | {"failure_events": "10/m/ip,2/m/key"}
    for number in range(5):
        enter(f"name{number}", "guess", REMOTE_ADDR=f"192.0.2.{number}")
    tasks.sweep()
    assert len(events("staff.login_failed")) == 2 and events("staff.login_flood")[0]["count"] == 3


def test_one_of_many_adds_wins_also_over_an_expired_entry(committed_db):
    for _ in range(2):
        assert sorted(at_once(*[partial(cache.add, "lock", 1)] * 4)) == [False, False, False, True]
        CacheEntry.objects.update(expires_at=F("expires_at") - timedelta(days=1))
        assert cache.get("lock") is None
    tasks.sweep()
    assert not CacheEntry.objects.exists()


def guess(web, name, **headers):
    token = "a" * 32
    form = {"username": name, "password": "guess", "csrfmiddlewaretoken": token}
    return web.http.post(LOGIN, data=form, headers={"Cookie": f"csrftoken={token}", **headers})


def test_guesses_sent_together_to_two_nodes_get_five_tries_in_all(company, ben, web, second_web):
    nodes = enumerate([web, second_web] * 6)
    pages = at_once(*(partial(guess, node, "ben", **{"X-Forwarded-For": f"192.0.2.{n}"}) for n, node in nodes))
    tried = sum("is wrong" in page.text for page in pages)
    assert 0 < tried <= 5 and sum(TOO_MANY in page.text for page in pages) == 12 - tried
    assert len({event["address"] for event in events("staff.login_failed")}) == tried


class Django:
    """Stands for Django behind the middleware: it reads the body, notes the caller, and waits to be let go."""

    def __init__(self):
        self.running, self.callers, self.go = [], [], asyncio.Event()

    async def __call__(self, scope, receive, send):
        while (message := await receive()).get("more_body"):
            pass
        if message["type"] == "http.request":
            self.running.append(scope["path"])
            self.callers.append(scope["client"][0])
            if scope["method"] == "POST":
                await self.go.wait()
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": b""})


def caller(django, address="127.0.0.1"):
    transport = httpx.ASGITransport(asgi_middleware.LoginGuardMiddleware(django), client=(address, 1))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost")


@pytest.mark.parametrize(
    ("proxies", "peer", "believed"),
    [(None, "127.0.0.1", "192.0.2.2"), (None, "10.0.0.5", "10.0.0.5"), (["10.0.0.0/24"], "10.0.0.5", "192.0.2.2")],
)
def test_only_a_named_proxy_is_believed_and_only_about_its_own_caller(settings, proxies, peer, believed):
    settings.REACH_TRUSTED_PROXIES = proxies or settings.REACH_TRUSTED_PROXIES
    django = Django()
    asyncio.run(caller(django, peer).get(LOGIN, headers={"X-Forwarded-For": "192.0.2.1, 192.0.2.2"}))
    assert django.callers == [believed]


def test_a_flood_of_logins_takes_a_quarter_of_the_places_and_the_rest_is_bounded_too(monkeypatch):
    monkeypatch.setattr(asgi_middleware, "MOST_WAITING", 5)

    async def flood():
        django = Django()
        http = caller(django)
        sent = [asyncio.create_task(http.post(path)) for path in [LOGIN] * 8 + ["/admin/"] * 12]
        refused = await asyncio.gather(sent[7], sent[-1])
        assert [(page.status_code, page.headers["retry-after"]) for page in refused] == [(503, "5")] * 2
        assert django.running == [LOGIN] * 2 + ["/admin/"] * 6
        assert (await http.get("/static/a.css")).status_code == 200
        django.go.set()
        assert [page.status_code for page in await asyncio.gather(*sent)].count(200) == 18

    asyncio.run(flood())


def test_a_huge_login_is_refused_unread(web):
    assert web.http.post(LOGIN, content=b"x" * 70_000).status_code == 413
