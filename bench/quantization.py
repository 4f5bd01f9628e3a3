"""The accuracy of trained timm models after `qfuse quantize` and after NNCF, and their speed.

PHOTOS holds the 1,000 JPEG files of github.com/EliSchwartz/imagenet-sample-images: one photo for
each ImageNet class, in the order of the classes. Every eighth calibrates, and the other 875 judge.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import timm
import torch
from PIL import Image

from bench import processes
from bench.lists import Throughput, read_list
from bench.machine import BUILD_FOLDER, REPOSITORY, qfuse_program
from bench.peers.ort import Array
from bench.program import Qfuse
from bench.suites.throughput import input_codes, sustained_us

NETWORKS = [
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv2_100.ra_in1k",
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "convnext_atto.d2_in1k",
    "deit_tiny_patch16_224.fb_in1k",
]
_CHUNK = 25
_TIMED_BATCH = 32
_LIMIT_SECONDS = 1800


def export(network: torch.nn.Module, example: torch.Tensor, file: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # that this exporter is deprecated
        torch.onnx.export(
            network,
            (example,),
            file,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "N"}},
            opset_version=17,
            dynamo=False,
        )


class Workload:
    """One network and its photos, as files that are made on first use."""

    def __init__(self, name: str, photos: list[Path], root: Path) -> None:
        self.folder = root / name
        self.model = self.folder / "float.onnx"
        self.calibration = self.folder / "calibration.npy"
        classes = np.arange(len(photos))
        self._calibrates = classes % 8 == 3
        self.labels = classes[~self._calibrates]
        if not (self.folder / "float.npy").exists():
            self._prepare(name, photos)
        self.images = np.load(self.folder / "test.npy", mmap_mode="r")
        self.logits = np.load(self.folder / "float.npy")

    @torch.no_grad()
    def _prepare(self, name: str, photos: list[Path]) -> None:
        network = timm.create_model(name, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        images = torch.stack([transform(Image.open(photo).convert("RGB")) for photo in photos])
        self.folder.mkdir(parents=True, exist_ok=True)
        export(network, images[:1], self.model)
        np.save(self.calibration, images[self._calibrates])
        np.save(self.folder / "test.npy", tests := images[~self._calibrates])
        np.save(self.folder / "float.npy", torch.cat([network(x) for x in tests.split(_CHUNK)]))

    def chunks(self, size: int) -> list[Array]:
        return [np.array(self.images[at : at + size]) for at in range(0, len(self.images), size)]

    def describe(self, logits: Array) -> str:
        exact = self.logits
        top1, float_top1 = (np.mean(x.argmax(1) == self.labels) for x in (logits, exact))
        # These networks' logits share a large offset, which no softmax sees.
        error = np.linalg.norm(logits - exact) / np.linalg.norm(exact - exact.mean(1)[:, None])
        return f"top-1 {top1:.1%} (float {float_top1:.1%})  logit error {error:.1%}"


def quantize(work: Workload, file: str, flags: list[str]) -> tuple[Path, str]:
    """The model, and what there is to say of its making."""
    model, report = work.folder / file, work.folder / "report.json"
    command = [qfuse_program(), "quantize", work.model, "--data", work.calibration, "-o", model]
    start = time.monotonic()
    processes.run([*command, "--json", report, *flags], _LIMIT_SECONDS)
    seconds = time.monotonic() - start
    layers = [layer["quantized"] for layer in json.loads(report.read_bytes())["layers"]]
    return model, f"{sum(layers)} of {len(layers)} layers  {seconds:.0f} s"


def with_qfuse(work: Workload, flags: list[str]) -> str:
    model, making = quantize(work, "qfuse.onnx", flags)
    program = Qfuse(model, [], _LIMIT_SECONDS)
    logits = np.concatenate([program.run(chunk) for chunk in work.chunks(5 * _CHUNK)])
    return f"{work.describe(logits)}  {making}"


def with_nncf(work: Workload) -> str:
    """Its mixed preset, and for a network with attention its mode for transformers."""
    import nncf

    start, model = time.monotonic(), onnx.load(work.model)
    attends = any(node.op_type == "Softmax" for node in model.graph.node)
    samples = np.load(work.calibration)
    quantized = nncf.quantize(
        model,
        nncf.Dataset([{"input": sample[None]} for sample in samples]),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER if attends else None,
    )
    seconds = time.monotonic() - start
    onnx.save(quantized, work.folder / "nncf.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(work.folder / "nncf.onnx", options)
    logits = np.concatenate([session.run(None, {"input": x})[0] for x in work.chunks(_CHUNK)])
    return f"{work.describe(logits)}  {seconds:.0f} s"


def speeds(work: Workload, flags: list[str]) -> str:
    """After with_qfuse, whose model it times."""
    models = {
        "quantized": work.folder / "qfuse.onnx",
        "all layers quantized": quantize(work, "all.onnx", [*flags, "--max-error=inf"])[0],
        "FP16": work.model,
    }
    shape = "x".join(map(str, (_TIMED_BATCH, *work.images.shape[1:])))
    times = {
        kind: Qfuse(model, ["--fp16", "--shape", shape], _LIMIT_SECONDS).bench()["median_us"]
        for kind, model in models.items()
    }
    return "  ".join(f"{kind} {median:.0f} us" for kind, median in times.items())


def throughput(work: Workload) -> str:
    """After with_qfuse, whose model it runs on the photos as bench/throughput.txt says."""
    entry = read_list(REPOSITORY / "bench/throughput.txt", Throughput.parse, re.compile(""))[0]
    model = work.folder / "qfuse.onnx"
    codes = input_codes(model, work.images[np.arange(entry.batch) % len(work.images)])
    flags = ["--fp16", "--input-format=int8", "--shape", "x".join(map(str, codes.shape))]
    rate = 1e6 * entry.batch / sustained_us(Qfuse(model, flags, _LIMIT_SECONDS), codes, entry)
    return f"{rate:.0f} images a second for {entry.seconds} s"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantization", description=__doc__)
    parser.add_argument("photos", metavar="PHOTOS", type=Path)
    parser.add_argument("networks", metavar="NETWORK", nargs="*", help="timm's name for one")
    parser.add_argument("--recipe", default="", help="flags, as --recipe='--format fp8'")
    parser.add_argument("--nncf", action="store_true", help="instead; needs `pip install nncf`")
    parser.add_argument("--speed", action="store_true", help="also time each at batch 32")
    parser.add_argument(
        "--throughput", action="store_true", help="also sustain each; needs symmetric codes"
    )
    parser.add_argument(
        "--folder", type=Path, default=BUILD_FOLDER / "quantization", help="for its files"
    )
    arguments = parser.parse_args()
    photos = sorted(arguments.photos.glob("*.JPEG"))
    if len(photos) < 8:
        parser.error(f"{arguments.photos} has {len(photos)} .JPEG files; expected one a class")
    for network in arguments.networks:
        if not timm.is_model(network):
            parser.error(f"timm has no network '{network}'; expected a name such as {NETWORKS[0]}")
    flags = arguments.recipe.split()
    for network in arguments.networks or NETWORKS:
        work = Workload(network, photos, arguments.folder)
        if arguments.nncf:
            print(f"{network}  NNCF  {with_nncf(work)}", flush=True)
            continue
        print(f"{network}  qfuse  {with_qfuse(work, flags)}", flush=True)
        if arguments.speed:
            print(f"{network}  {speeds(work, flags)}", flush=True)
        if arguments.throughput:
            print(f"{network}  {throughput(work)}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except processes.StepError as failure:
        raise SystemExit(str(failure)) from None
