"""The flags of `qfuse trtexec` that write bare tensors, time loading, and run without end."""

import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bench.machine import qfuse_program

QUICK = ["trtexec", "--warmUp=0", "--duration=0"]


@pytest.fixture
def model(save_model):
    nodes = [("Conv", ["x", "w"], "/conv:0"), ("Relu", ["/conv:0"], "out/y")]
    return save_model("conv.onnx", nodes, {"x": [2, 3, 5, 5]}, ["out/y"])


def test_raw_bindings_have_trtexecs_names(qfuse, model, reference):
    qfuse(*QUICK, f"--onnx={model}", "--dumpRawBindingsToFile")
    x = np.fromfile("x.input.2.3.5.5.fp32.raw", np.float32).reshape(2, 3, 5, 5)
    y = np.fromfile("out_y.output.2.4.3.3.fp32.raw", np.float32)
    np.testing.assert_allclose(y, reference(model, x=x)[0].ravel(), atol=1e-5)

    loaded = "--loadInputs=x:x.input.2.3.5.5.fp32.raw"
    again = qfuse(*QUICK, f"--onnx={model}", "--dumpRawBindingsToFile", loaded, status=1)
    assert "x.input.2.3.5.5.fp32.raw" in again.stderr


def test_a_marked_tensor_is_saved_also_from_an_engine_file(qfuse, model):
    saving = "--saveDebugTensors='/conv:0':conv.bin"
    assert "--markDebug" in qfuse(*QUICK, f"--onnx={model}", saving, status=1).stderr
    assert "'absent'" in qfuse(*QUICK, f"--onnx={model}", "--markDebug=absent", status=1).stderr

    qfuse(*QUICK, f"--onnx={model}", "--markDebug=/conv:0", "--saveEngine=conv.trt", saving)
    first = np.fromfile("conv.bin", np.float32)
    Path("conv.bin").unlink()
    qfuse(*QUICK, "--loadEngine=conv.trt", saving, "--dumpRawBindingsToFile")
    np.testing.assert_array_equal(np.fromfile("conv.bin", np.float32), first)
    y = np.fromfile("out_y.output.2.4.3.3.fp32.raw", np.float32)
    assert first.min() < 0 and (np.maximum(first, 0) == y).all()


def test_loading_is_timed_in_place_of_inference(qfuse, model):
    log = qfuse(*QUICK, f"--onnx={model}", "--timeDeserialize").stdout
    assert re.search(r"Total deserialization time = [\d.]+ milliseconds in 20 iterations", log)
    assert "Throughput" not in log


def test_a_duration_of_minus_one_ends_only_with_a_signal(model):
    words = [qfuse_program(), *QUICK, f"--onnx={model}", "--device=cpu", "--duration=-1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        averages = (line for line in process.stdout if "Average on" in line)
        assert next(averages) and next(averages)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == -signal.SIGTERM


def test_an_engine_with_marked_tensors_takes_new_weights(qfuse, model):
    qfuse(*QUICK, f"--onnx={model}", "--markDebug=/conv:0", "--saveEngine=conv.trt")
    qfuse("refit", "conv.trt", model, "-o", "conv.trt")
    qfuse(*QUICK, "--loadEngine=conv.trt", "--saveDebugTensors=/conv:0:conv.bin")
    assert Path("conv.bin").stat().st_size == 2 * 4 * 3 * 3 * 4
