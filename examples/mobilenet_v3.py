"""Takes torchvision's MobileNetV3 to INT8 Q/DQ ONNX, calibrated on a folder of images."""

import argparse
import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision import datasets, models, ops

from examples.quantizers import export, quantize, quantize_input

PRETRAINED = models.MobileNet_V3_Large_Weights.DEFAULT
MOST_IMAGES = 256


def add_quantizers(network: nn.Module, images: Tensor) -> None:
    # Each block's skip, each excitation and the last pool then read codes too, not floats.
    for block in list(network.modules()):
        if isinstance(block, models.mobilenetv3.InvertedResidual | ops.SqueezeExcitation):
            quantize_input(block)
    quantize_input(network.get_submodule("avgpool"))
    quantize(network, images)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.mobilenet_v3", description=__doc__)
    parser.add_argument("images", type=Path, help="a folder with JPEG or PNG images, at any depth")
    parser.add_argument("onnx", type=Path, help="the file to write")
    parser.add_argument("--weights", type=Path, help="a state dict; default: download ImageNet's")
    arguments = parser.parse_args()

    files = sorted(f for f in arguments.images.rglob("*") if datasets.folder.is_image_file(f.name))
    if not files:
        parser.error(f"found no image in '{arguments.images}'")
    prepare = PRETRAINED.transforms()
    chosen = files[:: math.ceil(len(files) / MOST_IMAGES)]
    images = torch.stack([prepare(datasets.folder.pil_loader(file)) for file in chosen])

    network = models.mobilenet_v3_large(weights=None if arguments.weights else PRETRAINED)
    if arguments.weights:
        network.load_state_dict(torch.load(arguments.weights, map_location="cpu"))
    add_quantizers(network, images)
    export(network, images, arguments.onnx)


if __name__ == "__main__":
    main()
