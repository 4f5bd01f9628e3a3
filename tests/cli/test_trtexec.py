"""`qfuse trtexec`: the flags, lines and files that scripts for TensorRT's trtexec rely on."""

import json
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from bench.machine import REPOSITORY, qfuse_program
from tests.dialects.sketch import Sketch

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
QUICK = ["--warmUp=0", "--duration=0"]
STAMP = r"^\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] "
NUMBER = r"(\d+\.?\d*)"
STEPS = {
    "Latency": "latencyMs",
    "Enqueue Time": None,
    "H2D Latency": "h2dMs",
    "GPU Compute Time": "computeMs",
    "D2H Latency": "d2hMs",
}
MADE_UP = "FOR TIMING ONLY"

# As users of trtexec have reported them. The last loads what the one before it saved.
REPORTED_LINES = [
    "--onnx=m.onnx --fp16 --fp8 --profilingVerbosity=detailed --verbose"
    " --exportLayerInfo=layerinfo.json",
    "--onnx=m.onnx --fp16 --fp8 --stronglyTyped --verbose --profilingVerbosity=detailed",
    "--onnx=m.onnx --fp32 --workspace=5000 --saveEngine=m.trt --inputIOFormats=fp32:chw"
    " --outputIOFormats=fp32:chw",
    "--onnx=m.onnx --best --workspace=5000 --saveEngine=m.trt --inputIOFormats=fp32:chw"
    " --allowGPUFallback --outputIOFormats=fp32:chw",
    "--loadEngine=m.trt --verbose --profilingVerbosity=detailed --dumpLayerInfo --dumpProfile"
    " --separateProfileRun --noDataTransfers --useCudaGraph --useSpinWait",
]


@pytest.fixture
def trtexec(qfuse):
    def call(*flags, status=0, device="cpu"):
        result = qfuse("trtexec", *QUICK, *flags, status=status, gpu=device == "cuda")
        verdict = "&&&& FAILED" if status else "&&&& PASSED"
        assert result.stdout.splitlines()[-1].startswith(verdict)
        return result

    return call


@pytest.fixture
def layers(trtexec):
    def call(*flags):
        trtexec(*flags, "--skipInference", "--exportLayerInfo=layers.json")
        return read("layers.json")["Layers"]

    return call


def read(file):
    return json.loads(Path(file).read_text())


def weight_types(layers):
    return [layer["Weights"]["Type"] for layer in layers if "Weights" in layer]


def no_pair(sketch, value):
    return value


def two_convolutions(between=no_pair, image=(8, 9)):
    """Conv, Relu, Conv. `between` may quantize their inputs and weights."""
    sketch = Sketch()

    def conv(x, filters, **attributes):
        weights = between(sketch, sketch.constant(sketch.draw_weights(filters, 16, 3, 3)))
        bias = np.linspace(-1, 1, filters)
        return sketch.node("Conv", between(sketch, x), weights, bias, **attributes)

    x = sketch.node("Relu", conv(sketch.input("N", 16, *image), 16, pads=[1, 0, 1, 2]))
    return sketch.save("m.onnx", conv(x, 32, strides=[2, 1]))


def int8_pair(sketch, value):
    return sketch.pair(value)


def fp8_pair(sketch, value):
    zero = f"zero{len(sketch.graph.node)}"
    sketch.graph.initializer.append(
        onnx.helper.make_tensor(zero, onnx.TensorProto.FLOAT8E4M3FN, [], [0])
    )
    return sketch.pair(value, 0.01, zero)


def draw(*shape):
    return np.random.default_rng(3).normal(size=shape).astype(np.float32)


def exported_output(file="output.json"):
    (output,) = read(file)
    assert list(output) == ["name", "dimensions", "values"]
    return np.reshape(output["values"], [int(size) for size in output["dimensions"].split("x")])


