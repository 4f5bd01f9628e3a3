"""Building engines, and calling them."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from qfuse import _core
from qfuse._arrays import Array, on_host
from qfuse._errors import Error, InputError
from qfuse._models import ModelSource, read_model
from qfuse._options import BuildOptions, Shapes, named_shapes, native_options
from qfuse._results import Benchmark, Check, QuantizedModel, TensorInfo


class _Callable:
    """What an engine and its contexts have in common."""

    def __init__(self, native: _core.Engine, *, per_stream: bool) -> None:
        self._runner = _core.Runner(native, per_stream)
        self.inputs = tuple(TensorInfo(*port) for port in native.inputs())
        self.outputs = tuple(TensorInfo(*port) for port in native.outputs())

    def __call__(self, *inputs: Array, out: Array | Sequence[Array] | None = None) -> Any:
        """Runs on the arrays of the model's inputs, in order. Returns its output or, if it has
        several, a tuple: new arrays of the first input's library and device, or those of `out`.

        Arrays on the GPU are used where they are, on their library's current stream, and the call
        returns once the work is queued. With arrays on the host it returns once the work is done.

        An output whose shape depends on the data is a view of the start of its array, and the call
        waits for it.
        """
        if out is not None:
            out = tuple(out) if isinstance(out, (tuple, list)) else (out,)
        outputs = self._runner.call(inputs, out)
        return outputs[0] if len(outputs) == 1 else outputs

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        """The same, with inputs and outputs by name."""
        names = [port.name for port in self.inputs]
        if set(inputs) != set(names):
            raise InputError(f"the inputs are {list(inputs)}; expected {names}")
        outputs = self._runner.call(tuple(inputs[name] for name in names), None)
        return {port.name: array for port, array in zip(self.outputs, outputs, strict=True)}

    def synchronize(self) -> None:
        """Waits for the calls on arrays on the GPU, and raises Error if one of them overflowed
        FP16. Otherwise the next call on that stream raises it."""
        self._runner.synchronize()


class Context(_Callable):
    """Is called like its engine, but keeps one working memory whatever the stream. The caller sees
    to it that its runs do not overlap."""


class Engine(_Callable):
    """A model compiled for one device, made by `build`, `load` or `from_torch`. Any number of
    threads and streams may call it at once: each gets working memory, and all share the weights."""

    def __init__(self, native: _core.Engine, asked_device: str | None) -> None:
        super().__init__(native, per_stream=True)
        self._native = native
        self._asked_device = asked_device
        self.quantization: QuantizedModel | None = None
        """The quantizer's report, if it was built from that. Pickles and files do not keep it."""
        self._export_with: Callable[[Mapping[str, Any]], bytes] | None = None

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._native.device()

    @property
    def device_name(self) -> str:
        return self._native.device_name()

    @property
    def batch(self) -> int:
        """The batch size that it was tuned for."""
        return self._native.batch()

    @property
    def batch_is_dynamic(self) -> bool:
        """Whether it also runs every other batch size, without compiling."""
        return self._native.batch_is_dynamic()

    @property
    def is_flexible(self) -> bool:
        """Whether its own size runs on flexible kernels, as that of a `resized` engine may."""
        return self._native.is_flexible()

    def resized(self, shapes: Shapes) -> "Engine":
        """What a call with input arrays of these shapes would run now, to be explained or timed."""
        names = [port.name for port in self.inputs]
        return Engine(self._native.resized(named_shapes(shapes, names)), self._asked_device)

    def wait_for_specializations(self) -> None:
        """Returns once no input size is being specialised in the background."""
        self._native.wait_for_specializations()

    def specialized(self, shapes: Shapes) -> "Engine":
        """Compiles and tunes kernels for input arrays of these shapes, as a build does. This engine
        keeps the result, and also returns it, to be explained or timed."""
        names = [port.name for port in self.inputs]
        return Engine(self._native.specialized(named_shapes(shapes, names)), self._asked_device)

    def refit(self, weights: ModelSource | Mapping[str, Any]) -> None:
        """Takes the weights and scales of another export of the same network, and keeps its tuned
        kernels. A float engine that `from_torch` made also takes a state dict. Calls under way, and
        contexts made before, keep the earlier weights. So does the engine if this raises Error."""
        if isinstance(weights, Mapping):
            if self._export_with is None:
                raise Error(
                    "only a float engine that from_torch made knows where a state dict's tensors go"
                    "\n  help: give the result of export_torch, or of quantize if it is quantized"
                )
            weights = self._export_with(weights)
        native = self._native.refitted(read_model(weights))
        self.synchronize()
        super().__init__(native, per_stream=True)
        self._native = native
        self.quantization = weights if isinstance(weights, QuantizedModel) else None

    def create_context(self) -> Context:
        return Context(self._native, per_stream=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an engine file, but not over the ONNX model. On failure an earlier file at `path`
        stays as it was."""
        self._native.save(path)

    def to_bytes(self) -> bytes:
        """The content of that file, for `load`."""
        return self._native.to_bytes()

    def explain(self) -> str:
        """Which nodes became which kernel, and why some fusions did not happen."""
        return self._native.explain()

    def explain_json(self) -> dict[str, Any]:
        """The same, as `qfuse explain --json` has it."""
        return json.loads(self._native.explain_json())

    def explain_svg(self) -> str:
        """The same, as a picture."""
        return self._native.explain_svg()

    def check(self, *inputs: Array) -> Check:
        """Compares each layer with the graph as ONNX defines it, on `inputs` or generated ones."""
        return Check(*self._native.check(self._by_name(inputs)))

    def benchmark(
        self, *inputs: Array, warm_up: float = 0.2, duration: float = 1.0, profile: bool = False
    ) -> Benchmark:
        """Times it for about `duration` seconds, on `inputs` or generated ones. With `profile`,
        also each layer."""
        if not (warm_up >= 0 and duration >= 0):
            raise ValueError(f"warm_up and duration are {warm_up} and {duration}; expected seconds")
        reports = self._native.benchmark(self._by_name(inputs), warm_up, duration, profile)
        return Benchmark._parse(*reports)

    def _by_name(self, inputs: Sequence[Array]) -> dict[str, Any]:
        names = [port.name for port in self.inputs]
        if inputs and len(inputs) != len(names):
            raise InputError(f"the number of inputs is {len(inputs)}; expected {names}")
        return {name: on_host(array) for name, array in zip(names, inputs, strict=False)}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.to_bytes(), self._asked_device)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Engine":
        """It stays on its GPU, which a pickle does not."""
        return self.__copy__()

    def __copy__(self) -> "Engine":
        copy = Engine(self._native, self._asked_device)
        copy.quantization, copy._export_with = self.quantization, self._export_with
        return copy

    def __repr__(self) -> str:
        def describe(ports: Sequence[TensorInfo]) -> str:
            return ", ".join(f"{port.name}: {port.dtype}{list(port.shape)}" for port in ports)

        signature = f"({describe(self.inputs)}) -> ({describe(self.outputs)})"
        return f"<qfuse.Engine {signature} on {self.device}>"


# Stored pickles depend on its name and arguments.
def _unpickle(content: bytes, device: str | None) -> Engine:
    # The receiver numbers its GPUs in its own way.
    return build(content, device=device and device.partition(":")[0])


def build(model: ModelSource, **options: Unpack[BuildOptions]) -> Engine:
    """Fuses, compiles and tunes a model: the path or the bytes of an ONNX or engine file, an
    onnx.ModelProto, or the result of `quantize`. What is not given comes from the engine file, if
    the model is one.

    device: "cpu", "cuda", "cuda:N" or a torch.device. "cuda" is the current GPU, and the default.
        On a machine without a GPU that is the CPU, unless the model is an engine built for a GPU.
    shapes: the shapes to tune for, by input name, or the shape of the only input.
    min_shapes, max_shapes: the smallest and largest to expect, for the flexible kernels to cover.
    fp16, bf16: let float32 layers run in that type.
    tf32, tensor_cores: False forbids them.
    tune: False lets the cost model pick the kernels, which builds faster and runs slower. True
        also times those that it picked for an engine file.
    effort: how many kernels are timed for each layer: "none", "quick", "normal" or "exhaustive".
    formats: the types and layouts of inputs and outputs by name, such as "uint8:hwc". With
        "rgb", "bgr" or "nv12", an input takes uint8 frames of any size.
    images: how those are fitted to the model: size, fit, white, mean, std and bgr, as in `Images`.
    layer_precisions: "fp32", "fp16" or "bf16" by node name, in which * stands for any text.
    target: a GPU such as "sm_90", to build for without having it.
    restrict_to: an older GPU, to whose kernels and instructions this one is limited.
    disabled_passes: some of `pass_names()`.
    flexible: False leaves out the kernels that run any input size, so that each new one is tuned.
    specialize_after: calls after which a size gets its own kernels in the background; 0 is never.
    cached_sizes: how many other input sizes it keeps ready.
    max_dynamic_size: the most that a size which depends on the data may be, as after a NonZero.
    max_iterations: the most iterations of a loop that the data ends.
    cache_dir: where kernels and timings are kept; "" for nowhere.
    timing_cache: a file of kernels and timings, which is read if it exists, and added to.
    on_progress: called with (stage, done, total), from any thread. By default a terminal shows it.
    """
    source = read_model(model)
    native = _core.Engine.build(source, native_options(options, source.input_names()))
    device = options.get("device")
    engine = Engine(native, None if device is None else str(device))
    if isinstance(model, QuantizedModel):
        engine.quantization = model
    return engine


def load(file: str | os.PathLike[str] | bytes, **options: Unpack[BuildOptions]) -> Engine:
    """Opens an engine file, by its path or content. On the kind of GPU that it was tuned on,
    nothing is compiled. The options are those of `build`."""
    return build(file, **options)
