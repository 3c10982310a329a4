import csv
import io

from tests.reach_project.admin.conftest import ana  # noqa: F401


def rows(response):
    content = b"".join(response.streaming_content)
    assert content.startswith("\ufeff".encode())
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def cells(table):
    from django.utils.html import strip_tags

    return [[strip_tags(str(cell)) for cell in row] for row in table.rows]
