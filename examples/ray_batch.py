"""Classifies a folder of images with Ray Data, on the cluster of RAY_ADDRESS or on this machine.

    python -m examples.ray_batch model.qfe photos/ classes/ --workers 8 --gpus-per-worker 1

Writes Parquet files with the path, the best class and its score for each image.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import qfuse

Columns = dict[str, NDArray[Any]]


class Classifier:
    """Ray makes one in each worker, which uses a GPU only if it was given one."""

    def __init__(self, model: bytes, mean: Sequence[float], std: Sequence[float]) -> None:
        self.engine = qfuse.load(model, device="cuda" if ray.get_gpu_ids() else "cpu")
        self.mean, self.std = np.array(mean), np.array(std)

    def __call__(self, batch: Columns) -> Columns:
        images = ((batch["image"] / 255 - self.mean) / self.std).transpose(0, 3, 1, 2)
        scores = self.engine(images.astype(self.engine.inputs[0].dtype))
        return {"path": batch["path"], "class": scores.argmax(axis=1), "score": scores.max(axis=1)}


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.ray_batch", description=__doc__)
    parser.add_argument("model", help="an engine or ONNX file, with a symbolic batch size")
    parser.add_argument("images", help="a folder that all workers can read")
    parser.add_argument("results", help="a folder that all workers can write")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpus-per-worker", type=float, default=0)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--mean", type=float, nargs=3, default=[0.485, 0.456, 0.406])
    parser.add_argument("--std", type=float, nargs=3, default=[0.229, 0.224, 0.225])
    arguments = parser.parse_args(words)

    engine = qfuse.load(arguments.model, device="cpu")
    height, width = engine.inputs[0].shape[2:]
    images = ray.data.read_images(
        arguments.images, size=(height, width), mode="RGB", include_paths=True
    )
    images.map_batches(
        Classifier,
        fn_constructor_args=(engine.to_bytes(), arguments.mean, arguments.std),
        batch_size=arguments.batch,
        compute=ray.data.ActorPoolStrategy(size=arguments.workers),
        num_gpus=arguments.gpus_per_worker,
    ).write_parquet(arguments.results)


if __name__ == "__main__":
    main()
