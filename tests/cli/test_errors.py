"""Each fault gets its exit status and a message with what was found and what was expected."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest

RUN = ("run", "model.onnx", "--output", "y.npy")


@pytest.fixture
def refused(qfuse, folder):
    """The message of a command that fails before it opens a device, and changes no file."""

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def call(*words, status=1):
        before = contents()
        result = qfuse(*words, status=status)
        assert result.stderr.startswith("error: ")
        assert result.stdout == ""
        assert contents() == before
        return result.stderr

    return call


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "expected run, build"),
        ("frobnicate", "frobnicate"),
        ("run", "MODEL"),
        ("build model.onnx", "--output"),
        ("explain model.onnx extra", "extra"),
        ("explain model.onnx --fast", "--fast"),
        ("explain model.onnx --device gpu", "'gpu'; expected cpu, cuda or cuda:N"),
        ("explain model.onnx --device cuda:-1", "'cuda:-1'; expected"),
        ("explain model.onnx --target 90", "'90'; expected sm_NN"),
        ("explain model.onnx --target sm_90 --device cpu", "give only one"),
        ("explain model.onnx --disable-pass fuse", "fuse_add"),
        ("explain model.onnx --shape images=1,3,32,32", "'1,3,32,32'; expected"),
        ("explain model.onnx --shape images=1x3x32x", "'1x3x32x'; expected"),
        ("explain model.onnx --shape images=0x3x32x32", "expected positive"),
        ("explain model.onnx --shape 99999999999999999999x3x32x32", "expected positive"),
        ("bench model.onnx --duration -1", "--duration"),
        ("run model.onnx --input x.npy --input images=x.npy", "'images' is given twice"),
        ("run model.onnx --input images=", "no value"),
    ],
)
def test_bad_usage(refused, line, message):
    assert message in refused(*line.split(), status=2)


@pytest.mark.parametrize("command", ["run", "build -o e.qfe", "bench", "explain", "check"])
def test_a_missing_model(refused, command):
    assert "'absent.onnx': No such file" in refused(*command.split(), "absent.onnx")


@pytest.mark.parametrize(
    ("content", "found"),
    [(b"", "empty"), (b"<!DOCTYPE html>", "<!DOCTYPE"), (b"\x89PNG\r\n\x1a\n", "PNG")],
)
def test_a_foreign_model(refused, content, found):
    Path("model.onnx").write_bytes(content)
    message = refused("explain", "model.onnx")
    assert found in message
    assert "expected an ONNX model" in message


def test_a_folder_as_the_model(refused):
    assert "Is a directory" in refused("explain", ".")


def test_a_truncated_model(refused):
    os.truncate("model.onnx", 50_000)
    assert "truncated" in refused("build", "model.onnx", "-o", "model.qfe")


def test_a_truncated_or_damaged_engine(qfuse, refused):
    qfuse("build", "model.onnx", "-o", "model.qfe")
    whole = Path("model.qfe").read_bytes()
    Path("model.qfe").write_bytes(whole[:-1])
    assert f"{len(whole) - 1} bytes; expected {len(whole)}" in refused("explain", "model.qfe")
    Path("model.qfe").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert "model.qfe: the engine file is damaged: its checksum" in refused("explain", "model.qfe")


def test_unsupported_operators_are_all_listed(refused, save_model):
    nodes = [("Det", ["x"], "first"), ("Bernoulli", ["first"], "second")]
    message = refused("explain", save_model("odd.onnx", nodes, {"x": [3, 3]}, ["second"]))
    assert all(word in message for word in ["Det", "first", "Bernoulli", "second"])


@pytest.mark.parametrize(
    ("flags", "found", "expected"),
    [
        ("", "'images' is missing", "float32 Nx3x32x32"),
        ("--input input=x.npy", "no input 'input'", "expected 'images'"),
        ("--input absent.npy", "'absent.npy': No such file", "float32 Nx3x32x32"),
        ("--input model.onnx", "bytes that begin with", "expected a .npy file"),
        ("--input x.npy --output logits=z.npy", "no output 'logits'", "expected 'scores'"),
        ("--input x.npy --shape input=4x3x32x32", "no input 'input'", "expected 'images'"),
        ("--input x.npy --shape 4x3x64x64", "4x3x64x64", "Nx3x32x32"),
    ],
)
def test_a_wrong_name_or_file(refused, flags, found, expected):
    message = refused(*RUN, *flags.split())
    assert found in message
    assert expected in message


@pytest.mark.parametrize("command", ["run", "bench", "check"])
@pytest.mark.parametrize("shape", [(4, 32, 32, 3), (3, 32, 32), (0, 3, 32, 32)])
def test_an_input_of_the_wrong_shape(refused, command, shape):
    np.save("x.npy", np.zeros(shape, np.float32))
    message = refused(command, "model.onnx", "--input", "x.npy")
    assert "x".join(map(str, shape)) in message
    assert "expect" in message


@pytest.mark.parametrize("found", ["float16", "uint8", "int16", "complex64"])
def test_an_input_of_the_wrong_type(refused, found):
    np.save("x.npy", np.zeros((1, 3, 32, 32), found))
    message = refused(*RUN, "--input", "x.npy")
    assert found in message
    assert "float32" in message


@pytest.mark.parametrize("array", [np.array(["a"]), np.array([None]), np.zeros(1, "f4,f4")])
def test_an_input_that_is_not_numbers(refused, array):
    np.save("x.npy", array)
    assert "not numbers" in refused(*RUN, "--input", "x.npy")


@pytest.mark.parametrize("length", [7, 40, 128, 40_000])
def test_a_truncated_input(refused, length):
    os.truncate("x.npy", length)
    assert "truncated" in refused(*RUN, "--input", "x.npy")


def test_an_input_whose_header_claims_terabytes(refused):
    with Path("x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**8, 3, 32, 32)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "0 bytes of elements; expected 1228800000000" in refused(*RUN, "--input", "x.npy")


def test_a_symbolic_size_needs_a_shape(refused, any_size):
    message = refused("bench", any_size)
    assert "Nx3xHxW" in message
    assert "--shape x=" in message


def test_an_input_that_contradicts_the_shape_flag(refused, any_size):
    message = refused("run", any_size, "--input", "x.npy", "--shape", "4x3x9x9")
    assert "4x3x32x32; expected 4x3x9x9" in message


def test_several_ports_need_names_and_files_of_their_own(refused, save_model):
    nodes = [("Add", ["a", "b"], "c"), ("Relu", ["c"], "d")]
    shape = [4, 3, 32, 32]
    run = "run", save_model("two.onnx", nodes, {"a": shape, "b": shape}, ["c", "d"])
    assert "expected NAME= before it, with 'a'" in refused(*run, "--input", "x.npy")
    assert "'b' is missing" in refused(*run, "--input", "a=x.npy")
    ports = "--input a=x.npy --input b=x.npy --output c=y.npy --output d=./y.npy"
    assert "both output 'c' and output 'd'" in refused(*run, *ports.split(), status=2)


@pytest.mark.parametrize(
    "command", ["build -o", "run --input x.npy --output", "bench --json", "explain --json"]
)
@pytest.mark.parametrize(
    ("path", "message"),
    [("absent/out", "no folder 'absent'"), (".", "is a folder"), ("./model.onnx", "is the input")],
)
def test_a_result_that_has_no_place(refused, command, path, message):
    assert message in refused(*command.split(), path, "model.onnx")


def test_a_result_replaces_neither_the_weights_nor_an_input(refused):
    onnx.save(onnx.load("model.onnx"), "split.onnx", save_as_external_data=True, location="weights")
    before = {name: Path(name).read_bytes() for name in ("weights", "x.npy")}

    assert "is the input" in refused("build", "split.onnx", "-o", "weights")
    assert "is the input" in refused("bench", "split.onnx", "--input", "x.npy", "--json", "./x.npy")
    assert before == {name: Path(name).read_bytes() for name in before}


def test_a_gpu_that_is_asked_for_gets_no_fallback(qfuse, refused):
    _, reason = qfuse("explain", "model.onnx").stderr.split("as no GPU can be used: ")
    assert reason.strip() in refused("explain", "model.onnx", "--device", "cuda")


def test_an_unknown_target(refused):
    assert "sm_12" in refused("explain", "model.onnx", "--target", "sm_12")


def test_a_restriction_must_name_an_older_gpu(refused):
    def restricted(target, older):
        return refused("explain", "model.onnx", "--target", target, "--restrict-to", older)

    assert "sm_86 cannot be restricted to sm_89" in restricted("sm_86", "sm_89")
    assert "sm_100 cannot be restricted to sm_90" in restricted("sm_100", "sm_90")
    assert "sm_12 is unknown" in restricted("sm_90", "sm_12")
    flags = "--device", "cpu", "--restrict-to", "sm_80"
    assert "give only one" in refused("explain", "model.onnx", *flags, status=2)


def test_running_on_a_target_needs_its_gpu(qfuse):
    assert "error: " in qfuse(*RUN, "--input", "x.npy", "--target", "sm_90", status=1).stderr
    assert not Path("y.npy").exists()


def test_a_build_that_cannot_finish_keeps_the_earlier_engine(qfuse, folder):
    Path("model.qfe").write_bytes(b"earlier")
    before = set(folder.iterdir())

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = qfuse("build", "model.onnx", "-o", "model.qfe", status=1, preexec_fn=limit_files)

    assert "cannot write 'model.qfe': File too large" in result.stderr
    assert Path("model.qfe").read_bytes() == b"earlier"
    assert set(folder.iterdir()) == before


def test_a_failed_check_names_the_first_layer_that_differs(qfuse, any_size):
    np.save("x.npy", np.full((1, 3, 5, 5), 1e6, np.float32))  # beyond the largest half
    qfuse("check", any_size, "--input", "x.npy")
    result = qfuse("check", any_size, "--input", "x.npy", "--fp16", status=1)
    assert "layer 1 'x to channels last' is the first that differs" in result.stderr


def test_too_little_memory_is_not_a_crash(qfuse):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 32, 1 << 32))

    flags = "--shape", "1000000x3x32x32", "--device", "cpu"
    result = qfuse("bench", "model.onnx", *flags, status=1, preexec_fn=limit_memory)
    assert "out of host memory" in result.stderr


def test_a_reader_that_left_is_no_error_but_a_full_disk_is(qfuse):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed_pipe:
        qfuse("explain", "model.onnx", stdout=closed_pipe)
    with Path("/dev/full").open("wb") as full:
        assert "No space left" in qfuse("explain", "model.onnx", stdout=full, status=1).stderr
