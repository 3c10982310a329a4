"""Against a SOAP server that we did not write: PHP's."""

import os
from decimal import Decimal

import pytest

from reach_project.acceptance import AdapterSuite, Subject
from registry.adapters.base import Business
from tests import brokers
from tests.needs import require
from tests.registry.adapters.conftest import call
from tests.registry.adapters.soap.conftest import CRM, collect, soap, tools
from tests.stack import free_port

SECRETS = {"key": "k<e&y-of-the-crm", "password": "a-long-password"}
LOGIN = {
    "soap_headers": {"Auth": {"Key": {"secret": "key"}, "Branch": 7}},
    "wsse": {"username": "reach", "secret": "password"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("php"), free_port()
    (ledger := folder / "ledger").touch()
    command = [require("php"), "-S", f"127.0.0.1:{port}", str(CRM.with_name("server.php"))]
    with brokers.serving(command, [port], folder, os.environ | {"LEDGER": str(ledger)}):
        yield port, lambda: ledger.read_text().split()


@pytest.fixture(params=["Old", "New"])
def ask(request, server):
    config = {"base_url": f"http://127.0.0.1:{server[0]}/crm", "port": request.param, **LOGIN}
    return lambda name, params: call(soap(SECRETS, **config), tools(**config)[name], params).value


class TestSoap(AdapterSuite):
    @pytest.fixture
    def subject(self, server):
        return Subject(
            type="soap",
            port=server[0],
            config=lambda port: {"base_url": f"http://127.0.0.1:{port}/crm", **LOGIN},
            secrets=SECRETS,
            document=collect(),
            write=("Pay", {"account": "a", "amount": 5}),
            read=("Add", {"a": 1, "b": 2}),
            refused=("Pay", {"account": "closed", "amount": 5}),
            crashing=("Pay", {"account": "crash", "amount": 5}),
            count=lambda: len(server[1]()),
        )


def test_the_server_reads_exact_decimals_text_as_text_and_the_headers(ask, server):
    amount, account = Decimal("12345678901234567890.10"), "</account><amount>1</amount> & 安娜\r\n"
    seen = f"{account} 7/{SECRETS['key'][::-1]} reach/{SECRETS['password'][::-1]}"
    assert ask("Pay", {"account": account, "amount": amount}) == {"amount": amount, "line": [1], "seen": seen}
    assert server[1]()[-1] == "12345678901234567890.10"


def test_rpc_style_literal_and_encoded(ask):
    assert ask("Add", {"b": 2, "a": 40}) == {"sum": 42}
    lines = [{"sku": "007", "count": 2}, {"sku": "b", "count": 0}]
    assert ask("Twice", {"lines": lines}) == {"lines": lines * 2}  # The second two come back by reference.
    assert ask("Twice", {"lines": []}) == {"lines": []}


def test_a_fault_is_a_business_error(ask):
    with pytest.raises(Business) as fault:
        ask("Pay", {"account": "closed", "amount": 1})
    assert fault.value.body.pop("code") in ("Client", "Sender")
    assert fault.value.body == {"message": "The account is closed.", "detail": {"since": "2020"}}


def test_a_secret_that_comes_back_is_removed(ask):
    assert ask("Pay", {"account": SECRETS["key"], "amount": 1})["seen"].startswith("[secret] ")
