"""What each command does when all is well."""

import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from bench.machine import REPOSITORY, qfuse_program

QUICK = ("--warm-up", "0", "--duration", "0")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SMALL_TARGET_BUILD = ("--target", "sm_90", "--shape", "1x3x9x11", "-o", "conv.qfe")


def relative_error(found, expected):
    assert found.shape == expected.shape
    assert found.dtype == expected.dtype
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def random_array(*shape):
    return np.random.default_rng(2).normal(size=shape).astype(np.float32)


def test_version_and_help(qfuse):
    assert re.fullmatch(r"qfuse \d+\.\d+\.\d+\n", qfuse("--version").stdout)
    assert "explain" in qfuse("--help").stdout
    assert "--disable-pass" in qfuse("run", "--help").stdout


@pytest.mark.parametrize("device", DEVICES)
def test_run_agrees_with_onnx_runtime_and_says_its_device(qfuse, reference, device):
    ports = "--input", "images=x.npy", "--output", "scores=y.npy"
    result = qfuse("run", "model.onnx", *ports, gpu=device == "cuda")

    assert ("using CPU" in result.stderr) == (device == "cpu")
    assert ("no GPU can be used" in result.stderr) == (device == "cpu")
    (expected,) = reference("model.onnx", images=np.load("x.npy"))
    # Leaves room for a few roundings that flip at ties.
    assert relative_error(np.load("y.npy"), expected) < 0.01


def test_asking_for_the_cpu_needs_no_excuse(qfuse):
    assert "GPU" not in qfuse("explain", "model.onnx", "--device", "cpu").stderr


def test_flags_may_come_before_the_model(qfuse):
    qfuse("run", "--input", "x.npy", "--output=y.npy", "--disable-pass", "fuse_add", "model.onnx")
    assert np.load("y.npy").shape == (4, 10)


@pytest.mark.parametrize("form", ["fortran", "big-endian", "both", "format 2", "format 3"])
def test_every_form_of_npy_gives_the_clean_result(qfuse, save_model, form):
    model = save_model("relu.onnx", [("Relu", ["x"], "y")], {"x": [2, 3, 5, 7]}, ["y"])
    clean = array = random_array(2, 3, 5, 7)
    if form in ("big-endian", "both"):
        array = array.astype(">f4")
    if form in ("fortran", "both"):
        array = np.asfortranarray(array)
    with Path("x.npy").open("wb") as file:
        version = {"format 2": (2, 0), "format 3": (3, 0)}.get(form)
        np.lib.format.write_array(file, array, version)

    qfuse("run", model, "--input", "x.npy", "--output", "y.npy")

    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(clean, 0))


def test_names_and_paths_may_hold_any_character(qfuse, save_model):
    nodes = [("Add", ["a", "a=b"], "sum/out:0"), ("Relu", ["a=b"], "é =")]
    model = save_model("my modèle", nodes, {"a": ["N", 5], "a=b": ["N", 5]}, ["sum/out:0", "é ="])
    first, second = random_array(2, 3, 5)
    np.save("1st array.npy", first)
    np.save("k=2.npy", second)

    inputs = "--input", "a=b=k=2.npy", "--input", "a=1st array.npy"
    qfuse("run", model, *inputs, "--output", "sum/out:0=[s,1].npy", "--output", "é ==r.npy")

    np.testing.assert_array_equal(np.load("[s,1].npy"), first + second)
    np.testing.assert_array_equal(np.load("r.npy"), np.maximum(second, 0))


def test_a_path_with_an_equals_sign_needs_no_name(qfuse):
    Path("lr=0.1").mkdir()
    shutil.move("x.npy", "lr=0.1/n=4.npy")
    qfuse("run", "model.onnx", "--input", "lr=0.1/n=4.npy", "--output", "lr=0.1/y.npy")
    assert np.load("lr=0.1/y.npy").shape == (4, 10)


@pytest.mark.parametrize("device", DEVICES)
def test_an_engine_gives_the_models_bits_whatever_its_name(qfuse, monkeypatch, device):
    on_device = {"gpu": device == "cuda"}
    qfuse("build", "model.onnx", "-o", "engine.onnx", "--shape", "4x3x32x32", **on_device)
    qfuse("run", "model.onnx", "--input", "x.npy", "--output", "direct.npy")
    Path("model.onnx").unlink()
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")
    np.save("x.npy", np.load("x.npy")[:3])

    result = qfuse("run", "engine.onnx", "--input", "x.npy", "--output", "y.npy", **on_device)

    np.testing.assert_array_equal(np.load("y.npy"), np.load("direct.npy")[:3])
    assert not re.search(r"\d+ of \d+", result.stderr), "it compiled or tuned"


