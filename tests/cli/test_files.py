"""Every output, report and cache is written in one way, and arrays are read as users save them."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest

from bench.machine import REPOSITORY

DIGITS = REPOSITORY / "examples/digits"
QUANTIZE = "quantize model.onnx --data x.npy --max-error inf"
TRTEXEC = "trtexec --onnx=model.onnx --warmUp=0 --duration=0 --iterations=1"
WRITERS = {
    "run": "run model.onnx --input x.npy --output {}",
    "build": "build model.onnx -o {}",
    "bench": "bench model.onnx --input x.npy --warm-up 0 --duration 0 --profile --json {}",
    "explain": "explain model.onnx --svg {}",
    "eval": "eval model.onnx --data x.npy --reference model.onnx --json {}",
    "quantize": QUANTIZE + " -o {}",
    "cache": QUANTIZE + " -o /dev/null --write-cache {}",
    "saveEngine": TRTEXEC + " --saveEngine={}",
    "exportOutput": TRTEXEC + " --loadInputs=x.npy --exportOutput={}",
}


@pytest.fixture(autouse=True)
def digits(folder):
    Path("model.onnx").write_bytes((DIGITS / "digits.onnx").read_bytes())
    np.save("x.npy", np.load(DIGITS / "calibration.npy")[:8])


@pytest.fixture(params=WRITERS)
def write(qfuse, request):
    def call(file, **options):
        words = WRITERS[request.param].format(file).split()
        if "--loadInputs=x.npy" in words:
            words.append("--shapes=8x1x8x8")
        return qfuse(*words, **options)

    call.inputs = [name for name in ("model.onnx", "x.npy") if name in WRITERS[request.param]]
    return call


def test_a_result_keeps_the_mode_and_follows_links(write):
    Path("far").mkdir()
    Path("link").symlink_to("far/second")
    Path("far/second").symlink_to("result")
    write("link", umask=0o022)
    Path("far/result").write_text("old")
    Path("far/result").chmod(0o600)
    write("link", umask=0o022)
    assert Path("link").is_symlink() and Path("far/second").is_symlink()
    assert Path("far/result").stat().st_mode & 0o777 == 0o600
    assert Path("far/result").read_bytes() != b"old"


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_result_replaces_no_input_under_any_name(write, link):
    for name in write.inputs:
        before = Path(name).read_bytes()
        link(Path(f"other-{name}"), name)
        assert "it is the input" in write(f"other-{name}", status=1).stderr
        assert Path(name).read_bytes() == before


# A calibration cache is smaller than the samples' temporary file, which must fit the limit.
@pytest.mark.parametrize("write", [name for name in WRITERS if name != "cache"], indirect=True)
def test_a_write_that_fails_leaves_the_old_file(write, folder, request):
    limit = (4096, 4096) if "quantize" in request.node.name else (64, 64)
    Path("result").write_text("old")
    names = set(folder.iterdir())
    done = write(
        "result", status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert "cannot write 'result'" in done.stderr
    assert Path("result").read_text() == "old"
    assert set(folder.iterdir()) == names


def test_a_report_to_standard_output_reaches_the_file_behind_it(qfuse):
    with Path("log").open("w") as log:
        qfuse("explain", "model.onnx", "--svg", "/dev/stdout", stdout=log)
        assert os.fstat(log.fileno()).st_ino == Path("log").stat().st_ino
    assert "Device:" in Path("log").read_text().partition("<svg")[0]
    assert "</svg>" in Path("log").read_text()


def test_two_results_do_not_meet_through_a_link(qfuse):
    Path("link").symlink_to("plan")
    done = qfuse("explain", "model.onnx", "--json", "plan", "--svg", "link", status=2)
    assert "given for both --json and --svg" in done.stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda file, x: np.save(file, np.float64(x)),
        lambda file, x: np.savez(file, np.float64(x)),
        lambda file, x: np.savez_compressed(file, labels=np.arange(8), images=x),
    ],
    ids=["float64", "npz", "named"],
)
def test_arrays_are_taken_as_numpy_saves_them(qfuse, save):
    qfuse("run", "model.onnx", "--input", "x.npy", "--output", "expected.npy")
    with Path("given").open("wb") as file:
        save(file, np.load("x.npy"))
    qfuse("run", "model.onnx", "--input", "given", "--output", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.load("expected.npy"), strict=True)
    qfuse("check", "model.onnx", "--input", "given")


def test_one_npz_file_holds_all_inputs_by_name(qfuse, save_model):
    model = save_model("two.onnx", [("Sub", ["a", "b"], "y")], {"a": [2], "b": [2]}, ["y"])
    np.savez("both.npz", b=[1.0, 2.0], a=[5.0, 9.0])
    qfuse("run", model, "--input", "both.npz", "--output", "y.npy")
    assert np.load("y.npy").tolist() == [4, 7]
    np.savez("one.npz", a=[5.0, 9.0])
    assert (
        "has no array 'b'; it has 'a'" in qfuse("run", model, "--input", "one.npz", status=1).stderr
    )


def test_a_large_archive_in_fortran_order_gives_its_rows(qfuse, save_model):
    """Its rows are read in several passes, and their runs lie far apart."""
    model = save_model("relu.onnx", [("Relu", ["x"], "y")], {"x": ["N", 1000]}, ["y"])
    labels = np.random.default_rng(0).integers(0, 1000, 21000)
    np.savez_compressed("data.npz", x=np.asfortranarray(np.eye(1000, dtype="f")[labels]))
    np.save("labels.npy", labels)
    report = qfuse("eval", model, "--data", "data.npz", "--labels", "labels.npy", "--json", "-")
    assert '"top1": 1.0' in report.stdout


def test_trtexec_fails_on_a_fault_only_if_the_outputs_matter(qfuse):
    text = "main (int64[2] x) => (int64[2] y) { none = Sub(x, x) y = Div(x, none) }"
    onnx.save(
        onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + text), "model.onnx"
    )
    assert "On random inputs, layer" in qfuse(*TRTEXEC.split()).stderr
    assert "divides an integer by zero" in qfuse(*TRTEXEC.split(), "--dumpOutput", status=1).stderr
