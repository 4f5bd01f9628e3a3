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
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import parser

import qfuse
from bench.machine import BUILD_FOLDER, REPOSITORY, qfuse_program
from tests.dialects.judge import DEVICES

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

# An ensemble that gives the network's scores, and whether they reached a second model on the GPU.
ENSEMBLE = {
    "watched/config.pbtxt": """
platform: "ensemble" max_batch_size: 8
input { name: "images" data_type: TYPE_FP32 dims: [3, 32, 32] }
output { name: "scores" data_type: TYPE_FP32 dims: [10] }
output { name: "on_gpu" data_type: TYPE_UINT8 dims: [1] }
ensemble_scheduling {
  step { model_name: "tiny_resnet" model_version: -1
         input_map { key: "images" value: "images" } output_map { key: "scores" value: "between" } }
  step { model_name: "watcher" model_version: -1 input_map { key: "given" value: "between" }
         output_map { key: "scores" value: "scores" } output_map { key: "on_gpu" value: "on_gpu" } }
}""",
    "watcher/config.pbtxt": """
backend: "python" max_batch_size: 8 instance_group { kind: KIND_CPU }
input { name: "given" data_type: TYPE_FP32 dims: [10] }
output { name: "scores" data_type: TYPE_FP32 dims: [10] }
output { name: "on_gpu" data_type: TYPE_UINT8 dims: [1] }
parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }""",
    "watcher/1/model.py": """
import numpy
import triton_python_backend_utils as server

class TritonPythonModel:
    def execute(self, requests):
        [[given]] = [request.inputs() for request in requests]
        on_gpu = numpy.full((given.shape()[0], 1), not given.is_cpu(), numpy.uint8)
        outputs = {"scores": given.to_dlpack(), "on_gpu": on_gpu}
        tensors = [server.Tensor.from_dlpack(*output) for output in outputs.items()]
        return [server.InferenceResponse(tensors)]
""",
}


def write(model, repository, device, *flags):
    words = [qfuse_program(), "triton", model, "-o", repository, f"--device={device}", *flags]
    return subprocess.run([*words, "--effort=none"], stderr=subprocess.PIPE, text=True)


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def repository(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("triton")
    models = folder / "models"
    sources = [(RESNET, "--max-batch=8"), (RESNET, "--name=frames", *FRAMES)]
    for name, text in GRAPHS.items():
        model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {text}')
        onnx.save(model, folder / f"{name}.onnx")
        sources.append((folder / f"{name}.onnx",))
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(write, file, models, device, *flags) for file, *flags in sources]
    for run in runs:
        assert run.result().returncode == 0, run.result().stderr
    for name, text in ENSEMBLE.items():
        (models / name.partition("/")[0] / "1").mkdir(parents=True, exist_ok=True)
        (models / name).write_text(text)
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
    packages = "\n".join(str(Path(package.__file__).parents[1]) for package in (qfuse, np))
    (environment / f"lib/python{version}/site-packages/qfuse.pth").write_text(packages)
    libraries = [os.environ.get("LD_LIBRARY_PATH"), sysconfig.get_config_var("LIBDIR")]
    variables = {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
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
        try:
            while not is_ready():
                assert process.poll() is None
                time.sleep(0.2)
            yield lambda: http.InferenceServerClient(f"127.0.0.1:{port}")
        finally:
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


@pytest.fixture
def engine(repository, device):
    return qfuse.load(repository / "tiny_resnet/1/model.qfe", device=device)


@pytest.fixture
def requests():
    """The images of each."""
    random = np.random.default_rng(0)
    return [random.normal(size=(1 + i % 3, 3, 32, 32)).astype(np.float32) for i in range(24)]


@pytest.fixture
def batches(connect):
    """Counts those that the network has run since the test began."""

    def total():
        [statistics] = connect().get_inference_statistics("tiny_resnet")["model_stats"]
        return statistics["execution_count"]

    before = total()
    return lambda: total() - before


@pytest.fixture
def share(connect, device):
    """Copies an array into a new region that the server shares, on the engine's device. Returns
    the arguments of `set_shared_memory`, and a function that reads the region."""
    on_gpu, regions = device == "cuda", []
    memory = import_module(f"tritonclient.utils.{'cuda_' * on_gpu}shared_memory")

    def make(array):
        name, size = f"qfuse_{os.getpid()}_{len(regions)}", array.nbytes
        if on_gpu:
            region = memory.create_shared_memory_region(name, size, 0)
            connect().register_cuda_shared_memory(name, memory.get_raw_handle(region), 0, size)
        else:
            region = memory.create_shared_memory_region(name, f"/{name}", size)
            connect().register_system_shared_memory(name, f"/{name}", size)
        regions.append(region)
        memory.set_shared_memory_region(region, [array])
        return (name, size), lambda: memory.get_contents_as_numpy(region, array.dtype, array.shape)

    yield make
    connect().unregister_cuda_shared_memory()
    connect().unregister_system_shared_memory()
    for region in regions:
        memory.destroy_shared_memory_region(region)


def test_concurrent_requests_share_batches_and_get_the_engines_results(
    infer, engine, requests, batches
):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: infer("tiny_resnet", images=x), requests))
    for images, [scores] in zip(requests, results, strict=True):
        np.testing.assert_array_equal(scores, engine(images))
    assert batches() < len(requests)


@pytest.mark.parametrize("model", ["tiny_resnet", "watched"])
def test_tensors_in_shared_memory_stay_on_their_device(
    connect, share, device, engine, requests, batches, model
):
    from tritonclient import http

    sources = [share(images)[0] for images in requests]
    targets = [share(np.zeros((len(images), 10), np.float32)) for images in requests]

    def call(images, source, target):
        given = http.InferInput("images", images.shape, "FP32")
        scores, on_gpu = map(http.InferRequestedOutput, ["scores", "on_gpu"])
        given.set_shared_memory(*source)
        scores.set_shared_memory(*target[0])
        outputs = [scores, on_gpu] if model == "watched" else [scores]
        with connect() as client:
            return client.infer(model, [given], outputs=outputs)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(call, requests, sources, targets))
    for images, (_, read), result in zip(requests, targets, results, strict=True):
        np.testing.assert_array_equal(read().copy(), engine(images))
        if model == "watched":
            assert result.as_numpy("on_gpu").tolist() == [[device == "cuda"]] * len(images)
    assert batches() < len(requests)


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


def test_frames_of_any_size_and_outputs_of_any_size(infer, device):
    images = {"mean": 0.5, "std": 0.25}
    formats = {"images": "rgb"}
    engine = qfuse.build(RESNET, device=device, effort="none", formats=formats, images=images)
    frames = np.random.default_rng(0).integers(0, 256, (2, 45, 80, 3), np.uint8)
    np.testing.assert_array_equal(infer("frames", images=frames)[0], engine(frames))

    results = infer("find", x=np.array([0, 2, 0, 0, 5, 0], np.float32), k=np.ones(1, np.float32))
    assert sorted(map(str, (result.tolist() for result in results))) == ["[8.0]", "[[1, 4]]"]


def test_a_model_in_the_repository_is_not_replaced(repository, device):
    before = (repository / "tiny_resnet/config.pbtxt").read_text()
    assert "exists already" in write(RESNET, repository, device).stderr
    assert (repository / "tiny_resnet/config.pbtxt").read_text() == before