@pytest.mark.parametrize("device", DEVICES)
def test_an_engine_for_a_target_runs_anywhere_at_any_size(qfuse, reference, any_size, device):
    qfuse("build", any_size, *SMALL_TARGET_BUILD, "--no-tf32")
    for shape in [(1, 3, 9, 11), (2, 3, 14, 6)]:
        np.save("x.npy", random_array(*shape))
        ports = ("--input", "x.npy", "--output", "y.npy")
        qfuse("run", "conv.qfe", *ports, "--device", device, gpu=device == "cuda")
        (expected,) = reference(any_size, x=np.load("x.npy"))
        assert relative_error(np.load("y.npy"), expected) < 1e-5  # the bound for an FP32 layer


def test_an_engine_keeps_its_kernels_when_it_is_saved_on_another_device(qfuse, any_size):
    qfuse("build", any_size, *SMALL_TARGET_BUILD)
    before = Path("conv.qfe").read_bytes()
    qfuse("build", "conv.qfe", "-o", "conv.qfe", "--device", "cpu")
    assert Path("conv.qfe").read_bytes().count(b"\x7fELF") == before.count(b"\x7fELF") > 0


def test_an_engine_remembers_its_shape_and_may_replace_itself(qfuse, any_size):
    qfuse("build", any_size, "--shape", "x=2x3x9x11", "-o", "conv.qfe")
    assert "2x3x9x11" in qfuse("explain", "conv.qfe").stdout
    qfuse("build", "conv.qfe", "--shape", "x=1x3x20x8", "-o", "conv.qfe")
    assert "1x3x20x8" in qfuse("explain", "conv.qfe").stdout


@pytest.mark.parametrize("flags", [(), ("--target", "sm_90")])
def test_explain_accounts_for_every_node(qfuse, flags):
    result = qfuse("explain", "model.onnx", "--json", "plan.json", *flags)

    plan = json.loads(Path("plan.json").read_text())
    covered = {node for layer in plan["layers"] for node in layer["nodes"]}
    assert covered == {node.name for node in onnx.load("model.onnx").graph.node}
    for layer in plan["layers"]:
        assert {"name", "kind", "precision", "kernel"} <= layer.keys()
        assert layer["name"] in result.stdout
    assert all(missed["nodes"] and missed["reason"] for missed in plan["missed"])


def test_explaining_for_a_target_opens_no_nvidia_library(qfuse, monkeypatch):
    monkeypatch.setenv("LD_DEBUG", "files")
    opened = qfuse("explain", "model.onnx", "--target", "sm_90").stderr
    assert "libstdc++" in opened
    assert "libnvrtc" not in opened
    assert "libcuda" not in opened


def test_layer_precisions_make_exceptions_and_stay_in_the_engine(qfuse, any_size):
    def precisions(*words):
        printed = qfuse("explain", *words, "--target", "sm_90", "--json", "-").stdout
        layers = json.loads(printed)["layers"]
        return {layer["precision"] for layer in layers if layer["kind"] == "convolution"}

    half = any_size, "--shape", "1x3x9x11", "--fp16"
    assert precisions(*half) == {"fp16"}
    qfuse("build", *half, "--layer-precision", "*=bf16", "-o", "conv.qfe")
    assert precisions("conv.qfe") == {"bf16"}
    refused = qfuse("explain", *half, "--layer-precision", "y=int8", status=2)
    assert "expected NODE=fp32, fp16 or bf16" in refused.stderr


def test_a_timing_cache_keeps_kernels_and_replaces_no_other_file(qfuse, any_size):
    qfuse("build", any_size, *SMALL_TARGET_BUILD, "--timing-cache", "kernels")
    assert b"\x7fELF" in Path("kernels").read_bytes()
    before = Path(any_size).read_bytes()
    qfuse("build", any_size, *SMALL_TARGET_BUILD, "--timing-cache", any_size)
    assert Path(any_size).read_bytes() == before


def test_a_disabled_fusion_costs_launches(qfuse):
    def launches(*flags):
        printed = qfuse("explain", "model.onnx", "--json", "-", *flags).stdout
        return len(json.loads(printed)["layers"])

    assert launches("--disable-pass", "fuse_add") == launches() + 2


@pytest.mark.parametrize("device", DEVICES)
def test_bench_reports_times_and_a_profile(qfuse, device):
    flags = "--input", "x.npy", "--profile", "--json", "times.json", *QUICK
    result = qfuse("bench", "model.onnx", *flags, gpu=device == "cuda")

    times = json.loads(Path("times.json").read_text())
    assert times["device"] in result.stdout
    assert 0 < times["median_us"] <= times["p99_us"]
    assert times["build_seconds"] > 0
    assert times["batch"] == 4
    assert 0 < times["peak_live_bytes"] <= times["arena_bytes"]
    assert len(times["layers"]) == times["launches"]
    assert all(layer["median_us"] > 0 for layer in times["layers"])


