import shutil
from decimal import Decimal

import pytest

from registry import services
from registry.adapters.base import Ambiguous, BadConfig, Business, Crashed, Limits, OutcomeUnknown, Permanent, Temporary
from registry.refusals import DeclaredRefusal, cover
from tests.registry.adapters.conftest import call
from tests.registry.adapters.soap.conftest import CRM, collect, describe, soap, tools

XML = {"Content-Type": "text/xml"}


@pytest.fixture
def edited(tmp_path):
    def edit(old, new, file="crm.wsdl"):
        shutil.copytree(CRM.parent, tmp_path / "crm", dirs_exist_ok=True)
        text = (path := tmp_path / "crm" / file).read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        return tmp_path / "crm" / "crm.wsdl"

    return edit


def test_a_wsdl_brings_its_files_and_suggests_its_address():
    assert list(collect().files) == ["crm.wsdl", "types/common.xsd", "types/crm.xsd"]
    assert describe(port="New").defaults == {"base_url": "http://crm.invalid/soap12"}
    assert tools()["Pay"].description == "Pays into an account."
    assert list(tools()["Pay"].operation["types"]) == ["Auth", "Paid", "Pay"]


def test_a_wsdl_can_import_another(tmp_path):
    shutil.copytree(CRM.parent, tmp_path / "parts")
    start = '<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" targetNamespace="urn:a">'
    (tmp_path / "a.wsdl").write_text(f'{start}<import namespace="urn:crm" location="parts/crm.wsdl"/></definitions>')
    assert tools(tmp_path / "a.wsdl") == tools()


def test_an_import_never_leaves_the_folder(edited, tmp_path):
    shutil.copy(CRM.parent / "types" / "crm.xsd", outside := tmp_path / "outside.xsd")
    for place in ("../outside.xsd", "types/%2E%2E/../outside.xsd", str(outside), "link.xsd"):
        path = edited("types/crm.xsd", place)
        if place == "link.xsd":
            path.with_name(place).symlink_to(outside)
        with pytest.raises(BadConfig, match="leaves the document's folder"):
            collect(path)


def test_a_url_is_not_fetched_and_costs_only_the_operations_that_need_it(edited, system):
    found = describe(edited("types/crm.xsd", f"{system.url}/crm.xsd"))
    assert [tool.name for tool in found.tools] == ["Add", "Twice"] and system.seen == []
    assert "never fetched" in found.warnings[0] and "Save is left out" in found.warnings[1]


def test_a_type_that_is_its_own_base_costs_only_its_operation(edited):
    found = describe(edited('base="c:Party"', 'base="c:Firm"', "types/crm.xsd"))
    assert "Pay" in [tool.name for tool in found.tools]
    found = describe(
        edited('<xs:element name="email" type="xs:string"/>', '<xs:group ref="c:Contact"/>', "types/crm.xsd")
    )
    assert [tool.name for tool in found.tools] == ["Pay", "Add", "Twice"] and "Save is left out" in found.warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("<definitions ", '<!DOCTYPE d [<!ENTITY a "b">]><definitions ', "DOCTYPE"),
        ("</types>", "</type>", "not well-formed XML.*line 13"),
        ("definitions", "description", "not a WSDL 1.1"),
    ],
)
def test_a_bad_document_names_its_cause(edited, old, new, words):
    with pytest.raises(BadConfig, match=words):
        describe(edited(old, new))


def wrapped(body, before=""):
    return (
        f'{before}<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body>{body}</e:Body></e:Envelope>'
    )


def fault(code, detail=""):
    return wrapped(f"<e:Fault><faultcode>{code}</faultcode><faultstring>No.</faultstring>{detail}</e:Fault>")


@pytest.fixture
def paying(system):
    def pay(status, body, headers=XML, limits=None, **config):
        system.answer = (status, headers, body if isinstance(body, bytes) else body.encode())
        return call(soap(limits=limits, base_url=system.url, **config), tools()["Pay"], {"account": "a", "amount": 1})

    return pay


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (500, fault("e:Server", "<detail><Closed/></detail>"), Ambiguous),
        (500, fault("e:Server.NoFunds"), Ambiguous),
        (500, fault("e:Server"), Ambiguous),
        (500, fault("e:Server", "<detail/>"), Ambiguous),
        (500, fault("app:Oops"), Ambiguous),
        (500, fault("e:Client.NoFunds"), Business),
        (500, fault("a:InternalServiceFault", "<detail><ExceptionDetail/></detail>"), Crashed),
        (200, fault("e:Client"), Business),
        (500, fault("wsse:FailedAuthentication"), Permanent),
        (500, fault("e:MustUnderstand"), Permanent),
        (401, fault("e:Client"), Permanent),
        (429, "", Temporary),
        (500, "<html>Crashed</html>", OutcomeUnknown),
        (500, wrapped("<Paid/>"), OutcomeUnknown),
        (200, "<html>Please log in</html>", OutcomeUnknown),
        (200, wrapped("<Paid>")[:-20], OutcomeUnknown),
    ],
)
def test_each_reply_has_its_fault(paying, system, status, body, kind):
    with pytest.raises(kind) as caught:
        paying(status, body)
    assert caught.type is kind
    assert [seen.headers["SOAPAction"] for seen in system.seen] == ['"urn:crm#Pay"']