def relative_error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def summary_of(text):
    """The figures of each line after the heading, by its label."""
    _, summary = re.split(STAMP + "=== Performance summary ===\n", text, flags=re.M)
    figures = {"Throughput": float(re.match(STAMP + f"Throughput: {NUMBER} qps\n", summary)[1])}
    for label, line in zip(STEPS, summary.splitlines()[1:], strict=False):
        items = re.fullmatch(STAMP + label + ": (.*)", line)[1].split(", ")
        pairs = [re.fullmatch(rf"(\S+) = {NUMBER} ms", item).groups() for item in items]
        figures[label] = {name: float(value) for name, value in pairs}
    return figures


@pytest.mark.parametrize(
    ("device", "between", "first_type", "best_type"),
    [
        ("cpu", no_pair, "Half", "Int8"),
        ("cpu", int8_pair, "Int8", "Int8"),
        ("cpu", fp8_pair, "FP8", "FP8"),
        pytest.param("cuda", no_pair, "Half", "Int8", marks=pytest.mark.gpu),
    ],
)
def test_the_reported_command_lines_work(trtexec, device, between, first_type, best_type):
    two_convolutions(between)

    results = [trtexec(*line.split(), device=device) for line in REPORTED_LINES]

    for result in results:
        assert summary_of(result.stdout)["GPU Compute Time"]["median"] > 0
    assert weight_types(read("layerinfo.json")["Layers"]) == [first_type] * 2
    is_float = first_type == "Half"
    assert [MADE_UP in result.stderr for result in results] == [False] * 3 + [is_float] * 2
    assert re.findall(r'Weights: {"Type":"(\w+)"', results[4].stdout) == [best_type] * 2
    assert re.search(STAMP + r" +[\d. ]+ 100\.0 +Total$", results[4].stdout, re.M)
    assert summary_of(results[4].stdout)["H2D Latency"]["max"] == 0


@pytest.mark.parametrize("device", DEVICES)
def test_the_summary_describes_the_exported_times(trtexec, device):
    flags = ["--iterations=20", "--infStreams=2", "--percentile=50,97.5", "--avgRuns=8"]
    model = two_convolutions(int8_pair)

    text = trtexec(f"--onnx={model}", *flags, "--exportTimes=times.json", device=device).stdout

    summary, runs = summary_of(text), read("times.json")
    assert len(runs) == 40
    assert text.count("Average on 8 runs") == 5
    bounds = [
        f"{end}{step}Ms" for step in ("Enq", "H2d", "Compute", "D2h") for end in ("start", "end")
    ]
    assert list(runs[0]) == [*bounds, "h2dMs", "computeMs", "d2hMs", "latencyMs"]
    for label, key in STEPS.items():
        times = sorted(run[key] if key else run["endEnqMs"] - run["startEnqMs"] for run in runs)
        expected = {
            "min": times[0],
            "max": times[-1],
            "mean": np.mean(times),
            "median": np.median(times),
            "percentile(50%)": times[19],
            "percentile(97.5%)": times[38],
        }
        assert list(summary[label]) == list(expected)
        assert summary[label] == pytest.approx(expected, rel=1e-5)  # six digits are printed
    span_ms = max(run["endD2hMs"] for run in runs) - runs[0]["startH2dMs"]
    assert summary["Throughput"] == pytest.approx(40_000 / span_ms, rel=1e-5)


def test_warm_up_runs_are_left_out_and_percentiles_have_defaults(trtexec):
    text = trtexec("--onnx=model.onnx", "--warmUp=1", "--exportTimes=times.json").stdout

    assert len(read("times.json")) == 10
    assert read("times.json")[0]["startEnqMs"] >= 1
    assert list(summary_of(text)["Latency"])[4:] == [f"percentile({p}%)" for p in (90, 95, 99)]


