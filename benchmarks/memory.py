"""Peak memory, as Linux and macOS report it."""

import resource
import sys


def peak_bytes(usage: resource.struct_rusage | None = None) -> int:
    """The most memory that a process has held; by default this one."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
