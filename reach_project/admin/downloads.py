"""Sends rows as a spreadsheet, under the audit export's rules for cells."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse

from audit.export import FORMATS, cell
from audit.inspection import chunks
from reach_project.admin.events import asynchronously


def spreadsheet(
    request: HttpRequest, name: str, columns: Sequence[str], rows: Iterable[Iterable[Any]]
) -> StreamingHttpResponse:
    def written() -> Iterator[bytes]:
        yield f"{','.join(columns)}\r\n".encode("utf-8-sig")
        for batch in chunks(rows, 2000):
            text = io.StringIO()
            csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(cell, row) for row in batch)
            yield text.getvalue().encode()

    return StreamingHttpResponse(
        asynchronously(written()) if isinstance(request, ASGIRequest) else written(),
        content_type=FORMATS["csv"],
        headers={"Content-Disposition": f'attachment; filename="{name}.csv"'},
    )
