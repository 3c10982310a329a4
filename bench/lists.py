"""What agents' routes and the admin's lists cost as calls pile up: `python -m bench.lists [--calls N]`.

Each is measured twice: with just enough calls to fill its page, and after many more. The cost is the time of the
fastest of its repeats, which other work on the machine disturbs least. It prints Markdown, and fails if a cost more
than doubles. `bench.audit` does the same for the audit log's filters.
"""

import argparse
import itertools
import sys
import time
from functools import partial

import httpx

from bench.load import table
from bench.rig import AGENT, Rig

FEW = 3000
MOST_GROWTH = 2

SESSIONS = """
INSERT INTO permissions_session
SELECT filled.* FROM permissions_session model, generate_series(%(first)s::int / 20, %(last)s::int / 20) n,
    jsonb_populate_record(model, jsonb_build_object(
        'id', md5(n::text), 'token_hash', md5(n::text), 'user', 'user' || n %% 2000,
        'expires_at', now() - n * interval '1 second')) filled
WHERE model.id = %(busy)s ON CONFLICT DO NOTHING
"""
# One agent makes them all. Three in ten are the busy session's, and two in ten those of a session with no user.
# A fifth are keyed writes, 3% of all failed, and 1% were held and rejected.
CALLS = """
INSERT INTO gateway_call (id, status, agent_id, agent, session_id, "user", tenant, connector, system, tool, trace_id,
                          created_at, finished_at, writes, held, stands_in, background, fingerprint, request, outcome)
SELECT (lpad(to_hex(%(since)s::bigint + n * 100::bigint), 12, '0') || substr(md5(n::text), 1, 20))::uuid,
       CASE WHEN n %% 101 < 3 THEN 'failed' WHEN held THEN 'rejected' ELSE 'succeeded' END, %(agent)s, 'fleet',
       CASE WHEN n %% 10 < 3 THEN %(busy)s::uuid WHEN n %% 10 < 5 THEN %(userless)s ELSE md5((n / 20)::text)::uuid END,
       CASE WHEN n %% 10 < 3 THEN 'busy' WHEN n %% 10 < 5 THEN '' ELSE 'user' || n / 20 %% 2000 END,
       '', 'erp', 'erp', CASE WHEN keyed THEN 'erp.other' WHEN held THEN 'erp.held' ELSE 'erp.read' END, md5(n::text),
       at, at, keyed, held, false, held, CASE WHEN keyed THEN md5(n::text) END, kept, kept
FROM generate_series(%(first)s::int, %(last)s::int) n,
    LATERAL (SELECT n %% 101 = 3 AS held, n %% 101 > 80 AS keyed, to_timestamp(%(since)s / 1e3 + n / 1e1) AS at) kind,
    LATERAL (SELECT CASE WHEN keyed THEN repeat('x', 200)::bytea END AS kept) stored
"""
KEYS = """
INSERT INTO gateway_key (digest, call_id, derived)
SELECT fingerprint, id, false FROM gateway_call WHERE tool = 'erp.other' ON CONFLICT DO NOTHING
"""
# Two for each call that has none yet. They are not sealed, so the Review page takes them for rolled up.
EVENTS = """
INSERT INTO audit_event (at, type, actor, call_id, session_id, agent, "user", tenant, connector, tool, risk, status,
                         trace_id, digests, data)
SELECT created_at, event.type, 'agent:' || agent, id, session_id, agent, "user", tenant, connector, tool,
       CASE WHEN writes THEN 'write' ELSE 'read' END, event.status, trace_id, '{}', '{}'
FROM gateway_call call,
    LATERAL (VALUES ('call.started', 'running'), ('call.finished', call.status)) event(type, status)
WHERE NOT EXISTS (SELECT FROM audit_event WHERE call_id = call.id)
"""
APPROVALS = """
INSERT INTO approvals_approval
SELECT filled.* FROM approvals_approval model, gateway_call call, jsonb_populate_record(model, jsonb_build_object(
    'id', call.id, 'subject_id', call.id, 'state', 'rejected', 'closed_at', now() - interval '1 day')) filled
WHERE model.id = %(held)s AND call.status = 'rejected' ON CONFLICT DO NOTHING
"""


