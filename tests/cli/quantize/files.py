"""Float models to quantize, and readers of what `qfuse quantize` writes."""

import struct
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.dialects.sketch import Sketch


class FloatSketch(Sketch):
    def weights(self, *shape, axis=0):
        return self.draw_weights(*shape)


PLAIN_PIXELS = ["--mean=0", "--std=1"]
NO_BUDGET = "--max-error=inf"


def one_convolution(*shape, stride=1):
    """From 'input0', which has this shape."""
    sketch = FloatSketch()
    y = sketch.conv(sketch.input(*shape), 4, shape[1], 1, 1, strides=[stride, stride])
    return sketch.save("conv.onnx", y)


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def saved(file, array):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    np.save(file, array)
    return file


def cached_ranges(file="ranges.cache"):
    lines = (line.rsplit(": ", 1) for line in Path(file).read_text().splitlines()[1:])
    return {name: 127 * struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in lines}


def parameters_of(operator, file="q.onnx"):
    """By the name of each such node's first input: its inputs that are constants."""
    graph = onnx.load(file).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return {
        node.input[0]: [constants[name] for name in node.input if name in constants]
        for node in graph.node
        if node.op_type == operator
    }


def distance(values, exact):
    return np.linalg.norm(values.astype(np.float64) - exact) / np.linalg.norm(exact.astype(float))


def centred_distance(scores, exact):
    return np.linalg.norm(scores - exact) / np.linalg.norm(exact - exact.mean(1, keepdims=True))


def edit_digits(file, edit):
    model = onnx.load("digits.onnx")
    edit(model)
    onnx.save(model, file)
    return file
