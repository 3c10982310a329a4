"""Promise 7: secrets and personal data stay in."""

from decimal import Decimal

import pytest

from audit import crypto, digests, events, exactjson
from audit.masking import DEFAULT, MAX_STORED, MAX_TEXT, Masker
from bench import masking as measure

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("mail o'neil+x@mail.example.co.uk.", "mail [email]."),
        ("请联系li.wei@example.cn或13812345678谢谢", "请联系[email]或[phone]谢谢"),
        ("电话１３８１２３４５６７８", "电话[phone]"),
        ("+44 20 7946 0958, (415) 555-2671, 415.555.2671, 010-12345678", "[phone], [phone], [phone], [phone]"),
        ("tel:+14155552671", "tel:[phone]"),
        ("4111111111111111 and 5500-0000-0000-0004 and 3782 822463 10005", "[card] and [card] and [card]"),
        ("身份证11010519491231002X，ssn 078-05-1120", "身份证[national_id]，ssn [national_id]"),
        ("to DE89 3704 0044 0532 0130 00 today", "to [account] today"),
        ("$1,200.50 or 30 EUR or 退款88.5元 or USD 7", "[amount] or [amount] or 退款[amount] or [amount]"),
        ("refund amount 1234.56, balance is 99", "refund amount [amount], balance is [amount]"),
        ("her password is swordfish ok", "her password is [secret] ok"),
        ("密码是abc123，请保密", "密码是[secret]，请保密"),
        (f"sent {JWT} and Bearer abcdef123456", "sent [secret] and Bearer [secret]"),
        ("postgres://app:s3cr3t@db/x", "postgres://[secret]@db/x"),
        ("GET /x?api_key=abc&to=a%40b.com&page=2", "GET /x?api_key=[secret]&to=[email]&page=2"),
        ('bad {"password": "two words", "amount": 12.5}', 'bad {"password": "[secret]", "amount": [amount]}'),
        ("<ns:Password>abc</ns:Password> is bad", "<ns:Password>[secret]</ns:Password> is bad"),
        ("Key (phone)=(5552671) exists", "Key (phone)=([phone]) exists"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY----- x", "[secret] x"),
        ("paid 5555.5555.5555.4444 to gb82west12345698765432", "paid [card] to [account]"),
        ("4111/1111/1111/1111, 4111_1111_1111_1111 or 4111 - 1111 - 1111 - 1111", "[card], [card] or [card]"),
        ("4111\u00a01111\u00a01111\u00a01111 or 4111\u20131111\u20131111\u20131111", "[card] or [card]"),
        ("in 2026 4111 1111 1111 1111 123 and ４１１１１１１１１１１１１１１１", "in 2026 [card] 123 and [card]"),
        ("be68-5390-0754-7034 and de89 3704 0044 0532 0130 00 from now", "[account] and [account] from now"),
        ("110105-19491231-002x, 110105 1949 1231 002X", "[national_id], [national_id]"),
        ("536.90.4399, 536 90 4399, 111 444 777 35", "[national_id], [national_id], [national_id]"),
        ("her id is 86 095 742 719", "her id is [national_id]"),
        ("card no. 1234 5678 9012 3456, 卡号是1234567890123456", "card no. [card], 卡号是[card]"),
        ("ssn 536904399, passport E12345678", "ssn [national_id], passport [national_id]"),
        ("Kontonummer 532013000, IBAN DE00 3704 0044 0532 0130 00", "Kontonummer [account], IBAN [account]"),
        ("call me at 4155552671; 4155552672 (mobile)", "call me at [phone]; [phone] (mobile)"),
        ("born 3 May 1980, 出生于1980年5月3日", "born [birth_date], 出生于[birth_date]"),
        ('bad {"first_name": "Ana", "street": "1 Main St"}', 'bad {"first_name": "[name]", "street": "[address]"}'),
        ("姓名：张三，收货地址：南京路1号，请尽快", "姓名：[name]，收货地址：[address]，请尽快"),
        ("GET /x?last_name=lee&page=2", "GET /x?last_name=[name]&page=2"),
        ("last_name eq 'Lee' and state eq 'new'", "last_name eq '[name]' and state eq 'new'"),
        ("5555:5555:5555:4444 or /pay?n=no%205555%205555%205555%204444", "[card] or /pay?n=no%20[card]"),
    ],
)
def test_free_text_is_masked(text, masked):
    assert DEFAULT.text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "order 1234567 of 2026-12-31 09:15:00 at 1798700000000",
        "00000000-0000-4000-8000-123456789012",
        "The token is expired and the password is required.",
        "Basic information for SO-2026-000123 from 192.168.100.200, version 1.2.3",
        "amount: must be positive",
        "expected a Bearer authentication scheme",
        "PO20270131000123",
        "exported 20270131000126 and 20261231235959, batch 202701310001234567",
        "parcel 1234 5678 9012 3456 and 4111 1111 1111 1112",
        "DE20270131000123456789 and 112-1234567-1234567 and SO-202-555-0123",
        "order 13812345678, 订单号13812345678, part no. 536-90-4399",
        "the card was charged on 2026-12-31 09:15, the phone shipped 31.12.2026",
        "first_name: must not be blank, address: is required",
    ],
)
def test_what_an_auditor_needs_stays(text):
    assert DEFAULT.text(text) == text