def test_a_replys_entities_are_neither_read_nor_fetched(paying, system, tmp_path):
    (private := tmp_path / "private").write_text("private")
    doctype = f'<!DOCTYPE e SYSTEM "{system.url}/dtd" [<!ENTITY a SYSTEM "{private.as_uri()}">]>'
    with pytest.raises(OutcomeUnknown, match="not a SOAP envelope"):
        paying(200, wrapped("<Paid><seen>&a;</seen></Paid>", doctype))
    assert len(system.seen) == 1


def test_a_reply_that_strays_from_the_wsdl_is_still_a_success(paying):
    body = wrapped('<Paid><line>x</line><new a="1">b</new><more>1</more><more>2</more><amount> 1.50 </amount></Paid>')
    expected = {"line": ["x"], "new": {"a": "1", "value": "b"}, "more": ["1", "2"], "amount": Decimal("1.50")}
    assert paying(200, body).value == expected
    assert paying(202, "").value is None


def test_a_reply_is_read_in_its_charset_and_out_of_its_mime_wrapper(paying):
    body = wrapped("<Paid><seen>安娜</seen></Paid>")
    assert paying(200, body.encode("gbk"), {"Content-Type": "text/xml; charset=GBK"}).value == {"seen": "安娜"}
    parts = f"--b\r\nContent-Type: application/xop+xml; charset=UTF-8\r\n\r\n{body}\r\n--b--\r\n"
    assert paying(200, parts, {"Content-Type": 'multipart/related; boundary="b"'}).value == {"seen": "安娜"}


def test_a_reply_past_a_limit_is_left_out_of_a_call_that_succeeded(paying, system):
    results = [paying(200, wrapped("<a>" * 70 + "</a>" * 70)), paying(200, wrapped("a" * 999), limits=Limits(500))]
    doubling = "".join(f'<m id="i{n}"><a href="#i{n + 1}"/><b href="#i{n + 1}"/></m>' for n in range(40))
    system.answer = (200, XML, wrapped(f'<r><lines href="#i0"/></r>{doubling}').encode())
    results.append(call(soap(limits=Limits(50_000), base_url=system.url), tools()["Twice"], {"lines": []}))
    for result, words in zip(results, ["levels deep", "larger than", "by reference"], strict=True):
        assert result.value is None and words in result.notices[0]


def test_a_declared_fault_code_is_left_to_the_gateways_refusals(paying):
    with pytest.raises(Ambiguous) as caught:
        paying(500, fault("e:Server.NoFunds"), refusal_codes=["Server.NoFunds"])
    assert cover([DeclaredRefusal(code="Server.NoFunds")], caught.value.body)


@pytest.mark.django_db
def test_a_fault_code_that_any_crash_has_cannot_be_declared():
    with pytest.raises(BadConfig, match="refusal_codes: this would also match a crash"):
        services.save_connector("crm", "soap", {"refusal_codes": ["Server"]}, {}, document=collect(), by="operator")


def test_a_wsdl_is_read_as_editors_save_it_or_the_cause_is_named(edited):
    path = edited("Pays into an account.", "付款")
    text = path.read_text().partition("?>")[2].strip() if "<?xml" in path.read_text() else path.read_text()
    for name, codec in [("UTF-8", "utf-8-sig"), ("UTF-16", "utf-16"), ("GBK", "gbk")]:
        path.write_text(f'<?xml version="1.0" encoding="{name}"?>\n{text}', codec, newline="\r\n")
        assert tools(path)["Pay"].description == "付款"
    for data, words in [(text.encode("gbk"), "encoding"), (f'\n<?xml version="1.0"?>{text}'.encode(), "declaration")]:
        path.write_bytes(data)
        with pytest.raises(BadConfig, match=words):
            describe(path)