def test_layers_and_their_profile_are_in_the_engine_explorers_form(trtexec):
    model = two_convolutions(int8_pair)
    trtexec(f"--onnx={model}", "--exportLayerInfo=layers.json", "--exportProfile=profile.json")

    info, (count, *profile) = read("layers.json"), read("profile.json")
    first, second = (layer for layer in info["Layers"] if layer["LayerType"] == "Convolution")
    assert info["Bindings"] == ["input0", onnx.load(model).graph.output[0].name]
    assert {"Conv4", "Relu5"} <= set(first["Name"].split(" + "))
    expected = {
        "ParameterType": "Convolution",
        "Kernel": [3, 3],
        "Stride": [1, 1],
        "Dilation": [1, 1],
        "PrePadding": [1, 0],
        "PostPadding": [1, 2],
        "OutMaps": 16,
        "Groups": 1,
        "Activation": "RELU",
        "Weights": {"Type": "Int8", "Count": 16 * 16 * 9},
        "Bias": {"Type": "Float", "Count": 16},
    }
    assert {key: first[key] for key in expected} == expected
    assert (second["Stride"], second["Activation"]) == ([2, 1], "NONE")
    assert first["Outputs"] == second["Inputs"]
    tensors = [
        (t["Dimensions"], t["Format/Datatype"]) for t in second["Inputs"] + second["Outputs"]
    ]
    assert tensors == [
        ([1, 16, 8, 9], "Channel major Int8 format"),
        ([1, 32, 3, 7], "Row major linear FP32"),
    ]
    assert list(count) == ["count"]
    assert [record["name"] for record in profile] == [layer["Name"] for layer in info["Layers"]]
    assert list(profile[0]) == ["name", "timeMs", "averageMs", "medianMs", "percentage"]
    for record in profile:
        assert record["averageMs"] == record["medianMs"]
        assert record["timeMs"] == pytest.approx(record["medianMs"] * count["count"])
    assert sum(record["percentage"] for record in profile) == pytest.approx(100)


def test_layer_names_only_gives_a_list_of_names(layers):
    names = layers("--onnx=model.onnx", "--profilingVerbosity=layer_names_only")
    assert names == [layer["Name"] for layer in layers("--onnx=model.onnx")]


def test_merged_siblings_are_joined_with_bars(layers):
    sketch = Sketch()
    x = sketch.pair(sketch.input(8, 64, 14, 14))
    siblings = [sketch.conv(x, 64, 64, 1, 1) for _ in range(2)]
    model = sketch.save(
        "m.onnx", *[sketch.pair(sketch.conv(sketch.pair(y), 8, 64, 3, 3)) for y in siblings]
    )

    (merged,) = (one for one in layers(f"--onnx={model}", "--target=sm_90") if "||" in one["Name"])

    halves = [half.split(" + ") for half in merged["Name"].split(" || ")]
    assert [name in half for name, half in zip(siblings, halves, strict=True)] == [True, True]
    assert merged["OutMaps"] == 128


@pytest.mark.parametrize("device", DEVICES)
def test_a_saved_engine_runs_raw_inputs_at_another_shape(trtexec, reference, device):
    model = two_convolutions(image=("H", "W"))
    extents = {"min": "1x16x4x4", "opt": "2x16x8x9", "max": "8x16x32x32"}
    shapes = [f"--{which}Shapes=input0:{shape}" for which, shape in extents.items()]
    formats = ["--inputIOFormats=fp16:hwc8+chw2", "--outputIOFormats=hwc"]
    built = trtexec(
        f"--onnx={model}", "--fp16", *shapes, *formats, "--saveEngine=m.trt", device=device
    )
    x = draw(3, 16, 7, 5).astype(np.float16)
    np.moveaxis(x, 1, -1).tofile("x:0.bin")

    loaded = trtexec(
        "--loadEngine=m.trt",
        "--shapes=input0:3x16x7x5",
        "--loadInputs=input0:x:0.bin",
        "--exportOutput=output.json",
        "--dumpOutput",
        device=device,
    )

    assert "float16 2x16x8x9 in hwc8" in built.stdout
    (expected,) = reference(model, input0=x.astype(np.float32))
    assert relative_error(exported_output(), expected) < 2 * 2e-3  # two layers of FP16
    printed = loaded.stdout.split("(3x32x3x3)\n")[1].splitlines()[0].split()[2:]
    np.testing.assert_allclose(np.float64(printed), exported_output().ravel(), rtol=1e-7)


