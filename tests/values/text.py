"""Small models in ONNX's text format."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper


def model_of(body, inputs, outputs="y", opset=18, **constants):
    """Its inputs have the types and shapes of the arrays in `inputs`."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}]> main () => () {{ {body} }}'
    )
    for node in model.graph.node:
        node.name = node.output[0]
    for name, array in inputs.items():
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def by_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def checked(engine, *arrays):
    """Its result, once the interpreter has agreed."""
    check = engine.check(*arrays)
    assert check, str(check)
    return engine(*arrays)
