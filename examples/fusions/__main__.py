"""Exports each network of docs/fusions.md, and has build/qfuse draw it."""

import subprocess
from pathlib import Path

import torch

from examples.fusions.networks import EXAMPLES
from examples.quantizers import export, quantize

FOLDER = Path(__file__).parent
QFUSE = FOLDER.parent.parent / "build" / "qfuse"


def export_example(name: str, path: Path) -> None:
    create, shape = EXAMPLES[name]
    torch.manual_seed(0)
    network, images = create(), torch.randn(2, *shape)
    quantize(network, images)
    export(network, images, path)


def main() -> None:
    for name in EXAMPLES:
        model, picture = FOLDER / f"{name}.onnx", FOLDER / f"{name}.svg"
        export_example(name, model)
        subprocess.run([QFUSE, "explain", model, "--target", "sm_90", "--svg", picture], check=True)


if __name__ == "__main__":
    main()
