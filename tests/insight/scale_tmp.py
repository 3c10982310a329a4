import random
import time
from pathlib import Path

from tests.harness import log_in


def test_scale(company, erp, browser):
    from django.db import connection, transaction
    from django.utils import timezone

    from audit.models import Event
    from permissions import services
    from permissions.insight import history
    from permissions.insight.models import Access, Explanation, Review
    from permissions.models import Session
    from registry import services as reg
    from registry.adapters.base import Document
    from registry.admin.sheets import url
    from registry.models import Tool

    doc = Document("n.yaml", {"n.yaml": Path("/work/shared/corpus/openapi/netbox.yaml").read_bytes()})
    reg.save_connector("netbox", "rest", {"base_url": erp.url}, {}, document=doc, confirm=True, by="operator")
    names = list(Tool.objects.filter(connector__name="netbox").values_list("name", flat=True))
    print(len(names))
    r = random.Random(1)
    with transaction.atomic():
        big = company.grant("everything", *names)
        roles = [big.role] + [
            company.grant(f"team-{i}", *names[i * 50 : i * 50 + 120], **r.choice([{}, {"hide": ["comments"]}])).role
            for i in range(12)
        ]
        for i in range(200):
            a = reg.save_agent(f"{r.choice(['network', 'billing', 'support'])}-agent-{i}", {}, by="operator")
            services.set_roles(a, r.sample(roles, 2) if i % 2 else [big.role], by="operator")
    c = company.agent("erp.getOrder", "erp.getFile", "erp.listOrders", session={"user": "ana"})
    g = company.grant(
        "helpdesk",
        "erp.refund",
        when="params.body.amount < 500",
        require={
            "tool": "erp.getOrder",
            "params": {"id": "params.body.order_id"},
            "when": "result.owner == session.user",
        },
    )
    services.set_roles(c.agent, [g.role, big.role], by="operator")
    c.call("erp.getOrder", {"id": 1})
    c.call("erp.cancelOrder", {"id": 1})
    c.call("netbox.dcim_sites_list")
    e = Event.objects.filter(type="call.started", tool="netbox.dcim_sites_list").get()
    with connection.cursor() as cur:
        cur.execute(
            """insert into audit_event(at,type,actor,call_id,session_id,agent,"user",tenant,connector,tool,risk,status,trace_id,digests,data) select at - n*interval '1 s',type,actor,gen_random_uuid(),session_id,agent,"user",tenant,connector,tool,risk,status,trace_id,digests,data from audit_event, generate_series(1,100000) n where id=%s; analyze"""
            % e.pk
        )
    then = timezone.now()
    company.staff("ana", "security", "revealers")
    page = log_in(
        browser,
        company.web.url + "/admin/login/?next=" + url(Explanation),
        "ana",
        viewport={"width": 1400, "height": 900},
    )
    page.set_default_timeout(60000)

    def shot(n, target=None, click=None):
        t = time.time()
        if target:
            page.goto(company.web.url + target)
        else:
            with page.expect_navigation():
                page.click(click)
        print(
            n,
            round(time.time() - t, 2),
            page.evaluate(
                "(()=>{let e=performance.getEntriesByType('navigation')[0];return [Math.round(e.responseStart), e.responseStatus]})()"
            ),
            flush=True,
        )
        page.screenshot(path=f"/tmp/shots/{n}.png")

    shot("m1", url(Access))
    shot("m2", url(Access, connector="netbox"))
    shot("m3", url(Access, agent="helpdesk", at=then.isoformat()))
    t = time.time()
    page.goto(company.web.url + url(Access))
    with page.expect_download() as d:
        page.click("text=Export CSV")
    print("csv", sum(1 for _ in open(d.value.path())), time.time() - t)
    shot("e0", url(Explanation, event=Event.objects.get(type="call.refused").pk))
    page.fill("[name=tool]", "erp.refund")
    page.fill("[name=params]", '{"body":{"amount":5,"order_id":1}}')
    shot("e1", click="button:text('Explain')")
    shot("w0", url(big, "revoke"))
    shot("w1", click="button:text('What if?')")
    shot("r1", url(Review))
    shot("r2", click="text=Start a review")
    page.click("[data-tick]")
    page.check(f"[name=grant-{g.pk}][value=revoke]")
    shot("r3", click="text=Save choices")
    shot("n", url(big.role, "narrow"))
    shot("agent", url(c.agent))
    shot("role", url(big.role))
    shot("grant", url(big))
    shot("session", url(Session.objects.first()))
    shot("version", url(Tool.objects.get(name="netbox.dcim_devices_create").version))
    shot("sessions", url(Session))
    services.revoke([big], by="operator")
    assert set(history.holdings(then).grants[big.pk].tools) == set(names)
