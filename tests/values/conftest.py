import pytest

import qfuse
from bench.machine import KERNEL_CACHE
from tests.dialects.judge import DEVICES


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def build(device):
    """An engine that has been through its file. On a GPU it is not tuned unless that is asked."""

    def call(model, tune=False, **options):
        where = {"device": device, "tune": tune, "cache_dir": KERNEL_CACHE}
        return qfuse.load(qfuse.build(model, tf32=False, **where, **options).to_bytes(), **where)

    return call