def test_names_may_be_quoted_and_formats_go_by_position(trtexec, save_model):
    inputs = {"Input:0": ["N", 3], "a,b": ["N", 3]}
    model = save_model("m.onnx", [("Sub", list(inputs), "y")], inputs, ["y"])
    np.arange(6, dtype=np.uint8).tofile("first.bin")
    np.full(6, 0.5, np.float16).tofile("second.bin")

    trtexec(
        f"--onnx={model}",
        "--shapes='Input:0':2x3,'a,b':2x3",
        "--inputIOFormats=uint8:chw,fp16:chw",
        "--loadInputs=Input:0:first.bin,'a,b':second.bin",
        "--exportOutput=output.json",
    )

    np.testing.assert_array_equal(exported_output(), np.arange(6).reshape(2, 3) - 0.5)


def test_fp32_for_all_outputs_leaves_indices_as_they_are(trtexec):
    sketch = Sketch()
    model = sketch.save("m.onnx", sketch.node("ArgMax", sketch.input(1, 3), axis=1))
    np.float32([1, 2, 3]).tofile("x.bin")
    flags = ["--outputIOFormats=fp32:chw", "--loadInputs=x.bin", "--exportOutput=output.json"]

    assert "leaves the type of 'ArgMax0'" in trtexec(f"--onnx={model}", *flags).stderr
    assert exported_output().tolist() == [[2]]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "Float Float"),
        ("--bf16", "BFloat16 BFloat16"),
        ("--fp16 --stronglyTyped", "Float Float"),
        ("--int8", "Int8 Int8"),
        ("--fp16 --layerPrecisions=Conv0:fp32", "Half Half"),
        ("--fp16 --precisionConstraints=obey --layerPrecisions=Conv0:fp32", "Float Half"),
        ("--fp16 --precisionConstraints=prefer --layerPrecisions=*:fp32,C*0:fp16", "Half Float"),
        ("--best --precisionConstraints=obey --layerPrecisions=Conv*:fp16,Conv2:int8", "Half Int8"),
        ("--best --precisionConstraints=obey --layerPrecisions=Conv2:fp32", "Int8 Float"),
        ("--best --precisionConstraints=obey --layerPrecisions=*:fp16", "Half Half"),
    ],
)
def test_precision_flags_decide_each_layers_type(layers, flags, expected):
    assert weight_types(layers(f"--onnx={two_convolutions()}", *flags.split())) == expected.split()


def test_made_up_ranges_are_announced_by_every_command_that_loads_the_engine(trtexec, qfuse):
    trtexec(f"--onnx={two_convolutions()}", "--int8", "--saveEngine=m.trt", "--buildOnly")
    qfuse("build", "m.trt", "-o", "again.qfe")
    assert MADE_UP in qfuse("explain", "again.qfe").stderr


def test_best_builds_a_model_with_nothing_to_quantize(trtexec):
    sketch = Sketch()
    model = sketch.save("m.onnx", sketch.node("Relu", sketch.input(1, 8)))
    warnings = trtexec(f"--onnx={model}", "--best").stderr
    assert "INT8 is not used" in warnings
    assert MADE_UP not in warnings


