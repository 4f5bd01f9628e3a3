"""How near `qfuse quantize` and onnxruntime.quantization keep trained networks to their floats.

Both calibrate on the same crops of photographs, and are judged on crops of other photographs. No
labels are involved: agreement is the share of crops whose best class is the float model's.
"""

import argparse
import logging
import warnings
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from onnxruntime import quantization
from PIL import Image
from torchvision.transforms import v2

from bench import processes
from bench.machine import BUILD_FOLDER, qfuse_program
from bench.peers.ort import Array
from bench.program import Qfuse

FOLDER = BUILD_FOLDER / "quantization"
NETWORKS = [
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
]
RECIPES = ["--format=int8", "--format=fp8"]
PEER_METHODS = ["MinMax", "Percentile"]

_SKIMAGE = Path(str(files("skimage"))) / "data"
_SKLEARN = Path(str(files("sklearn"))) / "datasets/images"
_CALIBRATION_PHOTOS = [
    *(_SKIMAGE / name for name in ("astronaut.png", "brick.png", "coffee.png", "coins.png")),
    *(_SKIMAGE / name for name in ("grass.png", "hubble_deep_field.jpg", "ihc.png")),
    _SKLEARN / "china.jpg",
]
_EVALUATION_PHOTOS = [
    *(_SKIMAGE / name for name in ("camera.png", "chelsea.png", "clock_motion.png", "gravel.png")),
    *(_SKIMAGE / name for name in ("motorcycle_left.png", "retina.jpg", "rocket.jpg")),
    _SKLEARN / "flower.jpg",
]
_CALIBRATION_CROPS = 32
_SIDE = 224
_LIMIT_SECONDS = 1800


def crops(photos: Sequence[Path], count: int) -> Array:
    """Normalised as for ImageNet."""
    torch.manual_seed(0)
    prepare = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResizedCrop(_SIDE, scale=(0.15, 1)),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    pictures = [Image.open(photo).convert("RGB") for photo in photos]
    return np.stack([prepare(pictures[i % len(pictures)]).numpy() for i in range(count)])


def float_model(network: str) -> Path:
    file = FOLDER / f"{network}.onnx"
    if not file.exists():
        with warnings.catch_warnings(action="ignore"):  # that this exporter is deprecated
            torch.onnx.export(
                timm.create_model(network, pretrained=True).eval(),
                (torch.zeros(1, 3, _SIDE, _SIDE),),
                file,
                input_names=["input"],
                output_names=["output"],
                dynamic_axes={"input": {0: "N"}, "output": {0: "N"}},
                opset_version=17,
                dynamo=False,
            )
    return file


class _Reader(quantization.CalibrationDataReader):
    """With ranges, because the histogram methods hold every tensor of a range in memory."""

    def __init__(self, samples: Array) -> None:
        self._samples = samples
        self.set_range(0, len(samples))

    def __len__(self) -> int:
        return len(self._samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._feeds = ({"input": sample[None]} for sample in self._samples[start_index:end_index])

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def peer_model(model: Path, method: str, samples: Array) -> Path:
    """Per-channel weights, and activations with zero points. It is slow, so the file is kept."""
    file = model.with_suffix(f".ort_{method}.onnx")
    if not file.exists():
        logging.getLogger().setLevel(logging.ERROR)
        prepared = FOLDER / "prepared.onnx"
        quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            file,
            _Reader(samples),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[method],
            # Its logits stay floats, as ours do.
            extra_options={"CalibStridedMinMax": 8, "OpTypesToExcludeOutputQuantization": ["Gemm"]},
        )
    return file


def run_peer(model: Path, images: Array) -> Array:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # exact without VNNI too
    options.intra_op_num_threads = torch.get_num_threads()  # follows OMP_NUM_THREADS
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {"input": image[None]})[0] for image in images])


def run_ours(model: Path, flags: Sequence[str], samples: Path, images: Array) -> Array:
    file = FOLDER / "quantized.onnx"
    command = [qfuse_program(), "quantize", model, "--data", samples, "-o", file, *flags]
    processes.run(command, _LIMIT_SECONDS)
    program = Qfuse(file, [], _LIMIT_SECONDS)
    return np.concatenate([program.run(images[i : i + 128]) for i in range(0, len(images), 128)])


def compare(
    network: str, recipes: Sequence[str], peer_methods: Sequence[str], count: int
) -> Iterator[tuple[str, float, float]]:
    """For each quantizer: its name, its top-1 agreement, and the relative L2 of its logits."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    model = float_model(network)
    samples = crops(_CALIBRATION_PHOTOS, _CALIBRATION_CROPS)
    np.save(FOLDER / "samples.npy", samples)
    images = crops(_EVALUATION_PHOTOS, count)
    exact = run_peer(model, images)

    def judge(name: str, logits: Array) -> tuple[str, float, float]:
        agreement = np.mean(logits.argmax(1) == exact.argmax(1))
        # These networks' logits share a large offset, which no softmax sees.
        spread = np.linalg.norm(exact - exact.mean(1, keepdims=True))
        return name, float(agreement), float(np.linalg.norm(logits - exact) / spread)

    for recipe in recipes:
        logits = run_ours(model, recipe.split(), FOLDER / "samples.npy", images)
        yield judge(f"qfuse {recipe}", logits)
    for method in peer_methods:
        yield judge(f"onnxruntime {method}", run_peer(peer_model(model, method, samples), images))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantization", description=__doc__)
    parser.add_argument("networks", metavar="NETWORK", nargs="*", help="timm's name for one")
    parser.add_argument("--crops", type=int, default=256, help="how many to judge on")
    parser.add_argument("--recipe", action="append", help="flags, as --recipe='--keep-worst 3'")
    methods = [method.name for method in quantization.CalibrationMethod]
    parser.add_argument(
        "--peer", nargs="*", choices=methods, default=PEER_METHODS, help="ONNX Runtime's methods"
    )
    arguments = parser.parse_args()
    if arguments.crops < 1:
        parser.error(f"--crops is {arguments.crops}; expected 1 or more")
    for network in arguments.networks:
        if not timm.is_model(network):
            parser.error(f"timm has no network '{network}'; expected a name such as {NETWORKS[0]}")
    for network in arguments.networks or NETWORKS:
        rows = compare(network, arguments.recipe or RECIPES, arguments.peer, arguments.crops)
        for name, agreement, error in rows:
            line = f"{network}  {name:28} agreement {agreement:6.1%}  logit error {error:6.1%}"
            print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except processes.StepError as failure:
        raise SystemExit(str(failure)) from None
