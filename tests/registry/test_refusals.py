"""What a declared refusal may say, and which errors it covers."""

import pytest

from registry.adapters.base import BadConfig
from registry.refusals import DeclaredRefusal, cover
from registry.settings import ConnectorSettings, read


@pytest.mark.parametrize(
    "declared",
    [
        {},
        {"tool": "pay"},
        {"text": "*"},
        {"text": " "},
        {"text": "*e*"},
        {"text": "Erro*"},
        {"text": "*error*"},
        {"text": "Error executing tool transfer*"},
        {"text": "Error calling tool 'transfer': *"},
        {"text": "MCP error -32602: *"},
        {"text": '{"message":*'},
        {"text": "系统异常*"},
        {"code": "Server"},
        {"code": "soap:Server"},
        {"code": "Server.userException"},
        {"code": 1},
        {"code": -32602},
        {"code": "INTERNAL_SERVER_ERROR", "text": "*"},
        {"code": "4*"},
    ],
    ids=str,
)
def test_a_declaration_that_would_match_a_crash_is_refused(declared):
    with pytest.raises(BadConfig, match=r"refusals\.0"):
        read(ConnectorSettings, {"refusals": [declared]})


@pytest.mark.parametrize(
    ("declared", "body", "covered"),
    [
        ({"text": "No funds"}, {"message": "no  funds\n"}, True),
        ({"text": "No funds"}, {"message": "Paid, but no funds for the fee"}, False),
        ({"text": "Order * is closed [why?]"}, {"message": "Order 7 is closed [why?]"}, True),
        ({"text": "Closed [ab]?"}, {"message": "Closed a!"}, False),
        ({"text": "余额不足*"}, {"errmsg": "余额不足：3元"}, True),
        ({"text": '*"RC":"LOCKED"*'}, {"RC": "LOCKED"}, True),
        ({"code": 4}, {"code": 4, "message": "No."}, True),
        ({"code": 4}, {"code": 41, "message": "No."}, False),
        ({"code": "input_required"}, {"state": "input_required", "text": "Which?"}, True),
        ({"code": "Server", "text": "No funds"}, {"code": "Server", "message": "Null"}, False),
        ({"code": "SOLD"}, {"errors": [{"code": "SOLD"}, {"code": "SOLD"}]}, True),
        ({"code": "SOLD"}, {"errors": [{"code": "SOLD"}, {"message": "Timeout"}]}, False),
        ({"code": "SOLD"}, {"errors": []}, False),
        ({"code": "SOLD"}, None, False),
    ],
)
def test_a_declaration_covers_only_a_reply_whose_errors_it_all_names(declared, body, covered):
    assert cover([DeclaredRefusal(**declared)], body) is covered
