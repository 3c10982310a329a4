"""Streams files to the browser. Spreadsheets follow the audit export's rules for cells."""

import csv
import io
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse

from audit.export import FORMATS, cell
from audit.inspection import chunks


def download(request: HttpRequest, name: str, format: str, content: Iterator[bytes]) -> StreamingHttpResponse:
    # Under ASGI, Django would read a plain iterator into a list before it sent the first byte.
    return StreamingHttpResponse(
        _asynchronously(content) if isinstance(request, ASGIRequest) else content,
        content_type=FORMATS[format],
        headers={"Content-Disposition": f'attachment; filename="{name}.{format}"'},
    )


async def _asynchronously(content: Iterator[bytes]) -> AsyncIterator[bytes]:
    following = sync_to_async(lambda: next(content, None))
    while (chunk := await following()) is not None:
        yield chunk


def spreadsheet(
    request: HttpRequest, name: str, columns: Sequence[str], rows: Iterable[Iterable[Any]]
) -> StreamingHttpResponse:
    def written() -> Iterator[bytes]:
        yield f"{','.join(columns)}\r\n".encode("utf-8-sig")
        for batch in chunks(rows, 2000):
            text = io.StringIO()
            csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(cell, row) for row in batch)
            yield text.getvalue().encode()

    return download(request, name, "csv", written())
