"""The memory in use, Rust's included, which `tracemalloc` cannot see."""

import ctypes
import gc
import sys

#: Python's own allocator reports blocks and not bytes. Few blocks are larger than this.
_BYTES_PER_BLOCK = 64


class _MallInfo(ctypes.Structure):
    _fields_ = (("figures", ctypes.c_size_t * 10),)


_mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None


def bytes_in_use():
    """With glibc; elsewhere only Python's own objects."""
    gc.collect()
    total = sys.getallocatedblocks() * _BYTES_PER_BLOCK
    if _mallinfo is not None:
        _mallinfo.restype = _MallInfo
        figures = _mallinfo().figures
        total += figures[4] + figures[7]  # Mapped, and handed out from the heap.
    return total
