"""What the tests of attention and of the layers around it share."""

import io

import onnx
import torch

import qfuse

HALVES = 4e-3


def layers_of(model, **options):
    return qfuse.build(model, target="sm_90", fp16=True, **options).explain_json()["layers"]


def kinds_of(model, **options):
    return [layer["kind"] for layer in layers_of(model, **options)]


def exported(module, *example):
    file, names = io.BytesIO(), [f"x{i}" for i in range(len(example))]
    axes = {name: {0: "N"} for name in names}
    torch.onnx.export(
        module.eval(), example, file, input_names=names, dynamic_axes=axes, dynamo=False
    )
    return onnx.load_from_string(file.getvalue())
