"""One network, as each tool quantizes or exports it, is right and gets the same fusions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16

from bench import processes
from bench.machine import qfuse_program
from bench.peers.ort import evaluate_literally
from bench.processes import StepError
from bench.program import Qfuse
from bench.workloads import sample_input
from tests.dialects.judge import (
    PRODUCTS,
    checked_outputs,
    fast_int8_layers,
    hopper_layers,
    relative_l2,
)

FILES = Path(__file__).parent / "files"
FLOAT = FILES / "torchscript_float.onnx"

# ONNX Runtime rounds each result of these to a half before its Q, and a fused layer does not.
HALVES = {"modelopt_onnx", "ort_halves", "pairs_between_casts"}

UNSIGNED = {"activation_type": QuantType.QUInt8}
OPERATORS = {"quant_format": QuantFormat.QOperator}
ONNX_RUNTIME_SETTINGS = {
    "ort_signed": {},
    "ort_unsigned_per_channel": {**UNSIGNED, "per_channel": True},
    "ort_unsigned_weights": {**UNSIGNED, "weight_type": QuantType.QUInt8},
    "ort_symmetric_float_weights": {
        "extra_options": {
            "ActivationSymmetric": True,
            "AddQDQPairToWeight": True,
            "DedicatedQDQPair": True,
            "QuantizeBias": False,
        }
    },
    "ort_microsoft_pairs": {"extra_options": {"UseQDQContribOps": True}},
    "ort_halves": {"per_channel": True},
    "ort_operators_signed": OPERATORS,
    "ort_operators_unsigned": {**OPERATORS, **UNSIGNED, "per_channel": True},
}
STORED = [file.stem for file in sorted(FILES.glob("*.onnx")) if file != FLOAT]
STATIC = [*STORED, *ONNX_RUNTIME_SETTINGS, "pairs_between_casts"]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, dtype):
        self.feeds = ({"input": sample_input((2, 3, 64, 64), n).astype(dtype)} for n in range(4))

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture
def model(tool, tmp_path):
    if tool in STORED:
        return FILES / f"{tool}.onnx"
    source, file = onnx.load(FLOAT), tmp_path / "model.onnx"
    if tool == "ort_dynamic":
        quantization.quantize_dynamic(source, file, weight_type=QuantType.QUInt8)
    elif tool == "pairs_between_casts":
        source = onnx.shape_inference.infer_shapes(onnx.load(FILES / "modelopt_torch.onnx"))
        kept = ["QuantizeLinear", "DequantizeLinear", "Resize"]
        onnx.save(convert_float_to_float16(source, op_block_list=kept), file)
    elif tool == "ort_halves":
        source, data = convert_float_to_float16(source), Calibration(np.float16)
        quantization.quantize_static(source, file, data, **ONNX_RUNTIME_SETTINGS[tool])
    else:
        data = Calibration(np.float32)
        quantization.quantize_static(source, file, data, **ONNX_RUNTIME_SETTINGS[tool])
    return file


@pytest.fixture
def bound(tool, model):
    """Between two right answers: a few flipped codes or, in halves, less than quantizing costs."""
    if tool not in HALVES:
        return 0.01
    return relative_l2(
        evaluate_literally(model, 1)[1].astype(np.float32), evaluate_literally(FLOAT, 1)[1]
    )


@pytest.mark.parametrize("tool", [*STATIC, "ort_dynamic"])
def test_passes_check_and_agrees_with_onnx_runtime(model, bound, tmp_path):
    (output,) = checked_outputs(model, "cpu", tmp_path)
    assert relative_l2(*output) <= bound


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tool", ["modelopt_onnx", "ort_operators_unsigned", "ort_unsigned_weights"]
)
def test_passes_check_and_agrees_with_onnx_runtime_on_the_gpu(model, bound, tmp_path):
    (output,) = checked_outputs(model, "cuda", tmp_path)
    assert relative_l2(*output) <= bound


@pytest.mark.parametrize("tool", [tool for tool in STATIC if tool != "ort_unsigned_weights"])
def test_gets_every_fusion_and_only_fast_int8_kernels(tool, model):
    layers = hopper_layers(model)
    if tool == "modelopt_onnx":
        assert layers.pop().precision == "fp16"  # the tool leaves the classifier unquantized
    stem, _, residual, separable, excitation, *_ = fast_int8_layers(layers)

    assert layers[0] is stem
    assert (stem.family, "MaxPool" in stem.operators) == ("stem", True)
    assert {"Add", "QLinearAdd"} & set(residual.operators)
    assert (separable.family, excitation.family) == ("separable", "excitation")
    moving = {"AveragePool", "GlobalAveragePool", "ReduceMean", "Resize"}
    for layer in layers:
        assert (PRODUCTS | moving) & {*layer.operators, *(o[7:] for o in layer.operators)}, layer


@pytest.mark.parametrize("tool", ["ort_unsigned_weights"])
def test_weights_with_zero_points_get_fast_int8_kernels(model):
    assert len(fast_int8_layers(hopper_layers(model))) >= 9


@pytest.mark.parametrize("tool", ["ort_operators_unsigned", "ort_dynamic", "dynamo_unoptimized"])
def test_an_engine_file_keeps_the_results_and_the_node_names(model, tmp_path):
    source = Qfuse(model, ["--device", "cpu"], limit_seconds=60)
    source.build(tmp_path / "model.qfe")
    engine = replace(source, model=tmp_path / "model.qfe")
    images = sample_input((2, 3, 64, 64), seed=1)
    np.testing.assert_array_equal(engine.run(images), source.run(images))
    saved, imported = (
        [layer["nodes"] for layer in p.explain()["layers"]] for p in (engine, source)
    )
    assert saved == imported


def optional_passes():
    with pytest.raises(StepError) as refusal:
        processes.run([qfuse_program(), "explain", FLOAT, "--disable-pass", "none"], 60)
    return str(refusal.value).partition("{")[2].partition("}")[0].split(",")


@pytest.mark.parametrize(
    "tool", ["torchscript_codes", "pairs_between_casts", "ort_unsigned_weights"]
)
def test_stays_right_with_any_one_pass_disabled(model, bound, tmp_path):
    names = optional_passes()
    assert "merge_casts" in names
    for name in names:
        (output,) = checked_outputs(model, "cpu", tmp_path, ["--disable-pass", name])
        assert relative_l2(*output) <= bound, name
