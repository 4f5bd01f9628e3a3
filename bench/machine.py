"""Where things are, and what the machine has."""

import ctypes
import os
import re
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
BUILD_FOLDER = REPOSITORY / "build"
KERNEL_CACHE = BUILD_FOLDER / "kernel-cache"
CORES = len(os.sched_getaffinity(0))


def qfuse_program() -> Path:
    return Path(os.environ.get("QFUSE_PROGRAM", BUILD_FOLDER / "qfuse")).absolute()


def cpu_name() -> str:
    name = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else os.uname().machine


@cache
def gpu_name() -> str | None:
    """The first GPU, or None. It asks the driver, so that a fault in qfuse cannot hide a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name = ctypes.create_string_buffer(256)
    if driver.cuInit(0) != 0 or driver.cuDeviceGetName(name, len(name), 0) != 0:
        return None
    return name.value.decode()


def gpu_target() -> str:
    """The first GPU as --target names it. Call only if gpu_name() found one."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDeviceComputeCapability(
        ctypes.byref(major), ctypes.byref(minor), 0
    )
    return f"sm_{major.value}{minor.value}"
