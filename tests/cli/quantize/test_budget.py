"""What becomes of dirty samples, and of a model that 8 bits would harm."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.cli.quantize.files import (
    NO_BUDGET,
    FloatSketch,
    centred_distance,
    edit_digits,
    noise,
    saved,
)
from tests.graphs.graph import Graph

ENOUGH = 584  # of 600 digits: half a point below the float model


def hot_pixel(samples):
    samples[0, 0, 3, 3] = 65535


def hot_pixels_of_all_sizes(samples):
    samples[:12, 0, 3, 3] = np.geomspace(10, 65535, 12)


def not_normalized(samples):
    samples[::10] *= 255


def mostly_blank(samples):
    samples[40:] = np.linspace(0, 1e-3, 160).reshape(-1, 1, 1, 1)


@pytest.mark.parametrize(
    "spoil", [hot_pixel, hot_pixels_of_all_sizes, not_normalized, mostly_blank]
)
@pytest.mark.parametrize("method", ["mse", "minmax"])
def test_bad_samples_are_left_out_with_a_word(quantize, correct, spoil, method):
    spoil(samples := np.load("calibration.npy"))
    result = quantize("--method", method, data=saved("dirty.npy", samples))
    assert "warning: leaving out" in result.stderr
    assert correct() >= ENOUGH
    assert all(layer["quantized"] for layer in result.report["layers"])


def test_too_many_bad_samples_do_not_give_a_bad_model(quantize):
    samples = np.load("calibration.npy")
    samples[::3] *= 1000
    assert "not accurate enough" in quantize(data=saved("dirty.npy", samples), status=1).stderr


def test_a_channel_that_is_far_larger_than_the_rest_does_no_harm(quantize, correct):
    def enlarge(model):
        gain, classifier = np.float32([1e4] + [1] * 63), model.graph.node[-1]
        weights = next(t for t in model.graph.initializer if t.name == classifier.input[1])
        smaller = numpy_helper.to_array(weights) / gain
        weights.CopyFrom(numpy_helper.from_array(smaller, weights.name))
        model.graph.initializer.append(numpy_helper.from_array(gain, "gain"))
        scaling = helper.make_node("Mul", [classifier.input[0], "gain"], ["scaled"])
        classifier.input[0] = "scaled"
        model.graph.node.insert(len(model.graph.node) - 1, scaling)

    quantize(model=edit_digits("uneven.onnx", enlarge))
    assert correct() >= ENOUGH


@pytest.fixture
def fragile():
    """Arguments for six layers, of which 'Conv4' takes a small difference of large numbers."""

    def make(ending=lambda g, x: x):
        g = FloatSketch()
        x = g.node("Relu", g.conv(g.input("N", 8, 6, 6), 8, 8, 3, 3))
        x = g.node("Add", g.conv(x, 8, 8, 1, 1), 150.0)
        weights = g.weights(8, 8, 1, 1)
        x = g.node("Conv", x, weights - weights.mean(1, keepdims=True))
        for _ in range(3):
            x = g.conv(g.node("Relu", x), 8, 8, 1, 1)
        model = g.save("fragile.onnx", ending(g, g.node("Flatten", x)))
        return {"model": model, "data": saved("data.npy", noise(256, 8, 6, 6))}

    return make


def test_the_harmful_layer_returns_to_float_and_the_report_says_what_that_bought(
    quantize, scores, fragile
):
    whole = quantize(NO_BUDGET, **fragile()).report
    assert whole["error"] > 0.15 and not whole["kept"]

    result = quantize(**fragile())
    (kept,) = result.report["kept"]
    assert [one["name"] for one in result.report["layers"] if not one["quantized"]] == ["Conv4"]
    assert kept["error_before"] > 0.15 > 0.05 > kept["error_after"] and kept["added_time"] > 0
    assert f"{kept['error_after']:.2%}" in result.stdout
    others = np.random.default_rng(9).standard_normal((256, 8, 6, 6), np.float32)
    error = centred_distance(scores("q.onnx", others), scores("fragile.onnx", others))
    assert error == pytest.approx(result.report["error"], rel=0.2)


ENDINGS = {
    "offset": lambda g, x: g.node("Add", x, 1000.0),
    "boxes beside scores": lambda g, x: g.node(
        "Concat", g.node("Mul", g.node("Flatten", "input0"), 640.0), g.node("Sigmoid", x), axis=1
    ),
    "classes": lambda g, x: g.node("ArgMax", g.node("Softmax", x), axis=1),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_end_of_a_model_does_not_hide_its_error(quantize, fragile, ending):
    report = quantize(**fragile(ENDINGS[ending])).report
    assert [layer["name"] for layer in report["kept"]] == ["Conv4"]
    assert report["kept"][0]["error_before"] > 0.15


def test_the_order_of_queries_that_a_top_k_picks_is_no_error(quantize):
    g = Graph()
    tokens = g.op("Relu", g.op("MatMul", g.input(1, 2000, 32), g.weights(32, 32)))
    scores = g.op("ReduceMax", g.op("MatMul", tokens, g.weights(32, 8)), axes=[2])
    _, best = g.op("TopK", scores, [300], axis=1, results=2)
    queries = g.op("GatherElements", tokens, g.op("Tile", best, [1, 1, 32]), axis=1)
    onnx.save(g.model(g.op("MatMul", queries, g.weights(32, 4))), "queries.onnx")
    report = quantize(model="queries.onnx", data=saved("data.npy", noise(8, 2000, 32))).report
    assert all(layer["quantized"] for layer in report["layers"])
    assert 0.002 < report["error"] < 0.05


@pytest.mark.parametrize("ending", ["Softmax", "Sigmoid"])
def test_a_shift_of_all_class_scores_counts_only_before_a_sigmoid(quantize, ending):
    g = FloatSketch()
    x = g.node("Relu", g.node("MatMul", g.input("N", 64), g.weights(64, 64)))
    shift = g.node("MatMul", x, 100 * g.weights(64, 1) / 8)
    # A shift is measured against each sample's own scores, so it must be large in every sample.
    shift = g.node("Add", shift, np.float32([100]))
    scores = g.node("Add", g.node("MatMul", x, g.weights(64, 10) / 8), shift)
    model = g.save("shifted.onnx", g.node(ending, scores))
    report = quantize(NO_BUDGET, model=model, data=saved("data.npy", noise(200, 64))).report
    assert report["error"] > 0.3 if ending == "Sigmoid" else report["error"] < 0.03


def test_a_tighter_budget_keeps_more_layers(quantize):
    loose = quantize().report
    tight = quantize(f"--max-error={75 * loose['error']}%").report
    assert tight["error"] <= 0.75 * loose["error"]
    assert len(tight["kept"]) > len(loose["kept"])


def test_a_budget_that_cannot_be_met_gives_no_model_unless_forced(quantize):
    flags = ["--max-error=0.01", "--write-cache=cache"]
    assert "up to half of its 8 layers" in quantize(*flags, status=1).stderr
    assert not Path("q.onnx").exists() and not Path("cache").exists()
    forced = quantize(*flags, "--force")
    assert "warning: the quantized model is not accurate enough" in forced.stderr
    assert Path("q.onnx").exists() and not forced.report["meets_budget"]


def test_labels_hold_top_1_to_a_permitted_loss(quantize, scores, fragile):
    arguments = fragile()
    saved("labels.npy", scores("fragile.onnx", np.load("data.npy")).argmax(1))
    assert not quantize("--labels=labels.npy", "--max-loss=100", **arguments).report["kept"]
    report = quantize("--labels=labels.npy", "--max-loss=10", **arguments).report
    (output,) = report["outputs"]
    assert "Conv4" in [layer["name"] for layer in report["kept"]]
    assert report["held_out_samples"] == 128
    assert report["loss"] == output["reference_top1"] - output["top1"] <= 0.1


@pytest.mark.gpu
def test_the_gpu_keeps_the_layer_that_the_cpu_keeps(quantize, fragile):
    on_cpu, on_gpu = (quantize(**fragile(), gpu=gpu) for gpu in (False, True))
    assert "CPU" not in on_gpu.stderr
    assert [layer["name"] for layer in on_gpu.report["kept"]] == ["Conv4"]
    assert on_gpu.report["error"] == pytest.approx(on_cpu.report["error"], rel=0.1)