# Two layers of rounded inputs and weights: about 1% each in INT8, and 2.7% each in FP8.
@pytest.mark.parametrize(
    ("flag", "name", "bound"), [("--int8", "Int8", 0.03), ("--fp8", "FP8", 0.08)]
)
def test_a_calibration_cache_gives_true_outputs(trtexec, reference, flag, name, bound):
    model = two_convolutions()
    scale = struct.pack(">f", 4.5 / 127).hex()
    lines = ["TRT-8601-EntropyCalibration2", f"input0: {scale}", f"Relu1: {scale}", "Conv2: 0"]
    Path("m.cache").write_text("\n".join(lines) + "\n")
    draw(1, 16, 8, 9).tofile("x.bin")
    exports = ["--exportOutput=output.json", "--exportLayerInfo=layers.json"]

    result = trtexec(f"--onnx={model}", flag, "--calib=m.cache", "--loadInputs=x.bin", *exports)

    assert MADE_UP not in result.stderr
    assert weight_types(read("layers.json")["Layers"]) == [name] * 2
    (expected,) = reference(model, input0=draw(1, 16, 8, 9))
    assert relative_error(exported_output(), expected) < bound


def test_int8_ports_of_a_float_model_hold_codes(layers):
    formats = ["--inputIOFormats=int8:chw32", "--outputIOFormats=int8:chw32"]
    found = layers(f"--onnx={two_convolutions()}", "--int8", *formats)
    tensors = [tensor for layer in found for tensor in layer["Inputs"] + layer["Outputs"]]
    assert len(found) == 2
    assert [tensors[0]["Name"], tensors[-1]["Name"]] == read("layers.json")["Bindings"]
    assert {tensor["Format/Datatype"] for tensor in tensors} == {"Channel major Int8 format"}


@pytest.mark.parametrize("device", DEVICES)
def test_a_timing_cache_spares_a_second_build_its_work(trtexec, monkeypatch, device):
    where = "--device=0" if device == "cuda" else "--target=sm_90"
    sketch = Sketch()
    model = sketch.save("m.onnx", sketch.node("Relu", sketch.input(1, 8)))
    flags = [
        f"--onnx={model}",
        where,
        "--timingCacheFile=t.cache",
        "--saveEngine=m.trt",
        "--buildOnly",
    ]
    assert "compiling" in trtexec(*flags, device=device).stderr
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")
    assert trtexec(*flags, device=device).stderr == ""


def test_a_missing_shape_is_asked_for_with_a_flag_that_works(trtexec, any_size):
    advice = trtexec(f"--onnx={any_size}", status=1).stderr.split()[-1]
    assert advice == "--shapes=x:1x3x224x224"
    trtexec(f"--onnx={any_size}", advice, "--skipInference")


def test_a_target_without_its_gpu_points_to_skip_inference(trtexec):
    sketch = Sketch()
    model = sketch.save("m.onnx", sketch.node("Relu", sketch.input(1, 8)))
    assert "add --skipInference" in trtexec(f"--onnx={model}", "--target=sm_90", status=1).stderr


def test_a_timing_cache_of_tensorrt_is_left_alone(trtexec):
    Path("t.cache").write_bytes(b"not ours")
    result = trtexec("--onnx=model.onnx", "--timingCacheFile=t.cache")
    assert "neither used nor changed" in result.stderr
    assert Path("t.cache").read_bytes() == b"not ours"


def test_each_flag_that_means_nothing_here_gets_one_line(trtexec):
    idle = (
        "--fp32 --explicitBatch --directIO --workspace=64 --memPoolSize=workspace:64"
        " --allowGPUFallback --tacticSources=-CUDNN,+CUBLAS --sparsity=enable --maxAuxStreams=2"
        " --versionCompatible --hardwareCompatibilityLevel=ampere+ --noCudaGraph --noSpinWait"
    )
    heeded = ["--noTF32", "--builderOptimizationLevel=5", "--streams=2", "--includeDataTransfers"]
    heeded.append("--device=cpu")

    notices = trtexec("--onnx=model.onnx", *idle.split(), *heeded).stderr.splitlines()

    named = [re.search(r"\[W\] (\S+) has no effect: ", line)[1] for line in notices]
    assert named == [flag.split("=")[0] for flag in idle.split()]