def test_fields_are_found_by_name_at_any_depth():
    value = {"a": [{"X-Api-Key": "k", "mobilePhone": 1, "unitPrice": Decimal("9.5"), "身份证号": "x", "qty": 3}]}
    value |= {"credentials": {"login": "me"}, "max_tokens": 5, "page_token": "p2", "send_email": True}
    value |= {"hotel": "Ritz", "contact": 13812345678}
    assert DEFAULT.value(value) == {
        "a": [
            {
                "X-Api-Key": "[secret]",
                "mobilePhone": "[phone]",
                "unitPrice": "[amount]",
                "身份证号": "[national_id]",
                "qty": 3,
            }
        ],
        "credentials": {"login": "[secret]"},
        "max_tokens": 5,
        "page_token": "p2",
        "send_email": True,
        "hotel": "Ritz",
        "contact": "[phone]",
    }


NAMES = {
    "name": "first_name LastName GIVEN-NAME customerName 姓名 收件人姓名 Vorname Kontoinhaber"
    " First_Name__c last_name__icontains name.first customerfirstname debtorName",
    "address": "street_address addressLine2 postalCode 收货地址 邮编 Straße Lieferanschrift PLZ",
    "birth_date": "date_of_birth DOB birthDate 出生日期 Geburtsdatum",
    "phone": "phone_home homePhone2 TEL_NO 联系电话 Telefon_privat Handynummer",
    "account": "bank_account acctNo payeeIBAN 银行账号 Kontonummer 账号 对方账号 Bank_Account__c",
    "card": "creditCardNo 银行卡 Kreditkartennummer",
    "national_id": "SSNNumber taxpayer_id 证件号码 Steuer-ID Ausweisnummer",
    "secret": "Passwort Kennwort Token__c",
}
ORDINARY_NAMES = (
    "name product_name file_name username 用户名 商品名称 ip_address macAddress 链接地址 address_id phone_model"
)


@pytest.mark.parametrize("kind", NAMES)
def test_a_personal_field_is_known_in_each_language_and_spelling(kind):
    names = NAMES[kind].split()
    assert DEFAULT.value(dict.fromkeys(names, "x")) == dict.fromkeys(names, f"[{kind}]")


def test_a_field_that_only_resembles_a_personal_one_stays():
    fields = dict.fromkeys(ORDINARY_NAMES.split(), "x") | {"order_no": 13812345678, "customer": "C-1042"}
    assert DEFAULT.value(fields) == fields


def test_a_vague_name_is_judged_by_its_value_and_the_object_around_it():
    value = {"customer": {"name": "a"}, "to": [{"name": "b", "email": "c"}], "item": {"name": "Oak Chair", "number": 7}}
    assert DEFAULT.value(
        value | {"card": {"number": 1}, "recipient": "Ana Lee", "收货人": "张三", "note": "给张三"}
    ) == {
        "customer": {"name": "[name]"},
        "to": [{"name": "[name]", "email": "[email]"}],
        "item": {"name": "Oak Chair", "number": 7},
        "card": {"number": "[card]"},
        "recipient": "[name]",
        "收货人": "[name]",
        "note": "给[name]",
    }


