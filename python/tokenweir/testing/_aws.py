"""What Bedrock's two APIs share: binary event streams, and error names in a header."""

import struct
import zlib

from tokenweir.testing._exchange import Json
from tokenweir.testing._wire import to_bytes

EVENT_STREAM = "application/vnd.amazon.eventstream"
_ERRORS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    413: "ValidationException",
    429: "ThrottlingException",
    500: "InternalServerException",
}
_STRING = 7


def error_headers(status: int) -> dict[str, str]:
    return {"x-amzn-errortype": _ERRORS.get(status, "ServiceUnavailableException")}


def event(kind: str, data: Json) -> bytes:
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(text)) + text.encode()
        for name, text in fields.items()
    )
    payload = to_bytes(data)
    prelude = _with_checksum(struct.pack(">II", 16 + len(headers) + len(payload), len(headers)))
    return _with_checksum(prelude + headers + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
