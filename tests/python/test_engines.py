"""Building, storing and inspecting engines."""

import ast
import copy
import logging
import pickle
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch
from numpy.testing import assert_array_equal

import qfuse
from bench.machine import REPOSITORY

SHAPE = (2, 3, 9, 11)


def test_a_model_is_a_path_bytes_or_a_proto(model, images, expected):
    onnx.save(model, "é model.onnx")
    content = model.SerializeToString()
    for source in ["é model.onnx", Path("é model.onnx"), content, bytearray(content), model]:
        engine = qfuse.build(source, shapes={"x": torch.Size(SHAPE)}, device=torch.device("cpu"))
        assert_array_equal(engine(images()), expected(images()))


def test_an_engine_describes_itself(engine, device):
    assert engine.inputs == (qfuse.TensorInfo("x", "float32", SHAPE, "chw", SHAPE, None, 0),)
    assert engine.device == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    assert (engine.batch, engine.batch_is_dynamic) == (2, True)
    assert "(x: float32[2, 3, 9, 11]) -> (y: float32[2, 4, 7, 9])" in repr(engine)
    assert engine.device_name in engine.explain()
    assert {"conv", "y"} in [set(layer["nodes"]) for layer in engine.explain_json()["layers"]]
    assert "<svg" in engine.explain_svg()
    assert engine.specialized((1, 3, 12, 7)).outputs[0].shape[1:] == (4, 10, 5)


def test_check_and_benchmark(engine, device, images):
    assert engine.check()
    check = engine.check(torch.tensor(images(), device=device))
    assert check.passed and check.verdict in str(check)

    times = engine.benchmark(images(3), warm_up=0, duration=0, profile=True)
    assert (times.batch, times.launches) == (3, len(times.layers))
    assert 0 < times.median_us <= times.p99_us
    assert f"{times.median_us:.1f} us" in str(times)


def test_an_engine_survives_files_bytes_and_pickles(engine, device, images, expected):
    engine.save("model.qfe")
    copies = [
        qfuse.load("model.qfe", device=device),
        qfuse.load(engine.to_bytes(), device=device),
        pickle.loads(pickle.dumps(engine)),
        copy.deepcopy(engine),
    ]
    for other in copies:
        assert (other.device, other.inputs) == (engine.device, engine.inputs)
        assert_array_equal(other(images()), expected(images()))


def test_a_pickle_carries_the_kernels_for_a_target(model):
    stages = []
    options = {"shapes": SHAPE, "target": "sm_90", "cache_dir": ""}
    engine = qfuse.build(model, **options, on_progress=lambda *report: stages.append(report))
    content = pickle.dumps(engine)
    assert stages[-1][0] == "compiling kernels" and b"\x7fELF" in content


def test_options_reach_the_library(make_model):
    # Wide enough for tensor cores to be the best choice.
    nodes = [("Conv", ["x", "w"], "conv"), ("Relu", ["conv"], "y")]
    model = make_model(nodes, {"x": [8, 64, 32, 32]}, ["y"], filters=(64, 64))

    def layers(**options):
        return qfuse.build(model, target="sm_80", **options).explain_json()["layers"]

    def convolution(**options):
        return next(layer for layer in layers(**options) if "conv" in layer["nodes"])

    assert convolution()["precision"] == "fp32"
    assert convolution(fp16=True)["precision"] == "fp16"
    assert convolution(bf16=True)["precision"] == "bf16"
    assert convolution(fp16=True, layer_precisions={"c*": "fp32"})["precision"] == "fp32"
    assert convolution(tf32=False)["kernel"] != convolution()["kernel"]
    assert convolution(tensor_cores=False)["kernel"] != convolution()["kernel"]
    assert "fuse_activation" in qfuse.pass_names()
    assert convolution(disabled_passes="fuse_activation")["nodes"] == ["conv"]


def test_messages_go_to_logging(model, caplog):
    with caplog.at_level(logging.INFO, "qfuse"):
        engine = qfuse.build(model, shapes=SHAPE, device="cpu")
    assert caplog.messages == [f"using {engine.device_name}"]


