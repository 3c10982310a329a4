import json

import pytest

from registry.adapters.base import NO_NEXT
from tests.registry.adapters.conftest import adapter, api, call, describe, tool

PARAMETERS = [
    {"name": "owner", "in": "path", "required": True, "schema": {"type": "string"}},
    {"name": "page", "in": "query", "schema": {"type": "integer"}},
    {"name": "tags", "in": "query", "explode": False, "schema": {"type": "array", "items": {"type": "string"}}},
    {"name": "range", "in": "query", "style": "deepObject", "schema": {"type": "object"}},
]
SENT = {"owner": "a b", "tags": ["x", "y"]}


def listed(system, headers, body=b"[]", **invocation):
    system.answer = (200, headers, body)
    spec = tool({"parameters": PARAMETERS}, "get", "/repos/{owner}/issues")
    return call(adapter(base_url=system.url), spec, SENT, **invocation)


@pytest.mark.parametrize(
    ("link", "changed"),
    [
        ('<?page=9>; rel="last", <?page=2&tags=x,y>; title="a, b"; rel="next last"', {"page": "2"}),
        ("<https://public.example/v1/repos/a%20b/issues?page=2&tags=x%2Cy>; REL=next", {"page": "2"}),
        ('</repositories/17/issues?page=2&tags=y,x>; rel="next"', {"page": "2", "tags": ["y", "x"]}),
        ('</repos/c/issues?tags=x,y&range[after]=7&unused=>; rel="next"', {"owner": "c", "range": {"after": "7"}}),
    ],
)
def test_a_next_link_becomes_parameters_and_is_not_called(system, link, changed):
    assert listed(system, {"Link": link}).next == SENT | changed
    assert len(system.seen) == 1


@pytest.mark.parametrize(
    "body", [{"@odata.nextLink": "/repos/c/issues?page=2"}, {"links": {"next": "/repos/c/issues?page=2"}}]
)
def test_a_next_link_may_be_in_the_body(system, body):
    assert listed(system, {}, json.dumps(body).encode()).next == {"owner": "c", "page": "2"}


@pytest.mark.parametrize(
    ("link", "writes"), [("/users?page=2", False), ("?after=7", False), ("http://[?page=2", False), ("?page=2", True)]
)
def test_a_link_that_is_no_read_of_this_tool_gives_only_a_notice(system, link, writes):
    result = listed(system, {"Link": f'<{link}>; rel="next"'}, writes=writes)
    assert (result.next, result.notices) == (None, (NO_NEXT,))


def test_the_last_page_has_no_next(system):
    result = listed(system, {"Link": '<?page=1>; rel="prev"; title="next"'}, b'{"next": "steps"}')
    assert (result.next, result.notices) == (None, ())


def test_a_link_or_a_header_that_echoes_our_key_does_not_pass_it_on(system):
    system.answer = (200, {"Link": '<?page=2&code=hunter22>; rel="next"', "Location": "/in/hunter22"}, b"[]")
    auth = {"type": "api_key", "in": "query", "name": "code", "secret": "key"}
    (spec,) = describe(api({"parameters": PARAMETERS}, "get"), auth=auth).tools

    result = call(adapter({"key": "hunter22"}, base_url=system.url, auth=auth), spec)

    assert (result.next, result.headers) == ({"page": "2"}, {"location": "/in/[secret]"})
