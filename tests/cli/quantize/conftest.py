import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bench.machine import REPOSITORY


@pytest.fixture(autouse=True)
def digits(folder):
    """Adds digits.onnx, calibration.npy, images.npy and labels.npy to the test's folder."""
    shutil.copytree(REPOSITORY / "examples/digits", folder, dirs_exist_ok=True)


@pytest.fixture
def quantize(qfuse):
    """Writes q.onnx, and returns the finished process with the JSON as its `report`."""

    def call(*flags, model="digits.onnx", data="calibration.npy", status=0, **options):
        flags = [*flags, "--data", data] if data else flags
        words = ["quantize", model, "-o", "q.onnx", "--json", "report.json", *flags]
        result = qfuse(*words, status=status, **options)
        if status == 0:
            result.report = json.loads(Path("report.json").read_text())
        return result

    return call


@pytest.fixture
def explain(qfuse):
    """The plan of q.onnx."""
    return lambda *flags: json.loads(qfuse("explain", "q.onnx", "--json", "-", *flags).stdout)


@pytest.fixture
def scores(qfuse):
    """What a model gives for an array, by default q.onnx for the test images."""

    def run(model="q.onnx", images=None):
        np.save("x.npy", np.load("images.npy") if images is None else images)
        qfuse("run", model, "--input=x.npy", "--output=y.npy")
        return np.load("y.npy")

    return run


@pytest.fixture
def correct(scores):
    """How many of the 600 test digits it gets right. The float model gets 587."""
    return lambda *given: np.sum(scores(*given).argmax(1) == np.load("labels.npy"))
