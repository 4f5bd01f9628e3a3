"""A detector that takes a camera's frames, beside the same detector on floats of its own size."""

import fcntl
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray
from PIL import Image

import qfuse
from bench.integrations.common import Measure, Settings, added_row, checked_distance
from bench.machine import BUILD_FOLDER
from bench.processes import StepError
from bench.report import Row
from bench.workloads import model_file, sample_input, sample_shape

_HEIGHT, _WIDTH = 720, 1280
_ADDED_TARGET_US = 10
_ROUNDS = 5
_FITTING = {"fit": "letterbox", "white": 1.0, "mean": 0.0, "std": 1.0}
_BORDER_LEVEL = 114
_BT601 = np.array([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]])
_LOCK = BUILD_FOLDER / "detector.lock"


def _frame_and_colours(pixels: str) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """A batch of one frame, and the levels of its red, green and blue planes."""
    noise = sample_input((1, 3, _HEIGHT, _WIDTH), seed=0)[0]
    planes = (128 + 40 * noise).clip(16, 235).astype(np.uint8)
    if pixels == "rgb":
        return np.ascontiguousarray(planes.transpose(1, 2, 0))[None], planes
    luma, chroma = planes[0], planes[1:, ::2, ::2]
    frame = np.concatenate([luma, chroma.transpose(1, 2, 0).reshape(-1, _WIDTH)])
    centred = np.stack([luma - 16.0, *(chroma.repeat(2, 1).repeat(2, 2) - 128.0)])
    return frame[None], np.tensordot(_BT601, centred, 1).clip(0, 255)


def _letterboxed_by_pillow(planes: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    scale = min(height / _HEIGHT, width / _WIDTH)
    size = round(scale * _WIDTH), round(scale * _HEIGHT)
    corner = (width - size[0]) // 2, (height - size[1]) // 2
    canvases = [Image.new("F", (width, height), _BORDER_LEVEL) for _ in planes]
    for canvas, plane in zip(canvases, planes, strict=True):
        picture = Image.fromarray(plane.astype(np.float32))
        canvas.paste(picture.resize(size, Image.Resampling.BILINEAR), corner)
    return np.array(canvases)


def _build_plain(model: Path, shape: tuple[int, ...], settings: Settings) -> qfuse.Engine:
    """One case builds it, and the other then finds it in the cache."""
    _LOCK.parent.mkdir(exist_ok=True)
    with _LOCK.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return qfuse.build(model, shapes=shape, fp16=True, **settings.tuned())


def prepare(pixels: str, settings: Settings) -> Measure:
    model = settings.detector or model_file("yolo11n_fp32")
    _, height, width = sample_shape(model)
    plain = _build_plain(model, (1, 3, height, width), settings)
    name = plain.inputs[0].name
    frame, planes = _frame_and_colours(pixels)
    for_frames: Any = {"formats": {name: pixels}, "images": _FITTING, "shapes": frame.shape}
    framed = qfuse.build(model, fp16=True, **for_frames, **settings.tuned())

    port = f"float[1, 3, {height}, {width}]"
    copying = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g ({port} x) => ({port} y) {{ y = Identity(x) }}'
    )
    for_frames["formats"] = {"x": pixels}
    fitted = qfuse.build(copying, **for_frames, **settings.untuned())(frame)
    levels = np.abs(255 * fitted[0] - _letterboxed_by_pillow(planes, height, width)).max()
    if not levels <= 1:
        raise StepError(f"the fitted frame is {levels:.2f} levels from Pillow's; the bound is 1")
    # The boxes' coordinates would swamp the scores.
    found, expected = framed(frame), plain(fitted)
    distance = max(
        checked_distance(found[part], expected[part], "the plain engine")
        for part in (np.s_[:, :4], np.s_[:, 4:])
    )

    def measure() -> list[Row]:
        pairs = [(framed, frame), (plain, fitted)]
        rounds = [
            [engine.benchmark(x, warm_up=0.02, duration=0.1) for engine, x in pairs]
            for _ in range(_ROUNDS)
        ]
        us, plain_us = (
            statistics.median(run.median_us for run in runs) for runs in zip(*rounds, strict=True)
        )
        launches = " against ".join(str(run.launches) for run in rounds[0])
        note = f"{launches} launches, L2 {distance:.2g}, {levels:.2g} levels from Pillow"
        return [added_row(f"frames:{pixels}", us, plain_us, _ADDED_TARGET_US, note)]

    return measure
