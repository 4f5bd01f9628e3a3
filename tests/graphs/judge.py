"""Holds a model to ONNX Runtime, to `check`, and to its own engine file."""

import numpy as np
import onnx
import pytest

import qfuse
from bench.machine import KERNEL_CACHE
from tests.dialects.judge import literal_session

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def parse(graph, opset=18):
    """From ONNX's text syntax."""
    domains = f'"": {opset}, "example": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]>{graph}")


def engine_of(model, device="cpu", **options):
    settings = {"tf32": False, "tune": False, "cache_dir": KERNEL_CACHE}
    return qfuse.build(model, device=device, **settings | options)


def assert_same(actual, expected, bound=1e-4):
    """Integers are equal, and floats within a relative distance."""
    for (name, got), wanted in zip(actual.items(), expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype.kind == "f":
            exact = wanted.astype(float)  # A norm of halves may overflow.
            assert np.linalg.norm(got - exact) <= bound * np.linalg.norm(exact), name
        else:
            np.testing.assert_array_equal(got, wanted, name)


def agrees(model, device, *runs, bound=1e-4, expected=None, **options):
    """One engine, saved and loaded, makes all the runs. Each is a dictionary of inputs."""
    shapes = {name: array.shape for name, array in runs[0].items()}
    built = engine_of(model, device, shapes=shapes, **options)
    engine = engine_of(built.to_bytes(), device)
    session = None if expected else literal_session(model.SerializeToString())
    for feeds in runs:
        assert_same(
            engine.run(feeds), expected(feeds) if expected else session.run(None, feeds), bound
        )
    check = engine.check(*(runs[0][port.name] for port in engine.inputs))
    assert check, str(check)
    return engine


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
