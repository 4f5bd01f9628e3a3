"""The back end of torch.compile, and an engine as a module."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch._inductor.config
from torch import nn

import qfuse
import qfuse.torch
from qfuse import _compiled_graph, _weight_changes

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    """Those that the back end builds."""
    built = []

    def build(*arguments, **options):
        built.append(qfuse.build(*arguments, **options))
        return built[-1]

    monkeypatch.setattr(_compiled_graph, "build", build)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield built


def compiled(module, dynamic=None, **options):
    options = {"tf32": False, "tune": False, **options}
    return torch.compile(module, backend=qfuse.torch.backend, dynamic=dynamic, options=options)


def network(middle=None):
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), middle or nn.ReLU(), nn.Conv2d(8, 4, 3)]
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    module[1].running_mean.normal_()
    return module.eval()


def assert_runs_like(fast, module, *inputs):
    torch.testing.assert_close(fast(*inputs), module(*inputs), rtol=2e-3, atol=2e-3)


def test_every_batch_runs_on_one_engine(device, engines, caplog):
    module = network().to(device)
    fast = compiled(module, dynamic=True)
    for batch in (2, 5, 3):
        assert_runs_like(fast, module, torch.randn(batch, 3, 12, 12, device=device))
    assert len(engines) == 1 and engines[0].device.startswith(device)
    assert [port.shape[1:] for port in engines[0].inputs] == [(3, 12, 12)]
    assert_runs_like(fast, module, torch.randn(2, 3, 9, 14, device=device))
    assert len(engines) == 2 and "PyTorch" not in caplog.text


def test_a_size_may_be_used_as_a_number(device, engines):
    def scaled(x):
        return x.reshape(x.shape[0] * 2, -1).sin() / x.shape[0], x.sum(0)

    fast = compiled(scaled, dynamic=True)
    for batch in (2, 7):
        assert_runs_like(fast, scaled, torch.randn(batch, 6, device=device))
    assert engines


def test_a_number_that_keeps_changing_ends_in_pytorch(engines, caplog):
    def scaled(x, factor):
        return (x * factor).sin()

    fast = compiled(scaled, dynamic=True)
    with torch._dynamo.config.patch(recompile_limit=3):
        for factor in (0.5, 1.5, 2.5, 3.5, 4.5, 0.5):
            assert_runs_like(fast, scaled, torch.randn(2, 6), factor)
    assert len(engines) == 3 and caplog.text.count("recompile_limit") == 1


def test_new_weights_are_refitted(device, engines):
    module, x = network().to(device), torch.randn(2, 3, 12, 12, device=device)
    fast = compiled(module)
    assert_runs_like(fast, module, x)
    module.load_state_dict(network().state_dict())
    assert_runs_like(fast, module, x)
    module[1].running_var += 3
    assert_runs_like(fast, module, x)
    module[0].weight.data.mul_(-2)
    assert_runs_like(fast, module, x)
    assert len(engines) == 1


def test_a_refit_by_another_thread_during_a_run_is_noticed(monkeypatch):
    module, x = network(), torch.randn(2, 3, 12, 12)
    fast = compiled(module)
    fast(x)
    module[0].weight.data.mul_(-2)
    run = qfuse.Engine.__call__

    def run_and_let_another_call_in(engine, *inputs):
        stale = run(engine, *inputs)
        monkeypatch.setattr(qfuse.Engine, "__call__", run)
        with ThreadPoolExecutor(1) as other:
            other.submit(torch.no_grad()(fast), x).result()
        return stale

    monkeypatch.setattr(qfuse.Engine, "__call__", run_and_let_another_call_in)
    assert_runs_like(fast, module, x)


def test_weights_that_stay_are_not_refitted(device, monkeypatch):
    module, x = network().to(device), torch.randn(2, 3, 12, 12, device=device)
    monkeypatch.setattr(qfuse.Engine, "refit", lambda *_: pytest.fail("refitted"))
    fast = compiled(module)
    for _ in range(3):
        assert_runs_like(fast, module, x)


def test_an_engine_for_another_size_leaves_the_first_as_it_is(device, engines, monkeypatch):
    monkeypatch.setattr(qfuse.Engine, "refit", lambda *_: pytest.fail("refitted"))
    fast = compiled(network().to(device), dynamic=False)
    for size in (12, 14) * 2:
        fast(torch.randn(2, 3, size, size, device=device))
    assert len(engines) == 2


def test_weights_that_trade_their_memory_are_refitted(device):
    modules, x = [network().to(device) for _ in range(2)], torch.randn(2, 3, 12, 12, device=device)
    fast = [compiled(module) for module in modules]
    expected = [module(x) for module in modules]
    for call in fast * 3:
        call(x)
    for one, other in zip(*(m.state_dict(keep_vars=True).values() for m in modules), strict=True):
        one.data, other.data = other.data, one.data
    for call, wanted in zip(fast, reversed(expected), strict=True):
        torch.testing.assert_close(call(x), wanted, rtol=2e-3, atol=2e-3)


def test_a_weight_that_moves_within_its_storage_is_refitted(device):
    module, x = network().to(device), torch.randn(2, 3, 12, 12, device=device)
    fast = compiled(module)
    for bias in torch.randn(2, 4, device=device):
        module[3].bias.data = bias
        for _ in range(3):
            assert_runs_like(fast, module, x)


def test_a_weight_at_a_static_address_is_refitted(device, engines):
    module, x = network().to(device), torch.randn(2, 3, 12, 12, device=device)
    torch._dynamo.mark_static_address(module[0].weight, guard=True)
    fast = compiled(module)
    for _ in range(2):
        for _ in range(3):
            assert_runs_like(fast, module, x)
        module[0].weight.data.mul_(-2)
    assert len(engines) == 1


@torch._inductor.config.patch(freezing=True)
def test_frozen_weights_are_not_watched(device, engines, monkeypatch, caplog):
    monkeypatch.setattr(_weight_changes, "_version_of", lambda _: pytest.fail("watched"))
    for module in [network().to(device) for _ in range(2)] * 2:
        for batch in (2, 5):
            x = torch.randn(batch, 3, 12, 12, device=device)
            assert_runs_like(compiled(module, dynamic=True), module, x)
    assert len(engines) == 2 and "PyTorch" not in caplog.text


def test_a_write_that_another_engine_has_seen_is_not_missed():
    module = network()
    fast = compiled(module, dynamic=False)
    inputs = [torch.randn(2, 3, size, size) for size in (12, 14)]
    for _ in range(2):
        for x in inputs * 3:
            assert_runs_like(fast, module, x)
        module[0].weight.data.mul_(-2)


def test_a_fault_with_the_former_weights_is_not_raised(device, engines):
    module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)).to(device)
    fast, x = compiled(module, fp16=True), torch.ones(2, 4, device=device)
    module[0].weight.fill_(1000)
    fast(x)
    with pytest.raises(qfuse.Error, match="FP16"):
        fast(1000 * x)
        engines[0].synchronize()
    module[0].weight.fill_(0.001)
    assert_runs_like(fast, module, 1000 * x)
    engines[0].synchronize()


def test_every_engine_learns_of_a_write_to_memory_that_numpy_owns():
    module, values = network(), torch.randn(8, 3, 3, 3).numpy().copy()
    module[0].weight.data = torch.from_numpy(values)
    fast = compiled(module, dynamic=False)
    for _ in range(2):
        for size in (12, 14):
            assert_runs_like(fast, module, torch.randn(2, 3, size, size))
        values *= -2
        module[3].bias.data += 1


def test_two_modules_of_one_class_keep_their_own_weights(device):
    modules, x = [network().to(device) for _ in range(2)], torch.randn(2, 3, 12, 12, device=device)
    for module in modules * 2:
        assert_runs_like(compiled(module), module, x)


def test_two_modules_that_differ_only_in_the_middle_keep_their_engines(device, monkeypatch):
    first, last = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
    modules = [nn.Sequential(first, nn.Linear(4, 4), last).to(device) for _ in range(2)]
    x = torch.randn(2, 4, device=device)
    expected = [module(x) for module in modules]
    monkeypatch.setattr(qfuse.Engine, "refit", lambda *_: pytest.fail("refitted"))
    for turn in (0, 1, 0, 0, 1, 1):
        torch.testing.assert_close(compiled(modules[turn])(x), expected[turn], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("freezing", [False, True])
def test_what_qfuse_cannot_take_stays_in_pytorch_and_is_named(device, engines, caplog, freezing):
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.lgamma(x.abs() + 1)

    module = network(Spectrum()).to(device)
    with torch._inductor.config.patch(freezing=freezing):
        assert_runs_like(compiled(module), module, torch.randn(2, 3, 12, 12, device=device))
    assert len(engines) == 2
    assert "stay in PyTorch: lgamma" in caplog.text


def test_training_stays_in_pytorch(engines, caplog):
    module, x = network(), torch.randn(2, 3, 12, 12)
    with torch.enable_grad():
        compiled(module)(x).sum().backward()
    assert module[0].weight.grad.abs().sum() > 0 and "torch.no_grad()" in caplog.text

    before = module[1].running_mean.clone()
    compiled(module.train())(x)
    assert module[1].num_batches_tracked == 1 and not torch.equal(module[1].running_mean, before)


@torch._inductor.config.patch(freezing=True)
def test_freezing_leaves_the_updates_of_buffers_to_pytorch():
    module = network().train()
    fast = compiled(module)
    for calls in (1, 2):
        fast(torch.randn(2, 3, 12, 12))
        assert module[1].num_batches_tracked == calls


def test_a_changed_argument_is_changed_once():
    def doubling(x):
        return x.mul_(2).cos()

    x = torch.ones(4)
    torch.testing.assert_close(compiled(doubling)(x), torch.full((4,), 2.0).cos())
    assert x.tolist() == [2] * 4


def test_dropout_stays_random():
    fast = compiled(nn.Sequential(nn.Linear(4, 64), nn.Dropout()).train())
    assert not torch.equal(fast(torch.ones(1, 4)), fast(torch.ones(1, 4)))


def test_inference_mode_and_options(device, engines):
    module = network().to(device)
    with torch.inference_mode():
        x = torch.randn(2, 3, 12, 12, device=device)
        assert_runs_like(compiled(module, fp16=True), module, x)
    assert "fp16" in engines[0].explain()
    with pytest.raises(Exception, match="there is no option 'half'"):
        compiled(module, half=True)(x)


def test_an_engine_stands_in_for_a_module(device):
    module, x = network().to(device), torch.randn(2, 3, 12, 12, device=device)
    stand_in = qfuse.torch.Module(qfuse.from_torch(module, x, tf32=False, tune=False))
    whole = nn.Sequential(stand_in, nn.Softmax(1)).to(device).eval()
    assert_runs_like(whole, nn.Sequential(module, nn.Softmax(1)), x)
    assert "qfuse.Engine" in repr(whole) and not whole.state_dict()
