"""A trained network that plain 8-bit quantization destroys. Its weights are downloaded."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image
from torchvision.transforms import v2

from bench.quantization import export
from tests.cli.quantize.files import centred_distance, saved

SKIMAGE = Path(str(files("skimage"))) / "data"
SKLEARN = Path(str(files("sklearn"))) / "datasets/images"
CALIBRATION_PHOTOS = [
    *(SKIMAGE / name for name in ("astronaut.png", "brick.png", "coffee.png", "coins.png")),
    *(SKIMAGE / name for name in ("grass.png", "hubble_deep_field.jpg", "ihc.png")),
    SKLEARN / "china.jpg",
]
TEST_PHOTOS = [
    *(SKIMAGE / name for name in ("camera.png", "chelsea.png", "clock_motion.png", "gravel.png")),
    *(SKIMAGE / name for name in ("motorcycle_left.png", "retina.jpg", "rocket.jpg")),
    SKLEARN / "flower.jpg",
]


def crops(photos, count):
    torch.manual_seed(0)
    prepare = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResizedCrop(224, scale=(0.15, 1)),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    pictures = [Image.open(photo).convert("RGB") for photo in photos]
    return np.stack([prepare(pictures[i % len(pictures)]).numpy() for i in range(count)])


def test_mobilenet_v3_small_keeps_its_scores_by_default(quantize, scores):
    network = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    images = crops(TEST_PHOTOS, 64)
    export(network, torch.from_numpy(images[:1]), Path("float.onnx"))
    data = saved("data.npy", crops(CALIBRATION_PHOTOS, 64))
    report = quantize(model="float.onnx", data=data).report

    assert np.mean([layer["quantized"] for layer in report["layers"]]) >= 0.7
    with torch.no_grad():
        exact = network(torch.from_numpy(images)).numpy()
    (in_onnx_runtime,) = onnxruntime.InferenceSession("q.onnx").run(None, {"input": images})
    # These are other subjects than those that calibrated.
    # One scale for each tensor gives an error of well over 100%.
    for got in (scores("q.onnx", images), in_onnx_runtime):
        assert centred_distance(got, exact) < 0.3
