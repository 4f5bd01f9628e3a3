"""The cache of generated models, which several processes may fill at once."""

import fcntl
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import onnx

from bench.machine import BUILD_FOLDER
from bench.workloads import own_quantizer
from bench.workloads.batches import with_batch


def split_name(name: str) -> tuple[str, str]:
    """The network and the dialect of a workload."""
    network, _, dialect = name.rpartition("_")
    return network, dialect


@cache
def _folder() -> Path:
    """Named after the generator's source, so that a change to it never meets an old model."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return BUILD_FOLDER / "workloads" / digest.hexdigest()[:8]


def _path(name: str, batch: int | None) -> Path:
    if split_name(name)[1] == own_quantizer.DIALECT:
        name += f"_{own_quantizer.version()}"
    return _folder() / (f"{name}.onnx" if batch is None else f"{name}_b{batch}.onnx")


def is_stored(name: str, batch: int | None) -> bool:
    return _path(name, batch).exists()


def model_files(name: str, batches: Sequence[int | None]) -> list[Path]:
    """The workload's file at each batch size (None: symbolic), generated if it is not stored."""
    _folder().mkdir(parents=True, exist_ok=True)
    with (_folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := {batch for batch in batches if not is_stored(name, batch)}:
            _generate(name, missing)
    return [_path(name, batch) for batch in batches]


def model_file(name: str, batch: int | None = None) -> Path:
    return model_files(name, [batch])[0]


def _symbolic_model(name: str) -> onnx.ModelProto:
    if is_stored(name, None):
        return onnx.load(_path(name, None))
    network, dialect = split_name(name)
    if dialect == own_quantizer.DIALECT:
        return own_quantizer.quantize(model_file(f"{network}_fp32"))

    from bench.workloads import generate  # PyTorch takes seconds to load

    return generate.symbolic_model(network, dialect)


def _generate(name: str, batches: set[int | None]) -> None:
    model = _symbolic_model(name)
    for batch in batches:
        sized = model if batch is None else with_batch(model, batch)
        unfinished = _path(name, batch).with_suffix(".tmp")
        unfinished.write_bytes(sized.SerializeToString())
        unfinished.replace(_path(name, batch))
