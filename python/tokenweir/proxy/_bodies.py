"""Reads and unpacks bodies, up to a limit."""

import gzip
import sys
import zlib
from collections.abc import Callable
from io import BytesIO

import brotli  # type: ignore[import-untyped]
from aiohttp import StreamReader

from tokenweir.proxy._rejection import Rejection

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class TooLarge(Rejection):
    def __init__(self, limit: int) -> None:
        super().__init__(413, f"the body is larger than {limit:,} bytes; see --max-body")


async def read(stream: StreamReader, length: int | None, limit: int) -> bytes:
    """`length` is what the headers promise."""
    if (length or 0) > limit:
        raise TooLarge(limit)
    chunks = []
    async for chunk in stream.iter_any():
        if stream.total_bytes > limit:
            raise TooLarge(limit)
        chunks.append(chunk)
    return b"".join(chunks)


def unpack(body: bytes, encoding: str | None, limit: int) -> bytes:
    """A body that is not packed, or not in a way that we can read, comes back as it is."""
    unpacker = _UNPACKERS.get((encoding or "").lower())
    if unpacker is None:
        return body
    try:
        plain = unpacker(body, limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError, brotli.error):
        return body
    if len(plain) > limit:
        raise TooLarge(limit)
    return plain


#: Each stops at about the given size.
_UNPACKERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda body, size: gzip.GzipFile(fileobj=BytesIO(body)).read(size),
    "zstd": lambda body, size: zstd.ZstdFile(BytesIO(body)).read(size),
    "deflate": lambda body, size: zlib.decompressobj().decompress(body, size),
    "br": lambda body, size: brotli.Decompressor().process(body, output_buffer_limit=size),
}