def test_a_symbolic_batch_defaults_to_one(qfuse):
    times = json.loads(qfuse("bench", "model.onnx", "--json", "-", *QUICK).stdout)
    assert times["batch"] == 1
    assert "layers" not in times


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("flags", [(), ("--input", "x.npy"), ("--fp16", "--no-tensor-cores")])
def test_check_passes(qfuse, device, flags):
    assert "check passed" in qfuse("check", "model.onnx", *flags, gpu=device == "cuda").stdout


def test_names_that_are_not_utf8_stay_text(qfuse, save_model):
    model = Path(save_model("odd.onnx", [("Relu", ["x"], "ABCD")], {"x": [1, 4]}, ["ABCD"]))
    model.write_bytes(model.read_bytes().replace(b"ABCD", b'\xff\x1b"\\'))

    times = json.loads(qfuse("bench", model, "--profile", "--json", "-", *QUICK).stdout)
    assert times["layers"][0]["name"] == '\ufffd\x1b"\\'
    assert "\x1b" not in qfuse("bench", model, "--profile", *QUICK).stdout
    assert "\x1b" not in qfuse("run", model, "--input", "x.npy", "--output", "a=b", status=1).stderr


def test_the_cache_folder_is_the_flag_then_the_variables(qfuse, any_size, monkeypatch, folder):
    def fills(cache, *flags):
        assert not Path(cache).exists()
        qfuse("build", any_size, *SMALL_TARGET_BUILD, *flags)
        return any(path.is_file() for path in Path(cache).rglob("*"))

    monkeypatch.setenv("QFUSE_CACHE_DIR", "variable")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "xdg"))
    monkeypatch.setenv("HOME", str(folder / "home"))
    assert fills("flag", "--cache-dir", "flag")
    assert fills("variable")
    monkeypatch.delenv("QFUSE_CACHE_DIR")
    assert fills("xdg/qfuse")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert fills("home/.cache/qfuse")


def test_progress_is_whole_lines_in_a_log_and_absent_when_cached(qfuse, any_size):
    log = qfuse("build", any_size, *SMALL_TARGET_BUILD).stderr
    assert re.search(r"^qfuse: .* (\d+) of \1$", log, re.MULTILINE)
    assert "\x1b" not in log
    assert not re.search(r"\d+ of \d+", qfuse("build", any_size, *SMALL_TARGET_BUILD).stderr)


def test_progress_is_in_place_on_a_terminal(qfuse, any_size):
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as reader, os.fdopen(terminal, "wb") as writer:
        qfuse("build", any_size, *SMALL_TARGET_BUILD, stderr=writer)
        shown = reader.read(1 << 16)
    assert re.search(rb"\rqfuse: [^\n]* (\d+) of \1\x1b\[K\r\x1b\[K", shown)


def test_nvrtc_is_found_where_the_build_left_it(qfuse, any_size, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    loader = min(Path("/").glob(f"lib*/ld-linux-{os.uname().machine.replace('_', '-')}.so.?"))
    # Without its cache, the loader knows nothing of a toolkit.
    qfuse("build", any_size, *SMALL_TARGET_BUILD, before=(loader, "--inhibit-cache"))
    assert b"\x7fELF" in Path("conv.qfe").read_bytes()


def test_the_example_program_prints_the_best_classes(reference):
    command = [qfuse_program().with_name("classify"), "model.onnx", "x.npy", "model.qfe"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    found = np.array(re.findall(r"class (\d+), score (\S+)", printed), float)
    (expected,) = reference("model.onnx", images=np.load("x.npy"))
    np.testing.assert_array_equal(found[:, 0], expected.argmax(axis=1))
    np.testing.assert_allclose(found[:, 1], expected.max(axis=1), rtol=0.01)


def test_the_manual_names_every_flag_and_pass(qfuse):
    manual = (REPOSITORY / "docs/cli.md").read_text()
    for command in ["run", "build", "bench", "explain", "check"]:
        for flag in re.findall(r"--[a-z0-9-]+", qfuse(command, "--help").stdout):
            assert flag in manual
    refusal = qfuse("explain", "model.onnx", "--disable-pass", "none", status=2).stderr
    for name in re.search(r"\{(.*)\}", refusal)[1].split(","):
        assert f"`{name}`" in manual
