import ctypes
import os

import pytest

from bench.machine import gpu_name

# Under pytest-xdist several programs share the cores, and a thread that spins starves the others.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A faulty tactic must fail a test, not be replaced by the next.
os.environ["QFUSE_STRICT"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_name() is None:
        pytest.skip("no GPU")


@pytest.fixture(params=[61, 70, 75, 80, 86, 89, 90, 100, 120])
def each_target(request):
    """The flag that builds for one kind of GPU."""
    if request.param < 75:
        try:
            ctypes.CDLL("libnvrtc.so.12")
        except OSError:
            pytest.skip("NVRTC 12 is not on the library path")
    return f"--target=sm_{request.param}"