def test_an_exception_in_on_progress_ends_the_work(model):
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    engine = qfuse.build(model, shapes=SHAPE, target="sm_90", cache_dir="", on_progress=interrupt)
    with pytest.raises(KeyboardInterrupt):
        engine.save("model.qfe")
    assert not Path("model.qfe").exists()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, qfuse.Error, "'x' is declared as Nx3xHxW"),
        ({"shapes": {"z": SHAPE}}, qfuse.Error, "'x'"),
        ({"shapes": (1.5, 3, 9, 11)}, TypeError, "float"),
        ({"device": "gpu"}, ValueError, "device is 'gpu'; expected 'cpu', 'cuda'"),
        ({"target": 90}, ValueError, "target is 90; expected a name such as 'sm_90'"),
        ({"fp61": True}, TypeError, "there is no option 'fp61'"),
        ({"fp16": True, "bf16": True}, qfuse.Error, "both fp16 and bf16"),
        ({"formats": {"x": "fp17"}}, qfuse.Error, "fp17"),
        ({"layer_precisions": {"conv": "int4"}}, qfuse.Error, "expected fp32, fp16 or bf16"),
    ],
)
def test_a_bad_option_is_named(model, options, error, message):
    with pytest.raises(error, match=message):
        qfuse.build(model, **options)


def test_a_bad_model_is_named(model):
    with pytest.raises(FileNotFoundError, match="absent"):
        qfuse.load("absent.qfe")
    with pytest.raises(TypeError, match="from_torch"):
        qfuse.build(torch.nn.ReLU())
    with pytest.raises(qfuse.Error, match="expected an ONNX model"):
        qfuse.build(b"\xff\xfe")
    with pytest.raises(qfuse.Error, match="truncated"):
        qfuse.load(qfuse.build(model, shapes=SHAPE, device="cpu").to_bytes()[:-1])
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(qfuse.Error, match="a model in memory has no folder") as caught:
        qfuse.build(Path("model.onnx").read_bytes())
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args


def test_the_package_needs_only_numpy_and_has_the_command(tiny_resnet, monkeypatch):
    def python(*words):
        return subprocess.check_output([sys.executable, *words], text=True)

    monkeypatch.setenv("PYTHONPATH", str(Path(qfuse.__file__).parents[1]))
    assert qfuse.__version__ in python("-m", "qfuse", "--version")
    script = f"import qfuse, sys; qfuse.build('{tiny_resnet}', device='cpu'); print(*sys.modules)"
    assert not {"onnx", "torch"} & set(python("-c", script).split())


def test_the_stub_declares_what_the_extension_has():
    def name_of(node):
        match node:
            case ast.AnnAssign(target) | ast.Assign([target]):
                return target.id
        return getattr(node, "name", "_")

    def names_in(body):
        return {name for name in map(name_of, body) if not name.startswith("_")}

    def public(thing):
        return {name for name in vars(thing) if not name.startswith("_")}

    stub = ast.parse((REPOSITORY / "python/qfuse/_core.pyi").read_text())
    assert names_in(stub.body) == public(qfuse._core)
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert names_in(node.body) == public(getattr(qfuse._core, node.name)) - {
                "name",
                "value",
            }


@pytest.mark.parametrize("order", [1, -1])
def test_an_exact_layer_name_beats_a_wildcard(model, order):
    precisions = dict([("conv", "fp32"), ("*", "fp16")][::order])
    engine = qfuse.build(model, shapes=(1, 3, 8, 8), device="cpu", layer_precisions=precisions)
    assert engine.explain_json()["layers"][-1]["precision"] in ("fp32", "tf32")


def test_an_engine_is_not_saved_over_its_model(tiny_resnet, folder, monkeypatch):
    model = folder / "model.onnx"
    model.write_bytes(tiny_resnet.read_bytes())
    engine = qfuse.build("model.onnx", device="cpu")
    monkeypatch.chdir(folder.parent)
    with pytest.raises(qfuse.Error, match="it is the input"):
        engine.save(model)
    assert model.read_bytes() == tiny_resnet.read_bytes()


def test_float64_serves_an_input_of_floats(engine, images, expected):
    assert (engine(images().astype("d")) == expected(images())).all()
    assert engine.check(images().astype("d"))
    with pytest.raises(qfuse.Error, match="holds 1e\\+300, which is beyond its type float32"):
        engine(images().astype("d") + 1e300)


def test_one_context_takes_sizes_in_any_order(engine, images, expected):
    context = engine.create_context()
    for size in [(2, 9, 11), (1, 30, 40), (5, 9, 11), (1, 5, 5), (3, 30, 40), (2, 9, 11)]:
        assert (context(images(*size)) == expected(images(*size))).all()
