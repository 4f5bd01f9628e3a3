"""Writes files/, the small network of network.py as each tool outside the tests' needs exports it.

Needs nvidia-modelopt with its ONNX packages, and onnxscript. ModelOpt 0.49 needs an older PyTorch
than the tests do: one that still has torch.jit.script. From the repository's root:

    python -m tests.dialects.make_files
"""

import tempfile
from pathlib import Path
from typing import Any

import modelopt.onnx.quantization
import modelopt.torch.quantization
import onnx
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

from tests.dialects.network import SHAPE, calibration_data, conditioned_network

FILES = Path(__file__).parent / "files"


def save(model: onnx.ModelProto, name: str) -> None:
    """Without the stack traces, which are most of a file from dynamo."""
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.save(model, FILES / f"{name}.onnx")


def export(network: nn.Module, name: str, **options: bool | int) -> None:
    with tempfile.NamedTemporaryFile() as file:
        torch.onnx.export(
            network.eval(),
            (torch.zeros(SHAPE),),
            file.name,
            input_names=["input"],
            output_names=["output"],
            external_data=False,
            **options,
        )
        save(onnx.load(file.name), name)


def converted_to_codes() -> nn.Module:
    data = calibration_data()
    mapping = quantization.get_default_qconfig_mapping("x86")
    network = quantize_fx.prepare_fx(conditioned_network(), mapping, (data,))
    network(data)
    return quantize_fx.convert_fx(network)


def prepared_for_training() -> nn.Module:
    data = calibration_data()
    mapping = quantization.get_default_qat_qconfig_mapping("qnnpack", version=0)
    network = quantize_fx.prepare_qat_fx(conditioned_network().train(), mapping, (data,))
    network.eval()(data)
    return network.apply(quantization.disable_observer)


class FrozenQuantizer(nn.Module):
    def __init__(self, trained: quantization.FakeQuantize) -> None:
        super().__init__()
        self.settings = (float(trained.scale), int(trained.zero_point))
        self.codes = (trained.quant_min, trained.quant_max)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.fake_quantize_per_tensor_affine(x, *self.settings, *self.codes)


def frozen(network: nn.Module) -> nn.Module:
    """Dynamo cannot trace a FakeQuantize, which branches on its buffers."""
    for name, layer in list(network.named_modules(remove_duplicate=False)):
        if isinstance(layer, quantization.FakeQuantize):
            network.set_submodule(name, FrozenQuantizer(layer))
    return network


def calibrated_by_modelopt(settings: dict[str, Any]) -> nn.Module:
    return modelopt.torch.quantization.quantize(
        conditioned_network(), settings, lambda network: network(calibration_data())
    )


def wide_network() -> nn.Module:
    """ModelOpt's ONNX quantizer gives no FP8 to layers as narrow as those of network.py."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3, stride=4), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, 32, 1))


def quantize_with_modelopt(float_name: str, name: str, mode: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        source.write_bytes((FILES / f"{float_name}.onnx").read_bytes())
        modelopt.onnx.quantization.quantize(
            str(source),
            calibration_data=calibration_data().numpy(),
            quantize_mode=mode,
            calibration_eps=["cpu"],
            output_path=str(result),
        )
        save(onnx.load(result), name)


@torch.no_grad()
def main() -> None:
    export(conditioned_network(), "torchscript_float", dynamo=False, opset_version=19)
    export(converted_to_codes(), "torchscript_codes", dynamo=False)
    export(prepared_for_training(), "torchscript_fake_quantize", dynamo=False)
    export(frozen(prepared_for_training()), "dynamo", dynamo=True)
    export(frozen(prepared_for_training()), "dynamo_unoptimized", dynamo=True, optimize=False)
    tool = modelopt.torch.quantization
    export(calibrated_by_modelopt(tool.INT8_DEFAULT_CFG), "modelopt_torch", dynamo=False)
    export(calibrated_by_modelopt(tool.FP8_DEFAULT_CFG), "fp8/modelopt_torch", dynamo=False)
    quantize_with_modelopt("torchscript_float", "modelopt_onnx", "int8")
    export(wide_network(), "fp8/modelopt_onnx", dynamo=False, opset_version=19)
    quantize_with_modelopt("fp8/modelopt_onnx", "fp8/modelopt_onnx", "fp8")


if __name__ == "__main__":
    main()
