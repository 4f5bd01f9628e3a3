"""The forms of data and options. tests/cli/quantize judges the quantizer itself."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import PIL.Image
import pytest
import torch

import qfuse
from bench.machine import REPOSITORY

SHAPE = (2, 3, 9, 11)
DIGITS = REPOSITORY / "examples/digits/digits.onnx"
IMAGES, LABELS = (np.load(DIGITS.with_name(name)) for name in ("images.npy", "labels.npy"))


def quantized(model, data, **options):
    return qfuse.quantize(model, data, device="cpu", **options)


def test_every_form_of_the_same_data_gives_the_same_model(model, images):
    x = images(6)
    np.save("x.npy", x)
    labelled = torch.utils.data.TensorDataset(torch.tensor(x), torch.arange(6))
    forms = [
        x,
        "x.npy",
        iter(x),
        {"x": x},
        [{"x": sample, "label": "cat"} for sample in x],
        (part.astype(np.float64) for part in np.split(x, 2)),
        torch.tensor(x, requires_grad=True),
        [{"image": sample, "label": sample, "path": "a.png"} for sample in x],
        [{"photo": x, "index": np.arange(6)}],
        [(sample, 2 * sample) for sample in x],
        [[x, 2 * x]],
        [[sample, 2 * sample] for sample in x],
        torch.utils.data.DataLoader([(sample, 2 * sample, 3 * sample) for sample in x]),
        torch.utils.data.DataLoader(labelled, batch_size=4),
        *(
            torch.utils.data.DataLoader(samples, batch_size=size, collate_fn=collate)
            for samples, size, collate in [
                (x, 2, list),
                (x, 4, tuple),
                (labelled, 2, list),
                (labelled, 5, list),
                (labelled, 2, lambda batch: tuple(zip(*batch, strict=True))),
                (
                    list(zip(x, 2 * x, strict=True)),
                    4,
                    lambda batch: tuple(zip(*batch, strict=True)),
                ),
                ([{"x": sample} for sample in x], 4, list),
            ]
        ),
    ]
    results = [quantized(model, form, method="minmax") for form in forms]
    assert {result.samples for result in results} == {6}
    assert len({result.to_bytes() for result in results}) == 1


def test_images_are_prepared_as_asked(model):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)
    PIL.Image.fromarray(pixels).save("photo.png")
    by_hand = ((pixels[..., ::-1] / 255 - [0.2, 0.4, 0.6]) / 0.5).transpose(2, 0, 1)
    folder = qfuse.Images(".", size=(9, 11), mean=[0.2, 0.4, 0.6], std=0.5, bgr=True)
    errors = [quantized(model, data).output_errors["y"] for data in (folder, by_hand)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)


@pytest.mark.parametrize(("format", "bound"), [("int8", 0.02), ("fp8", 0.1)])
def test_the_result_builds_saves_and_reports(format, bound, model, device, images, expected):
    """The bounds are a few times the rounding error of 7 and of 4 significant bits."""
    reports = []
    x = images(4)
    result = qfuse.quantize(
        model,
        [x[:2], x[2:]],
        format=format,
        device=device,
        on_progress=lambda *r: reports.append(r),
    )
    assert (2, 2) in [report[1:] for report in reports]
    [layer] = result.layers
    assert (layer.name, layer.quantized) == ("conv", True) and layer.error < bound
    assert "conv" in str(result)

    engine = qfuse.build(result, shapes=SHAPE, device=device)
    assert format in [layer["precision"] for layer in engine.explain_json()["layers"]]
    assert np.linalg.norm(engine(x) - expected(x)) < bound * np.linalg.norm(expected(x))
    result.save("quantized.onnx")
    assert onnx.load("quantized.onnx") == onnx.load_from_string(result.to_bytes())


def test_a_cache_takes_the_place_of_data(model, images):
    quantized(model, images(), percentile=99, write_cache="ranges.cache")
    result = quantized(model, None, read_cache="ranges.cache")
    assert result.layers == (qfuse.LayerError("conv", True, None, None),)


def test_bad_data_and_options_are_named(model, images):
    def failing():
        yield images()
        raise ZeroDivisionError("from the iterator")

    with pytest.raises(ZeroDivisionError, match="from the iterator"):
        quantized(model, failing())
    with pytest.raises(qfuse.InputError, match=r"lacks the input 'x'; it has \['left', 'right'\]"):
        quantized(model, [{"left": images(), "right": images()}])
    with pytest.raises(TypeError, match="found a str; expected a NumPy array"):
        quantized(model, ["photo.png"])
    with pytest.raises(FileNotFoundError):
        quantized(model, "absent")
    with pytest.raises(ValueError, match="method is 'kl'; expected one of: minmax"):
        quantized(model, images(), method="kl")
    with pytest.raises(TypeError, match="there is no option 'budget'"):
        quantized(model, images(), budget=1)
    with pytest.raises(qfuse.Error, match="a metric is given, but no permitted loss"):
        quantized(model, images(), metric=len)
    with pytest.raises(qfuse.Error, match="nowhere"):
        quantized(model, images(), keep_float="nowhere")


@pytest.mark.parametrize("file", ["digits.onnx", "data.npy"])
def test_a_cache_does_not_replace_the_model_or_the_data(file):
    shutil.copy(DIGITS, "digits.onnx")
    np.save("data.npy", IMAGES)
    before = Path(file).read_bytes()
    with pytest.raises(qfuse.Error, match="it is the input"):
        quantized("digits.onnx", "data.npy", write_cache=file)
    assert Path(file).read_bytes() == before


def test_a_metric_decides_how_many_layers_stay_in_float():
    exact = qfuse.build(DIGITS, device="cpu")(IMAGES)

    def closeness(engine):
        return -np.abs(engine(IMAGES) - exact).mean()

    whole = quantized(DIGITS, IMAGES[:100], metric=closeness, max_loss=100)
    mixed = quantized(DIGITS, IMAGES[:100], metric=closeness, max_loss=0.8 * whole.loss)
    assert mixed.kept and not whole.kept
    assert mixed.loss == pytest.approx(-closeness(qfuse.build(mixed, device="cpu")), rel=1e-3)
    assert mixed.loss <= 0.8 * whole.loss
    with pytest.raises(qfuse.Error, match="the metric falls by"):
        quantized(DIGITS, IMAGES[:100], metric=closeness, max_loss=0)
    assert not quantized(DIGITS, IMAGES[:100], max_error=0, force=True).meets_budget


def test_labels_come_with_the_data_or_beside_it(device):
    np.save("images.npy", IMAGES)
    pairs = torch.utils.data.TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))
    engine = qfuse.build(DIGITS, device=device, shapes=(32, 1, 8, 8), tf32=False)
    for data, labels in [
        (torch.utils.data.DataLoader(pairs, batch_size=64), None),
        (torch.utils.data.DataLoader(pairs, batch_size=64, collate_fn=list), None),
        ([{"image": x, "label": int(y)} for x, y in zip(IMAGES, LABELS, strict=True)], None),
        (IMAGES, LABELS),
        (iter(IMAGES), LABELS.tolist()),
        ("images.npy", LABELS),
        ("images.npy", DIGITS.with_name("labels.npy")),
    ]:
        evaluation = qfuse.evaluate(engine, data, labels=labels)
        (scores,) = evaluation.outputs
        assert (evaluation.samples, scores.top1, scores.error) == (600, 587 / 600, None)
    with pytest.raises(qfuse.InputError, match="there are 600 labels; expected 10"):
        qfuse.evaluate(engine, IMAGES[:10], labels=LABELS)
    assert quantized(DIGITS, IMAGES, labels=LABELS).loss <= 0.01


def test_evaluate_compares_with_a_reference(device):
    model = quantized(DIGITS, IMAGES[:100])
    evaluation = qfuse.evaluate(model, IMAGES[100:], reference=DIGITS, device=device)
    (scores,) = evaluation.outputs
    assert scores.error == pytest.approx(model.output_errors["scores"], rel=0.3)
    assert scores.agreement > 0.99 and scores.worst_cosine > 0.99 and scores.top1 is None
    assert f"{scores.error:.2%}" in str(evaluation)
