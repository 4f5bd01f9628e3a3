import PIL.Image
import pytest
import torch
from torch import nn

import qfuse


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Dropout(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 5),
    )
    network[1].running_mean.normal_()
    return network


class TwoWays(nn.Module):
    def forward(self, x, unused, y):
        return {"sum": x + y, "rest": [x - y]}


def error_of(engine, network, x):
    with torch.no_grad():
        expected = network.eval()(x)
    return (engine(x) - expected).norm() / expected.norm()


def test_from_torch_builds_the_module_in_evaluation_mode(network, device):
    """TF32 on either side allows 2e-3."""
    network.to(device)[3].eval()
    options = {"device": "cpu"} if device == "cpu" else {}
    engine = qfuse.from_torch(network, torch.randn(2, 3, 9, 11, device=device), **options)
    assert [part.training for part in network] == [True, True, True, False, True, True, True]
    assert network[1].num_batches_tracked == 0
    assert (engine.inputs[0].name, engine.outputs[0].name, engine.batch) == ("input", "output", 2)
    assert engine.device.startswith(device)
    assert error_of(engine, network, torch.randn(5, 3, 9, 11, device=device)) < 2e-3


def test_dynamic_chooses_what_may_change(network):
    def engine(dynamic):
        return qfuse.from_torch(network, torch.randn(2, 3, 9, 11), dynamic=dynamic, device="cpu")

    assert not engine(None).batch_is_dynamic
    larger = torch.randn(3, 3, 12, 14)
    assert error_of(engine("size"), network, larger) < 1e-5
    with pytest.raises(qfuse.InputError, match="3x3x12x14"):
        engine("batch")(larger)


def test_calibration_quantizes_first(network):
    x = torch.randn(16, 3, 9, 11)
    engine = qfuse.from_torch(network, x[:1], calibration=x.split(4), device="cpu")
    assert "int8" in [layer["precision"] for layer in engine.explain_json()["layers"]]
    assert error_of(engine, network, x) < 0.02  # a few times the rounding error of 7 bits


def test_the_options_of_quantize_are_taken_and_its_report_is_kept(network):
    x = torch.randn(16, 3, 9, 11)

    def in_float(**options):
        engine = qfuse.from_torch(network, x[:1], calibration=x, device="cpu", **options)
        return [layer.name for layer in engine.quantization.layers if not layer.quantized]

    assert in_float(codes="symmetric", method="minmax", max_error=0.5) == []
    assert in_float(keep_float=["/6/*"]) == ["/6/Gemm"]
    assert in_float(layer_precisions={"/0/Conv": "fp32"}, fp16=True) == ["/0/Conv"]
    with pytest.raises(qfuse.Error, match="not accurate enough"):
        in_float(max_error=0)
    assert qfuse.from_torch(network, x, device="cpu").quantization is None


def test_images_take_the_size_of_the_example_where_the_model_has_none(network):
    PIL.Image.radial_gradient("L").save("photo.png")
    x = torch.rand(1, 3, 9, 11)
    engine = qfuse.from_torch(
        network, x, calibration=qfuse.Images(".", mean=0, std=1), dynamic="size", device="cpu"
    )
    assert "int8" in [layer["precision"] for layer in engine.explain_json()["layers"]]


def test_nested_outputs_are_flattened_and_unused_inputs_dropped():
    x, y = torch.randn(2, 3, 4), torch.randn(2, 3, 4)
    engine = qfuse.from_torch(TwoWays(), (x, x + 1, y), device="cpu")
    assert [port.name for port in engine.inputs] == ["input0", "input2"]
    assert [port.name for port in engine.outputs] == ["output0", "output1"]
    assert torch.equal(torch.stack(engine(x, y)), torch.stack([x + y, x - y]))


def test_bad_arguments_are_named(network):
    x = torch.randn(1, 3, 9, 11)
    with pytest.raises(TypeError, match="expected a tensor as the example"):
        qfuse.from_torch(network, x.numpy())
    with pytest.raises(ValueError, match="the format 'fp8' needs calibration data"):
        qfuse.from_torch(network, x, format="fp8")
    with pytest.raises(ValueError, match="dynamic is True"):
        qfuse.export_torch(network, x, dynamic=True)
