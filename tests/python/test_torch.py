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


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu().view(len(x), -1),
        lambda x: x.reshape(int(x.shape[0]) * 3, 4).softmax(1).reshape(len(x), 12),
    ],
    ids=["len", "multiple"],
)
def test_a_batch_size_that_the_tracer_took_for_a_constant_may_still_change(function, batch):
    engine = qfuse.from_torch(Calling(function), torch.randn(batch, 3, 2, 2), device="cpu")
    for other in (1, 4, 7):
        x = torch.randn(other, 3, 2, 2)
        torch.testing.assert_close(engine(x), function(x))


@pytest.mark.parametrize(
    ("function", "dynamic", "shape"),
    [
        (lambda x: torch.stack([x[i] * i for i in range(len(x))]), "batch", (4, 3, 4, 4)),
        (lambda x: x + torch.arange(len(x)).view(-1, 1, 1, 1), "batch", (4, 3, 4, 4)),
        (lambda x: x / float(len(x)), "batch", (4, 3, 4, 4)),
        (lambda x: x.view(-1, int(x.shape[3])), "size", (2, 3, 4, 8)),
    ],
    ids=["loop", "range", "float", "size"],
)
def test_an_extent_that_the_tracer_cannot_follow_is_refused(function, dynamic, shape, caplog):
    example = torch.randn(2, 3, 4, 4)
    engine = qfuse.from_torch(Calling(function), example, dynamic=dynamic, device="cpu")
    assert "takes only the example's" in caplog.text
    torch.testing.assert_close(engine(example), function(example))
    with pytest.raises(qfuse.InputError, match="has shape"):
        engine(torch.randn(shape))


def test_the_example_stays_as_it_was():
    example = torch.ones(2, 3)
    engine = qfuse.from_torch(Calling(lambda x: x.sub_(0.5).div_(0.25)), example, device="cpu")
    assert (example == 1).all()
    assert (engine(example) == 2).all()


@pytest.mark.parametrize("is_whole_layer", [False, True])
def test_multihead_attention_is_exported_for_any_batch(is_whole_layer):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    attend = Calling(lambda x: layer.self_attn(x, x, x)[0])
    attend.layer = layer
    module = layer if is_whole_layer else attend
    engine = qfuse.from_torch(module, torch.randn(2, 5, 16), device="cpu")
    x = torch.randn(3, 5, 16)
    torch.testing.assert_close(engine(x), module(x), atol=1e-5, rtol=1e-4)
    assert torch.backends.mha.get_fastpath_enabled() and "forward" not in vars(module)
