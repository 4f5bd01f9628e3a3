import os

import pytest

from bench.machine import gpu_name

# Under pytest-xdist several programs share the cores, and a thread that spins starves the others.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_name() is None:
        pytest.skip("no GPU")
