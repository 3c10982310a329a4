from pathlib import Path

from django.db import connection

from gateway import ledger

DEFINITIONS = """
SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'gateway%'
UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 'gateway_call'::regclass
ORDER BY 1
"""


def test_the_migrations_install_exactly_the_functions_in_the_source_file(db):
    source = (Path(ledger.__file__).parent / "functions.sql").read_text()
    with connection.cursor() as cursor:
        cursor.execute(DEFINITIONS)
        migrated = cursor.fetchall()
        cursor.execute(source)
        cursor.execute(DEFINITIONS)
        assert cursor.fetchall() == migrated
    assert sum(text.startswith("CREATE OR REPLACE FUNCTION") for (text,) in migrated) == source.count(
        "REPLACE FUNCTION"
    )
