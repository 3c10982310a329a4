from importlib import import_module

import pytest
from django.db import connection

from gateway.models import Call
from gateway.services import dead_letters
from registry.models import Connector
from tests.harness import work


@pytest.mark.parametrize(("stored", "unproven"), [({}, False), ({"type": "mcp"}, True), ({"mapping": {"x": {}}}, True)])
def test_the_upgrade_asks_for_a_check_of_letters_whose_error_proved_nothing(company, erp, stored, unproven):
    erp.script.append((400, {}))
    letter = company.agent("erp.updateOrder").call("erp.updateOrder", {"id": 7, "body": {}}, mode="async")
    work()
    config = Connector.objects.get().stored_config | {"mapping": stored.get("mapping", {})}
    Connector.objects.update(type=stored.get("type", "rest"), stored_config=config)

    with connection.cursor() as cursor:
        cursor.execute(import_module("gateway.migrations.0003_unproven_failures").MARK_OLD_LETTERS)

    assert Call.objects.get().needs_check == unproven
    if unproven:
        with pytest.raises(dead_letters.LetterRefused, match="may have acted"):
            dead_letters.resubmit(letter["id"], by="operator")
