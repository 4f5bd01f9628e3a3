"""Builds the C++ program in this folder against PyTorch's cuDNN, and times layers with it."""

import importlib.util
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from bench.lists import Layer
from bench.machine import BUILD_FOLDER
from bench.peers.turns import PeerTime, time_peers
from bench.processes import StepError, run

_SOURCES = Path(__file__).parent
_PROGRAM = BUILD_FOLDER / "bench" / "cudnn_layer"
_BUILD_SECONDS = 120
_PLANNING_SECONDS = 120


def _find_cudnn() -> Path:
    package = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")
    if not package or not package.submodule_search_locations:
        raise StepError("cuDNN's Python package, which PyTorch for CUDA brings, is not installed")
    return Path(next(iter(package.submodule_search_locations)))


def _find_nvcc() -> Path:
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        raise StepError("the cuDNN peer is built with nvcc, which is not on the PATH")
    return Path(nvcc).resolve()


def _build(nvcc: Path, cudnn: Path) -> None:
    newest_source = max(source.stat().st_mtime for source in _SOURCES.glob("*.[ch]*"))
    if _PROGRAM.exists() and _PROGRAM.stat().st_mtime > newest_source:
        return
    _PROGRAM.parent.mkdir(parents=True, exist_ok=True)
    compiler = [nvcc, "-O1", "-std=c++20", f"-I{cudnn / 'include'}", "-o", _PROGRAM]
    libraries = [f"-L{cudnn / 'lib'}", "-l:libcudnn.so.9"]
    run([*compiler, *sorted(_SOURCES.glob("*.cpp")), *libraries], _BUILD_SECONDS)


def time_layers(cases: Sequence[tuple[Layer, str]]) -> list[PeerTime]:
    """cuDNN's best time for each pair of a layer and a precision."""
    try:
        nvcc, cudnn = _find_nvcc(), _find_cudnn()
        _build(nvcc, cudnn)
    except StepError as error:
        return [PeerTime(error=str(error))] * len(cases)
    # cuDNN loads its engines, cuBLAS and NVRTC by name.
    folders = [cudnn / "lib", cudnn.parent / "cu13" / "lib", nvcc.parents[1] / "lib64"]
    search_path = os.pathsep.join(
        [*map(str, folders), *filter(None, [os.getenv("LD_LIBRARY_PATH")])]
    )
    commands = {
        f"{layer.name} {precision}": [_PROGRAM, precision, *layer.numbers()]
        for layer, precision in cases
    }
    times = time_peers(commands, _PLANNING_SECONDS, {"LD_LIBRARY_PATH": search_path})
    return [times[f"{layer.name} {precision}"] for layer, precision in cases]