class Lists:
    def __init__(self, rig):
        self.rig, company = rig, rig.company
        upstream, _ = rig.spawn("bench.upstream")
        tools = [*rig.connector("erp", upstream), *rig.connector("rare", upstream)]
        company.tool("erp.cached", facts=["marker"])
        self.busy = company.agent(*tools, name="fleet", settings=AGENT, session={"user": "busy"})
        self.quiet = self.busy.session(user="quiet")
        self.userless, self.rare = self.busy.session(), rig.agent("rare", tools)
        self.first = self.quiet.call("erp.write", {"id": 1, "body": {"amount": 1}}, idempotency_key="first")
        for agent in (self.busy, self.quiet, self.userless):
            assert agent.call("erp.cached", {"id": 1})["status"] == "succeeded"
        assert self.rare.call("rare.read", {"id": 1})["status"] == "succeeded"
        for number in range(50):  # A page of closed approvals shows parameters, which only a real call has.
            self.rare.cancel(self.rare.call("erp.held", {"id": number}))
        self.since = int((time.time() - 6 * 86400) * 1000)
        self.held = self.busy.session(user="busy").call("erp.held", {"id": 1})["id"]
        self.staff = self.log_in(company.staff("staff", "security", "approvers", "auditors"))

    def log_in(self, person):
        from django.test import Client

        browser = Client()
        browser.force_login(person)
        cookies = {name: cookie.value for name, cookie in browser.cookies.items()}
        return self.rig.enter_context(httpx.Client(base_url=self.rig.url, cookies=cookies, timeout=60, trust_env=False))

    def fill(self, first, last):
        """The calls are a tenth of a second apart, from six days ago."""
        values = {"first": first, "last": last, "since": self.since, "held": self.held, "agent": self.busy.agent.pk}
        values |= {"busy": self.busy.session_id, "userless": self.userless.session_id}
        with self.rig.stack.connect() as database:
            for statement in (SESSIONS, CALLS, KEYS, EVENTS, APPROVALS):
                database.execute(statement, values)
            for name in ("gateway_call", "gateway_key", "audit_event", "permissions_session", "approvals_approval"):
                database.execute(f"VACUUM ANALYZE {name}")

    def requests(self):
        from django.contrib import admin

        from reach_project.admin.display import url

        def get(agent, path):
            return partial(self.rig.http.get, path, headers=agent.headers)

        def post(agent, path, body):
            return lambda: self.rig.http.post(path, headers=agent.headers, json=body())

        for who, agent in {"busy user": self.busy, "quiet user": self.quiet, "no user": self.userless}.items():
            for path in ("/v1/calls", "/v1/calls?status=expired", "/v1/calls?status=running", "/v1/facts"):
                yield f"`GET {path}`, {who}", get(agent, path)
        yield "`GET /v1/calls?status=failed`, quiet user", get(self.quiet, "/v1/calls?status=failed")
        yield "`GET /v1/calls?idempotency_key=`", get(self.quiet, "/v1/calls?idempotency_key=first")
        yield "`GET /v1/calls/ID`", get(self.quiet, f"/v1/calls/{self.first['id']}")
        yield "`POST /v1/calls/ID/result`", post(self.quiet, f"/v1/calls/{self.first['id']}/result", dict)
        yield "`GET /v1/tools`", get(self.busy, "/v1/tools")
        yield "`GET /readyz`", get(self.busy, "/readyz")
        caller, numbers = self.busy.session(user="caller"), itertools.count(time.time_ns())
        read, write = {"tool": "erp.read", "params": {"id": 1}}, {"id": 1, "body": {"amount": 1}}
        yield "A read", post(caller, "/v1/calls", lambda: read)
        keyed = {"tool": "erp.write", "params": write}
        yield "A keyed write", post(caller, "/v1/calls", lambda: keyed | {"idempotency_key": f"key-{next(numbers)}"})
        form = {"grant_type": "client_credentials", "client_id": "fleet", "client_secret": self.busy.secret}
        yield "`POST /v1/token`", partial(self.rig.http.post, "/v1/token", data=form)

        pages = ["/admin/", *(url(model) for model in admin.site._registry)]
        pages += [f"/admin/gateway/call/?status={status}" for status in ("failed", "expired", "unknown", "running")]
        pages += ["/admin/gateway/call/?connector=rare", f"/admin/gateway/call/?agent={self.rare.agent.pk}"]
        pages += ["/admin/approvals/approval/?show=closed", "/admin/permissions/session/?state=open"]
        pages += ["/admin/permissions/session/?q=quiet", f"/admin/gateway/call/?q={self.first['trace_id']}"]
        for page in pages:
            if self.staff.get(page).status_code not in (302, 403, 404):  # Not every model has a list for staff.
                yield f"`{page}`", partial(self.staff.get, page)
        yield "An approval's page", partial(self.staff.get, f"/admin/approvals/approval/{self.held}/change/")

    def costs(self, seconds):
        found = {}
        for name, request in self.requests():
            times, end = [], time.monotonic() + seconds
            while len(times) < 6 or time.monotonic() < end:
                response = request()
                assert response.is_success, f"{name}: {response.status_code}\n{self.rig.stack.log[-3000:]}"
                times.append(response.elapsed.total_seconds())
            found[name] = 1000 * min(times)
        return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=1, help="how long each request is repeated")
    options = parser.parse_args()
    with Rig() as rig:
        lists = Lists(rig.start())
        lists.fill(1, FEW)
        few = lists.costs(options.seconds)
        lists.fill(FEW + 1, options.calls)
        many = lists.costs(options.seconds)
    growth = {name: many[name] / few[name] for name in few}
    table(
        ["Milliseconds", f"{FEW:,} calls", f"{options.calls:,} calls", "Growth"],
        *([name, f"{few[name]:.1f}", f"{many[name]:.1f}", f"{growth[name]:.2f}"] for name in few),
    )
    sys.exit(max(growth.values()) > MOST_GROWTH)


if __name__ == "__main__":
    main()