def test_a_link_named_trtexec_needs_no_command():
    Path("trtexec").symlink_to(qfuse_program())
    words = ["./trtexec", "--onnx=model.onnx", "--device=cpu", *QUICK]
    assert "&&&& PASSED" in subprocess.run(words, capture_output=True, text=True).stdout


def test_the_page_names_every_flag_of_the_help(qfuse):
    page = (REPOSITORY / "docs/tensorrt.md").read_text()
    flags = set(re.findall(r"^  (--\w+)", qfuse("trtexec", "--help").stdout, re.M))
    assert len(flags) > 40
    assert flags <= set(re.findall(r"--\w+", page))


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, "no model"),
        ("--onnx m.onnx", 2, "--onnx has no value; expected --onnx=FILE"),
        ("--onnx=m.onnx --fp61", 2, "Unknown option: --fp61"),
        ("--onnx=m.onnx --fp16=0", 2, "takes no value"),
        ("--onnx=m.onnx --duration=nan", 2, "--duration is 'nan'"),
        ("--onnx=m.onnx --duration=inf", 2, "--duration is 'inf'"),
        ("--onnx=m.onnx --percentile=101", 2, "from 0 to 100"),
        ("--onnx=m.onnx --builderOptimizationLevel=6", 2, "from 0 to 5"),
        ("--onnx=m.onnx --shapes=input0:1xx3", 2, "expected positive extents"),
        ("--onnx=m.onnx --shapes=x:1x16x8x9", 1, "'x', which is no input of the model"),
        ("--onnx=m.onnx --shapes=input0:1x16x8x8", 1, "1x16x8x8"),
        ("--onnx=m.onnx --optShapes=input0:9x16x8x9 --maxShapes=input0:8x16x8x9", 2, "larger"),
        ("--onnx=m.onnx --inputIOFormats=fp16:chw,fp16:chw", 1, "has 2 formats; expected 1"),
        ("--onnx=m.onnx --inputIOFormats=fp16:nchw", 2, "cannot read 'nchw'"),
        ("--onnx=m.onnx --layerPrecisions=Conv0:half", 2, "half"),
        ("--onnx=m.onnx --loadInputs=input0:m.onnx", 1, "bytes; expected 4608 for input 'input0'"),
        ("--onnx=m.onnx --loadInputs=input0:x.npy", 1, "expected 1x16x8x9 for input 'input0'"),
        ("--onnx=m.onnx --loadInputs=input0:none.bin", 1, "cannot read 'none.bin'"),
        ("--onnx=m.onnx --int8 --calib=none.cache", 1, "none.cache"),
        ("--onnx=m.onnx --saveEngine=m.onnx", 1, "it is the input"),
        ("--onnx=m.onnx --exportTimes=a.json --exportOutput=a.json", 2, "a file for each"),
        ("--onnx=m.onnx --exportTimes=none/a.json", 1, "there is no folder"),
        ("--loadEngine=m.onnx", 1, "is an ONNX model"),
        ("--loadEngine=x.npy", 1, "and not TensorRT's"),
    ],
)
def test_a_bad_command_line_fails_with_the_cause(trtexec, flags, status, message):
    two_convolutions()
    assert message in trtexec(*flags.split(), status=status).stderr


def test_an_exact_layer_name_beats_a_later_wildcard(qfuse, any_size):
    def layers(precisions):
        flags = "--shapes=1x3x8x8", "--fp16", "--precisionConstraints=obey", "--skipInference"
        qfuse(
            "trtexec",
            f"--onnx={any_size}",
            *flags,
            f"--layerPrecisions={precisions}",
            "--exportLayerInfo=layers.json",
        )
        return Path("layers.json").read_text()

    assert layers("y:fp32,*:fp16") == layers("*:fp16,y:fp32") != layers("*:fp16")