@pytest.mark.parametrize(
    "params",
    [
        {"name": {"first": "Kim", "family": ["Kim"]}},
        {"customer": {"last": "Kim"}},
        {"account_name": "Kim Lee", "ordered_by": "Kim Wu"},
        {"fields": [{"name": "first_name", "value": "Kim"}]},
        {"to_account": "13812345", "转入账户": 6213812345},
        {"order": {"contact": 13812345678}, "caller_id": "13812345679"},
        {"type": "sms", "id": 1, "order_ids": [{"to": "13812345678"}]},
    ],
    ids=str,
)
def test_a_personal_value_is_known_by_the_names_around_it(params):
    shown = str(DEFAULT.value(params))
    assert "Kim" not in shown and "13812345" not in shown


@pytest.mark.parametrize(
    "params",
    [
        {"id": 13812345678, "customer_id": "13912345678", "order": 86095742719},
        {"orderIds": [13812345678], "order_id__in": [13912345678], "where": {"id": {"eq": 15012345678}}},
        {"href": "/orders/13812345678", "filter": "order_id eq 13912345678"},
        {"order_by": "Created Date", "sortBy": "Name ASC", "group_by": "Sales Region"},
        {"orders": {"first": 10}, "to_account": "savings", "account": 4400},
    ],
    ids=str,
)
def test_ids_and_sort_orders_stay(params):
    assert DEFAULT.value(params) == params


@pytest.mark.parametrize(("masked", "shown"), [("string", 731), ("integer", "[masked]")])
def test_a_refused_call_keeps_only_values_that_cannot_be_the_masked_one(masked, shown):
    schema = {"properties": {"note": {"type": masked}, "order_id": {}, "state": {}}}
    masker = Masker(schema, mask=["note"], unmask=["state"])
    params = {"order_id": 731, "state": "zebra"}
    assert events.describe(masker, params, refused=True)["params"] == {"order_id": shown, "state": "[masked]"}
    assert events.describe(masker, params)["params"] == params
    assert events.describe(Masker(schema), params, refused=True)["params"] == params


def test_a_number_is_found_by_its_digits_whatever_separated_them():
    assert digests.of_value("4111111111111111") in events.describe(DEFAULT, {"n": "4111/1111/1111/1111"})["digests"]


def test_under_two_percent_of_generated_values_are_judged_wrongly():
    cases = list(measure.cases("fresh", 800))
    for personal in (True, False):
        wrong = [case for case in cases if case.personal == personal and case.is_wrong()]
        assert len(wrong) < 0.02 * 400, wrong


BODY = {"properties": {"note": {}, "order_id": {}, "patient": {"properties": {"illness": {}}}}}
CLOSED = {"properties": {"body": BODY, "extra": {"type": "object"}, "item": {"properties": {"note": {}}}}}


@pytest.mark.parametrize(
    "params",
    [
        {"note": "zebra"},
        {"body.note": "zebra"},
        {"body": {"Notes": ["zebra"]}},
        {"body": {"comment": "zebra"}},
        {"body": {"body": {"note": {"order_id": "zebra"}}}},
        {"params": {"body": {"nte": "zebra"}}},
        {"body": '{"note": "zebra"}'},
        {"body": ["zebra"]},
        {"illness": "zebra"},
        {"extra": {"deep": [{"note": "zebra"}]}},
    ],
)
def test_a_masked_field_stays_masked_wherever_the_model_puts_it(params):
    masker = Masker(CLOSED, mask=["body.note", "body.patient"])
    assert "zebra" not in str(events.describe(masker, params))
    assert masker.without_secrets(params) == params


def test_a_mask_leaves_the_tools_other_fields_readable_even_when_misplaced():
    masker = Masker(CLOSED, mask=["body.note"])
    params = {"order_id": 7, "params": {"order_id": 8}, "extra": {"state": "open"}, "item": {"note": "fragile"}}
    described = events.describe(masker, params, context={"note": "zebra", "ticket": "T-1"})
    assert (described["params"], described["context"]) == (params, {"note": "[masked]", "ticket": "T-1"})


def test_fields_are_found_by_format_through_references_and_recursion():
    node = {"properties": {"code": {"anyOf": [{"format": "password"}]}, "kids": {"items": {"$ref": "#/$defs/node"}}}}
    masker = Masker({"$defs": {"node": node}, "additionalProperties": {"$ref": "#/$defs/node"}})
    assert masker.value({"x": {"kids": [{"code": "a", "id": 1}]}}) == {"x": {"kids": [{"code": "[secret]", "id": 1}]}}


