"""`qfuse eval`, against NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from tests.cli.quantize.files import PLAIN_PIXELS, centred_distance, edit_digits, saved


@pytest.fixture
def evaluate(qfuse):
    """The figures of the only output."""

    def call(*flags, model="digits.onnx", data="images.npy", status=0, **options):
        words = ["eval", model, "--data", data, "--json=figures.json", *flags]
        call.result = qfuse(*words, status=status, **options)
        if status != 0:
            return call.result.stderr
        return json.loads(Path("figures.json").read_text())["outputs"][0]

    return call


def test_the_figures_are_numpys(quantize, evaluate, scores):
    quantize("--format=fp8")
    got, exact, labels = scores(), scores("digits.onnx"), np.load("labels.npy")
    spreads = np.linalg.norm(exact - exact.mean(1, keepdims=True), axis=1)
    errors = np.linalg.norm(got - exact, axis=1) / spreads
    cosines = (got * exact).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(exact, axis=1)

    def top(count, values):
        return np.mean((np.argsort(-values)[:, :count] == labels[:, None]).any(1))

    expected = {
        "error": centred_distance(got, exact),
        "typical_error": np.median(errors),
        "worst_error": errors.max(),
        "worst_sample": errors.argmax() + 1,
        "agreement": np.mean(got.argmax(1) == exact.argmax(1)),
        "cosine": cosines.mean(),
        "worst_cosine": cosines.min(),
        **{f"top{count}": top(count, got) for count in (1, 5)},
        **{f"reference_top{count}": top(count, exact) for count in (1, 5)},
    }
    figures = evaluate("--reference=digits.onnx", "--labels=labels.npy", model="q.onnx")
    assert figures.pop("name") == "scores"
    assert figures == pytest.approx(expected, rel=1e-4)
    assert f"{expected['top1']:.2%}; 97.83% for the reference" in evaluate.result.stdout


def test_neither_an_offset_nor_one_huge_sample_hides_the_error(quantize, evaluate):
    def shift(model):
        model.graph.node[-1].output[0] = "plain"
        model.graph.initializer.append(numpy_helper.from_array(np.float32([1000]), "offset"))
        model.graph.node.append(helper.make_node("Add", ["plain", "offset"], ["scores"]))

    def error(model, data):
        quantize(model=model)
        return evaluate("--reference", model, model="q.onnx", data=data)["error"]

    plain = error("digits.onnx", "images.npy")
    assert error(edit_digits("shifted.onnx", shift), "images.npy") == pytest.approx(plain, rel=0.1)
    images = np.load("images.npy")
    images[0] *= 1e4
    assert plain < error("digits.onnx", saved("dirty.npy", images)) < 0.2


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_an_engine_is_fed_in_its_own_formats(qfuse, evaluate, gpu):
    flags = ["--shape=7x1x8x8", "--input-format=uint8:hwc:0.0625:3", "--output-format=fp16"]
    qfuse("build", "digits.onnx", *flags, "-o", "digits.qfe", gpu=gpu)
    figures = evaluate(
        "--reference=digits.onnx", "--labels=labels.npy", model="digits.qfe", gpu=gpu
    )
    assert 0 < figures["error"] < 2e-3  # FP16's rounding, or TF32's
    assert figures["top1"] == 587 / 600


def test_a_model_with_a_fixed_batch_counts_each_sample_once(evaluate):
    def fix(model):
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 7

    fixed = edit_digits("fixed.onnx", fix)
    figures = evaluate("--reference=digits.onnx", "--labels=labels.npy", model=fixed)
    assert figures["error"] < 1e-5 and figures["top1"] == 587 / 600


@pytest.fixture
def photos(scores):
    """Writes 40 digits under names that follow from their labels, and gives their top-1."""

    def write(name_of):
        pixels, labels = np.uint8(255 * np.load("images.npy")[:40]), np.load("labels.npy")[:40]
        labels[::8] = (labels[::8] + 1) % 10
        for number, (digit, label) in enumerate(zip(pixels, labels, strict=True)):
            file = Path("photos", name_of(number, label))
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(digit[0]).save(file)
        return labels, np.mean(scores("digits.onnx", np.float32(pixels / 255)).argmax(1) == labels)

    return write


@pytest.mark.parametrize("folder_of", [str, "abcdefghij".__getitem__], ids=["numbers", "names"])
def test_class_folders_give_the_labels(evaluate, photos, folder_of):
    _, top1 = photos(lambda number, label: f"{folder_of(label)}/{number}.png")
    assert evaluate(*PLAIN_PIXELS, data="photos")["top1"] == top1 < 0.9


def test_folders_that_are_not_the_models_classes_give_none(evaluate, photos):
    photos(lambda number, label: f"{'odd' if label % 2 else 'even'}/{number}.png")
    assert "nothing to compare" in evaluate(*PLAIN_PIXELS, data="photos", status=1)


LISTS = {
    "in order": lambda rows: "".join(f"{label}\n" for _, label in rows),
    "savetxt": lambda rows: "".join(f"{label:.18e}\n" for _, label in rows),
    "by name": lambda rows: "".join(f"{name} {label}\n" for name, label in rows[::-1]),
    "spreadsheet": lambda rows: (
        "\ufefffile;class\r\n" + "".join(f'"{name}";{label}\r\n' for name, label in rows[::-1])
    ),
}


@pytest.mark.parametrize("form", LISTS)
def test_labels_are_read_as_people_list_them(evaluate, photos, form):
    labels, top1 = photos(lambda number, _: f"digit {number:02}.png")
    rows = [(f"digit {number:02}.png", label) for number, label in enumerate(labels)]
    Path("labels.csv").write_bytes(LISTS[form](rows).encode())
    assert evaluate(*PLAIN_PIXELS, "--labels=labels.csv", data="photos")["top1"] == top1


def test_labels_follow_their_samples_through_a_limit_and_an_npz_file(evaluate, scores):
    labels = np.load("labels.npy")
    np.savez("test.npz", x=np.load("images.npy"), y=np.eye(10)[labels])
    right = scores("digits.onnx").argmax(1) == labels
    assert (
        evaluate("--labels=test.npz", "--limit=200", data="test.npz")["top1"] == right[::3].mean()
    )


def test_numbered_files_are_in_the_order_of_their_numbers(evaluate):
    for number, batch in enumerate(np.split(np.load("images.npy"), 12)):
        saved(f"batches/batch_{number}.npy", batch)
    assert evaluate("--labels=labels.npy", data="batches")["top1"] == 587 / 600


def test_labels_that_do_not_match_are_pointed_out(evaluate, quantize):
    saved("shifted.npy", np.roll(np.load("labels.npy"), 1))
    evaluate("--labels=shifted.npy")
    assert "little better than guessing" in evaluate.result.stderr
    refusal = quantize("--labels=shifted.npy", data="images.npy", status=1)
    assert "little better than guessing" in refusal.stderr
    np.savetxt("rows.csv", np.eye(10)[np.load("labels.npy")], "%d", ",")
    assert "has several columns" in evaluate("--labels=rows.csv", status=1)


def test_a_masked_class_does_not_hide_the_error(evaluate):
    def mask(model, gain=1):
        model.graph.node[-1].output[0] = "plain"
        for name, numbers in {"mask": [-1e4] + [0] * 9, "gain": [1] * 5 + [gain] * 5}.items():
            model.graph.initializer.append(numpy_helper.from_array(np.float32(numbers), name))
        model.graph.node.append(helper.make_node("Mul", ["plain", "gain"], ["changed"]))
        model.graph.node.append(helper.make_node("Add", ["changed", "mask"], ["scores"]))

    wrong = edit_digits("wrong.onnx", lambda model: mask(model, -1))
    figures = evaluate("--reference", edit_digits("masked.onnx", mask), model=wrong)
    assert figures["error"] > 1 and figures["cosine"] < 0.5


def test_what_cannot_be_compared_is_named(evaluate):
    assert "expected a reference, labels, or both" in evaluate(status=1)
    saved("high.npy", np.load("labels.npy") + 1)
    assert "counted from 0" in evaluate("--labels=high.npy", status=1)
    Path("words.txt").write_text("zero\none\n")
    assert "words.txt, line 2: found 'one'" in evaluate("--labels=words.txt", status=1)
