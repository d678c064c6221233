"""The one file of a multipart form (`curl -F`), as a stream. Nothing is spooled."""

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from app.http.body import Chunks
from core.errors import BadFile, InvalidRequest
from core.formats.stream import Stream

_READ_BYTES = 512 << 10
_ONE_FILE = "a form holds one file and nothing else; options such as layout= go in the URL"


class FormFile:
    def __init__(self, form: Stream, content_type: bytes) -> None:
        boundary = parse_options_header(content_type)[1].get(b"boundary", b"")
        if not 0 < len(boundary) <= 200:
            raise InvalidRequest("the multipart Content-Type has no usable boundary; use curl -F")
        self._form, self._data = form, Chunks()
        self._parts, self._headers, self._ended = 0, b"", False
        self._parser = MultipartParser(
            boundary,
            {
                "on_part_begin": self._on_part_begin,
                "on_header_value": self._on_header_value,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_end": self._on_end,
            },
        )

    def readinto(self, buffer: memoryview, /) -> int:
        while not (count := self._data.readinto(buffer)) and not self._ended:
            if not (piece := self._form.read(_READ_BYTES)):
                raise BadFile("the form ends before its closing boundary; send it again")
            try:
                self._parser.write(piece)
            except FormParserError as error:
                raise BadFile(f"the body is no multipart form ({error}); use curl -F") from None
        while not count and self._form.read(_READ_BYTES):  # what follows the closing boundary
            pass
        return count

    def _on_part_begin(self) -> None:
        self._parts += 1
        if self._parts > 1:
            raise InvalidRequest(_ONE_FILE)

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]

    def _on_headers_finished(self) -> None:
        if b"filename" not in self._headers and b'name="file"' not in self._headers:
            raise InvalidRequest(_ONE_FILE)

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._data.waiting.append(memoryview(data)[start:end])

    def _on_end(self) -> None:
        self._ended = True
