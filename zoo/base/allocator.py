"""Tune the C allocator of a process that zoo owns. Importing zoo never does this."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_INT_MAX = 2**31 - 1


def keep_freed_memory() -> bool:
    """Have glibc reuse freed blocks, and say whether it now does.

    By default it returns each large tensor to the kernel, and the next step pays to fault the pages in again.
    `ZOO_KEEP_MEMORY=0` leaves the allocator alone, for a lower peak of memory.
    """
    if os.environ.get("ZOO_KEEP_MEMORY") == "0" or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, _INT_MAX))