def test_a_files_content_is_stored_as_its_length_and_shown_to_an_approver():
    files = {"text": {"contentMediaType": "text/plain"}, "scan": {"contentEncoding": "base64"}}
    masker = Masker({"properties": files | {"key": {"contentEncoding": "base64", "format": "password"}}})
    params = {"path": "Memo.txt", "text": "Dismiss Ana in May.", "scan": "Memo", "key": "a2V5"}
    described = events.describe(masker, params, "It says: Dismiss Ana in May.")
    lengths = {"text": "[content: 19 characters]", "scan": "[content: 4 characters]"}
    assert (described["params"], described["reason"]) == (params | lengths | {"key": "[secret]"}, "It says: [content]")
    assert masker.without_secrets(params) == params | {"key": "[secret]"}


def test_a_tool_adds_and_lifts_rules_but_never_those_for_secrets():
    masker = Masker(mask=["body.lines.note"], unmask=["body", "password"])
    value = {"password": "p", "body": {"amount": 5, "token": "t", "to": f"a@b.com {JWT}", "lines": [{"note": "n"}]}}
    assert masker.value(value) == {
        "password": "[secret]",
        "body": {"amount": 5, "token": "[secret]", "to": "a@b.com [secret]", "lines": [{"note": "[masked]"}]},
    }


def test_keys_are_masked_and_stay_apart():
    assert DEFAULT.value({"a@b.com": 1, "c@d.com": 2}) == {"[email]": 1, "[email] #2": 2}


def test_a_second_copy_of_a_hidden_value_is_hidden_too():
    params = {"note": "use opensesame", "password": "opensesame", "amount": Decimal("731.20"), "order": "A1731.209"}
    described = events.describe(DEFAULT, params, "pay 731.20 with opensesame", {"said": "opensesame"})
    assert (described["params"]["note"], described["context"]) == ("use [secret]", {"said": "[secret]"})
    assert described["reason"] == "pay [amount] with [secret]"
    assert DEFAULT.text("opensesame was refused", params) == "[secret] was refused"


@pytest.mark.parametrize(
    ("amount", "written"),
    [
        *((Decimal("4321.5"), each) for each in ("4,321.50", "4321.50", "4.321,50", "4'321.5000", "4\u202f321,50")),
        (80, "80.00"),
        (12000, "12,000"),
        (Decimal("120.00"), "120"),
        ("120.50", "120.5"),
    ],
)
def test_an_amount_stays_hidden_however_a_system_writes_it(amount, written):
    said = "Order 1002 cannot take {}. Try again in 30 days."
    assert DEFAULT.text(said.format(written), {"amount": amount}) == said.format("[amount]")


def test_an_approver_sees_all_but_secrets_and_an_agent_cannot_hide_more():
    value = {"amount": 9, "to": "a@b.com", "token": "a@b.com", "note": "x" * 50_000}
    assert DEFAULT.without_secrets(value) == value | {"token": "[secret]"}


def test_what_is_stored_is_bounded_and_says_so_and_leaks_nothing_at_the_cut():
    params = {"text": "x" * (MAX_TEXT - 9) + " 4111 1111 1111 1111 " + "y" * 9000, "rows": [{"n": "z" * 90}] * 9000}
    described = events.describe(DEFAULT, params)
    assert described["cut"] is True
    assert described["params"]["text"].endswith("x [card][cut]")
    assert len(exactjson.dumps(described)) < 2 * MAX_STORED


def test_old_data_opens_after_a_rotation_and_a_wrong_key_is_an_error(settings):
    old = settings.REACH_ENCRYPTION_KEYS
    blob = crypto.encrypt(b"plain", "here")
    settings.REACH_ENCRYPTION_KEYS = [b"n" * 32, *old]
    assert crypto.decrypt(blob, "here") == b"plain"
    for damaged, context in ((blob, "elsewhere"), (blob[:-1], "here"), (blob[:6], "here")):
        with pytest.raises(crypto.WrongKey, match="altered"):
            crypto.decrypt(damaged, context)
    settings.REACH_ENCRYPTION_KEYS = [b"n" * 32]
    with pytest.raises(crypto.WrongKey, match="not in REACH_ENCRYPTION_KEYS"):
        crypto.decrypt(blob, "here")


def test_digests_depend_on_the_key_and_secrets_get_none(settings):
    before = events.describe(DEFAULT, {"email": "a@b.com", "password": "p4ss"})["digests"]
    settings.REACH_DIGEST_KEY = b"d" * 32
    assert len(before) == 1
    assert events.describe(DEFAULT, {"email": "a@b.com"})["digests"] != before
