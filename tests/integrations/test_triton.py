"""`qfuse triton`, against the real server and its client, on loopback."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import parser

import qfuse
from bench.machine import BUILD_FOLDER, REPOSITORY, qfuse_program

pytestmark = pytest.mark.slow

# `make slow-test` installs the server and the client here.
PACKAGES = BUILD_FOLDER / "triton"
RESNET = REPOSITORY / "examples/tiny_resnet.onnx"
GRAPHS = {
    "pick": "g (float[N, 4] x, int64[N, 1] i) => (float[N] y) { a = GatherElements<axis = 1>(x, i)"
    " one = Constant<value_ints = [1]>()  y = Squeeze(a, one) }",
    "find": "g (float[6] x, float k) => (int64[1, M] at, float sum) { at = NonZero(x)"
    " s = ReduceSum<keepdims = 0>(x)  sum = Add(s, k) }",
}
FRAMES = ["--input-format=rgb", "--mean=0.5", "--std=0.25"]


def write(model, repository, *flags):
    words = [qfuse_program(), "triton", model, "-o", repository, "--device=cpu", *flags]
    return subprocess.run(words, stderr=subprocess.PIPE, text=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    models = folder / "models"
    for name, text in GRAPHS.items():
        model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {text}')
        onnx.save(model, folder / f"{name}.onnx")
        write(folder / f"{name}.onnx", models).check_returncode()
    write(RESNET, models, "--max-batch=8").check_returncode()
    write(RESNET, models, "--name=frames", *FRAMES).check_returncode()
    for name in ("tiny_resnet", "pick"):  # Requests wait for each other, so that batches form.
        config = models / name / "config.pbtxt"
        waiting = "dynamic_batching { max_queue_delay_microseconds: 100000 }"
        config.write_text(config.read_text().replace("dynamic_batching {}", waiting))
    return models


@pytest.fixture(scope="module")
def connect(repository):
    sys.path.append(str(PACKAGES))
    from tritonclient import http

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = PACKAGES / "pytriton/tritonserver"
    version = sysconfig.get_python_version()
    stub = server / "backends/python/triton_python_backend_stub"
    stub.unlink(missing_ok=True)
    stub.symlink_to(server / f"python_backend_stubs/{version}" / stub.name)
    stub.chmod(0o755)
    # Its interpreter ignores PYTHONPATH, and takes the environment of the first python3 on PATH.
    environment = repository.parent / "venv"
    venv.create(environment, symlinks=True)
    packages = f"{BUILD_FOLDER}/python\n{sysconfig.get_path('purelib')}"
    (environment / f"lib/python{version}/site-packages/qfuse.pth").write_text(packages)
    variables = {
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        "PATH": f"{environment}/bin{os.pathsep}{os.environ['PATH']}",
    }
    words = [
        server / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={server / 'backends'}",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
        "--allow-grpc=false",
        "--allow-metrics=false",
    ]

    def is_ready():
        with suppress(OSError):
            return http.InferenceServerClient(f"127.0.0.1:{port}").is_server_ready()

    with subprocess.Popen(words, env={**os.environ, **variables}) as process:
        while not is_ready():
            assert process.poll() is None
            time.sleep(0.2)
        yield lambda: http.InferenceServerClient(f"127.0.0.1:{port}")
        process.terminate()


@pytest.fixture
def infer(connect):
    from tritonclient import http, utils

    def call(model, **arrays):
        inputs = [
            http.InferInput(name, x.shape, utils.np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for name, x in arrays.items()
        ]
        with connect() as client:
            result = client.infer(model, inputs)
        return [result.as_numpy(output["name"]) for output in result.get_response()["outputs"]]

    return call


def test_concurrent_requests_share_batches_and_get_the_engines_results(connect, infer):
    engine = qfuse.build(RESNET, device="cpu")
    random = np.random.default_rng(0)
    requests = [random.normal(size=(1 + i % 3, 3, 32, 32)).astype(np.float32) for i in range(24)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: infer("tiny_resnet", images=x), requests))
    for images, [scores] in zip(requests, results, strict=True):
        np.testing.assert_array_equal(scores, engine(images))
    [statistics] = connect().get_inference_statistics("tiny_resnet")["model_stats"]
    assert statistics["execution_count"] < len(requests)


def test_bad_data_fails_only_its_own_request(infer):
    x = np.arange(4, dtype=np.float32)[None]
    with ThreadPoolExecutor(3) as pool:
        first, bad, last = [pool.submit(infer, "pick", x=x, i=np.array([[i]])) for i in (1, 9, 3)]
    assert first.result()[0].ravel() == [1] and last.result()[0].ravel() == [3]
    assert "index" in str(bad.exception())


@pytest.mark.parametrize(
    ("model", "images", "message"),
    [
        ("tiny_resnet", np.zeros((1, 4, 32, 32), np.float32), "shape for input 'images'"),
        ("tiny_resnet", np.zeros((1, 3, 32, 32), np.int32), "'images' data-type is 'INT32'"),
        ("frames", np.zeros((1, 1, 20_000, 3), np.uint8), "limit for a side is 16384"),
    ],
)
def test_a_wrong_input_is_named(infer, model, images, message):
    with pytest.raises(Exception, match=message):
        infer(model, images=images)


def test_frames_of_any_size_and_outputs_of_any_size(infer):
    images = {"mean": 0.5, "std": 0.25}
    engine = qfuse.build(RESNET, device="cpu", formats={"images": "rgb"}, images=images)
    frames = np.random.default_rng(0).integers(0, 256, (2, 45, 80, 3), np.uint8)
    np.testing.assert_array_equal(infer("frames", images=frames)[0], engine(frames))

    results = infer("find", x=np.array([0, 2, 0, 0, 5, 0], np.float32), k=np.ones(1, np.float32))
    assert sorted(map(str, (result.tolist() for result in results))) == ["[8.0]", "[[1, 4]]"]


def test_a_model_in_the_repository_is_not_replaced(repository):
    before = (repository / "tiny_resnet/config.pbtxt").read_text()
    assert "exists already" in write(RESNET, repository).stderr
    assert (repository / "tiny_resnet/config.pbtxt").read_text() == before
