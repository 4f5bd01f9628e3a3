"""The model and the settings that a seed stands for."""

from dataclasses import dataclass

import numpy as np
import onnx

from tests.differential import attention, blocks, frames, indexed, steps
from tests.differential.dice import RandomSketch

OLDER_GPUS = [
    *({"restrict_to": sm} for sm in (61, 75, 80, 86, 89)),
    {"tensor_cores": False},
]
LONGEST_SIDE = {1: 150, 2: 20, 3: 7}
MOST_ELEMENTS = 30000


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    settings: dict


def finish(s, outputs, needs_hopper=False, **settings):
    batch = len(next(iter(s.feeds.values())))
    drawn = {
        "precision": s.pick(*["fp32"] * (8 if s.codes else 2), "tf32", "fp16", "fp16", "bf16"),
        # Tactics are made for one batch size, and must serve all.
        "planned_batch": s.pick(batch, 1, 8, 64) if s.dynamic_batch else batch,
        "disabled": [],
        **(s.pick(*OLDER_GPUS) if s.one_in(4) and not needs_hopper else {}),
    }
    return Case(s.model(outputs), s.feeds, drawn | settings)


def any_shape(s, channels):
    rank = s.pick(1, 2, 2, 2, 3)
    return [s.between(1, 3), channels, *(s.between(1, LONGEST_SIDE[rank]) for _ in range(rank))]


def entrance(s, shape):
    """A model input as floats or codes. Channels last, a layer may read it in place."""
    is_last = s.one_in(2)
    stored = [shape[0], *shape[2:], shape[1]] if is_last else shape
    if s.codes == "int8" and s.one_in(2):
        scale, zero = s.encoding()
        limits = np.iinfo(zero.dtype)
        codes = s.random.integers(limits.min, limits.max + 1, stored, zero.dtype)
        x = s.node("DequantizeLinear", s.feed(codes), scale / 2, zero)
    else:
        x = s.quantized(s.floats(stored))
    return steps.to_channels_first(s, x) if is_last else x


def way_out(s, x):
    """A model output as floats or codes. Channels last, a layer stores as it would in a network."""
    if s.codes == "int8" and not s.one_in(4):
        x = s.node("QuantizeLinear", x, *s.encoding())
    else:
        x = s.maybe_quantized(x)
    return x if s.one_in(3) else steps.to_channels_last(s, x)


def ordinary_layer(s, step):
    x = blocks.epilogue(s, step(s, entrance(s, any_shape(s, steps.any_channels(s)))))
    if s.one_in(5) and s.shape(x)[0] == len(s.feeds["input0"]):
        x = steps.activation(s, s.node("Add", x, entrance(s, s.shape(x))))
    return finish(s, [way_out(s, x) for _ in range(s.pick(1, 1, 1, 2))])


def wide_layer(s):
    """Enough channels for several tiles, stages and splits of the sum."""
    x = entrance(s, [s.between(1, 2), s.between(65, 330), s.between(1, 7), s.between(1, 7)])
    x = steps.convolve(s, x, s.between(33, 280), steps.window(s, x, (1, 1, 2)))
    return finish(s, [way_out(s, blocks.epilogue(s, x))])


def gemm_layer(s):
    x = steps.gemm(s, entrance(s, [s.between(1, 70), s.between(1, 300)]))
    return finish(s, [way_out(s, blocks.epilogue(s, x))])


def planar_layer(s):
    x = steps.depthwise(s, s.floats(any_shape(s, s.between(2, 12))))
    return finish(s, [blocks.epilogue(s, x)])


def stem_layer(s):
    x = entrance(s, any_shape(s, s.between(1, 4)))
    x = blocks.pooled_convolution(s, x)
    return finish(s, [steps.convolve(s, x, s.between(1, 16))])


def pyramid_layer(s):
    x = blocks.pyramid(s, entrance(s, any_shape(s, 16 * s.between(1, 3))))
    return finish(s, [x])


def global_pool_layer(s):
    x = entrance(s, any_shape(s, s.pick(steps.any_channels(s), 16 * s.between(1, 9))))
    return finish(s, [way_out(s, blocks.epilogue(s, s.node("GlobalAveragePool", x)))])


def statistics_layer(s):
    s.codes = None
    # Most kernels need whole tiles in each sample.
    sides = s.pick([s.between(65, 70), s.between(64, 70)], [s.between(65, 70), 64], [72, 64])
    x = entrance(s, [s.between(1, 2), s.between(1, 9), *sides])
    x = steps.activation(s, blocks.normalized_convolution(s, x))
    return finish(s, [way_out(s, x)], precision=s.pick("fp16", "bf16"))


def integer_layer(s):
    shape, dtype = any_shape(s, s.between(1, 9)), s.pick(np.int32, np.int64)
    x = s.feed(s.random.integers(-40000, 40000, shape, dtype))
    if s.one_in(2):
        axes = sorted({s.any_axis(x), s.any_axis(x)})
        return finish(s, [s.node(s.pick("ReduceSum", "ReduceMax", "ReduceMin"), x, axes)])
    other = s.random.integers(1, 50000, [s.pick(1, extent) for extent in shape[1:]], dtype)
    return finish(s, [s.node(s.pick("Add", "Sub", "Mul", "Div", "Mod", "Max"), x, other)])


RARE_STEPS = [
    steps.resize,
    steps.gather,
    steps.reduction,
    steps.normalization,
    steps.top_k,
    steps.matrix_product,
]
STEPS_OF_LAYERS = [
    *[steps.convolution] * 9,
    *[steps.depthwise] * 3,
    *[steps.pool] * 3,
    *[steps.transposed_convolution] * 2,
    blocks.separable,
    blocks.padded_convolution,
    *blocks.BLOCKS,
    *RARE_STEPS,
]
OTHER_LAYERS = [
    *[stem_layer] * 3,
    *[wide_layer, pyramid_layer, statistics_layer] * 2,
    gemm_layer,
    global_pool_layer,
    planar_layer,
    integer_layer,
]


def layer(seed):
    """One layer or one fusion, and the conversions that it needs."""
    s = RandomSketch(f"layer {seed}")
    if s.one_in(3):
        return s.pick(*OTHER_LAYERS)(s)
    return ordinary_layer(s, s.pick(*STEPS_OF_LAYERS))


STEPS_OF_GRAPHS = [
    *[steps.convolution] * 6,
    *[steps.with_other] * 5,
    *[steps.activation] * 4,
    *[steps.pool, steps.concat, steps.part, steps.transpose, steps.reshape] * 2,
    *[steps.batch_norm, steps.with_constant] * 2,
    steps.depthwise,
    steps.transposed_convolution,
    steps.gemm,
    steps.per_channel_codes,
    steps.through_channels_last,
    steps.pad,
    *RARE_STEPS,
]


def graph(seed):
    """Branches, shared values, inner outputs, Q/DQ anywhere, and a few passes disabled."""
    s = RandomSketch(f"graph {seed}")
    sides = [s.between(2, 7) for _ in range(s.pick(1, 2, 2, 3))]
    shape = [s.between(1, 3), s.pick(s.between(1, 7), 16), *sides]
    s.values += [entrance(s, shape) for _ in range(s.pick(1, 1, 2))]
    for _ in range(s.between(2, 12)):
        x = s.pick(*s.values) if s.one_in(4) else s.values[-1]
        if s.size(x) > MOST_ELEMENTS:
            x = s.values[0]
        is_block = len(s.shape(x)) > 2 and s.one_in(6)
        result = s.pick(*(blocks.BLOCKS if is_block else STEPS_OF_GRAPHS))(s, x)
        s.values.append(s.maybe_quantized(result))

    computed = [x for x in s.values if x not in s.feeds] or [steps.activation(s, s.values[0])]
    outputs = [computed[-1], *s.dice.choices(computed, k=s.between(0, 2))]
    if s.one_in(3):
        outputs.append(way_out(s, s.pick(*computed)))
    return finish(s, outputs, disabled=[s.between(0, 999) for _ in range(s.pick(0, 0, 1, 4))])


def wide_chain(s):
    """Few pixels, and a link with more weights than one block holds."""
    x = entrance(s, [s.between(1, 2), steps.any_channels(s), s.between(1, 9), s.between(1, 9)])
    x = blocks.epilogue(s, steps.convolve(s, x, 4 * s.between(36, 64), blocks.same_size(s, x)))
    x = blocks.epilogue(s, steps.convolve(s, x, s.between(920, 1100)))
    if s.one_in(3):
        x = steps.activation(s, s.node("Add", x, entrance(s, s.shape(x))))
    precision = s.pick("fp32", "fp16") if s.codes else s.pick("fp16", "bf16")
    return finish(s, [way_out(s, x)], needs_hopper=True, precision=precision)


def chain_with_lookups(s):
    """Its activations are functions of one code. It may start with a stem."""
    s.codes = "int8"
    x = entrance(s, any_shape(s, s.pick(3, steps.any_channels(s))))
    window = steps.any_window(s, x) if s.one_in(2) else None
    x = blocks.curve_of_codes(s, steps.convolve(s, x, steps.any_channels(s), window))
    for _ in range(s.between(1, 2)):
        x = blocks.curve_of_codes(s, steps.convolve(s, x, steps.any_channels(s)))
    return finish(s, [way_out(s, x)], precision=s.pick("fp32", "fp16"))


def chain(seed):
    """A convolution and the 1x1 convolutions after it, with residuals and inner outputs. Now and
    then it is a LayerNormalization and linear layers, or a convolution and its shortcut."""
    s = RandomSketch(f"chain {seed}")
    if s.one_in(4):
        precision = s.pick("fp32", "fp16") if s.codes else s.pick("fp16", "fp16", "bf16")
        return finish(s, attention.normalized_layers(s), precision=precision)
    if s.one_in(3):
        return s.pick(wide_chain, chain_with_lookups)(s)
    x = entrance(s, any_shape(s, s.pick(steps.any_channels(s), 16 * s.between(1, 6))))
    if s.one_in(3):
        return finish(s, [way_out(s, blocks.projected_residual(s, x))], needs_hopper=True)
    values = [s.quantized(blocks.epilogue(s, steps.convolution(s, x)))]
    for _ in range(s.between(1, 3)):
        filters = s.pick(steps.any_channels(s), s.between(41, 300))
        x = blocks.epilogue(s, steps.convolve(s, s.pick(values[-1], *values), filters))
        if s.one_in(3):
            x = steps.activation(s, s.node("Add", x, entrance(s, s.shape(x))))
        values.append(s.quantized(x))
    outputs = [way_out(s, x) for x in values if x == values[-1] or s.one_in(3)]
    precision = s.pick("fp32", "fp16") if s.codes else s.pick("fp16", "fp16", "bf16")
    return finish(s, outputs, needs_hopper=True, precision=precision)


def gate(seed):
    """A depthwise convolution, an excitation or a pre-activation, and 1x1 convolutions."""
    s = RandomSketch(f"gate {seed}")
    sides = s.pick([150], [24, 24], [24, 24], [6, 9, 9])
    channels = s.pick(s.between(2, 40), 16 * s.between(1, 6))
    x = entrance(s, [s.between(1, 3), channels, *(s.between(side // 2, side) for side in sides)])
    window = steps.any_window(s, x) if s.one_in(3) else blocks.same_size(s, x)
    outputs = [steps.convolve(s, x, channels, window, channels)] if s.one_in(6) else []
    x = blocks.epilogue(s, steps.convolve(s, x, channels, window, channels))
    if s.one_in(4):
        x = s.node("Concat", x, entrance(s, s.shape(x)), axis=1)
        x = steps.activation(s, steps.batch_norm(s, x))
    else:
        x = blocks.excitation(s, x, multiplies_codes=s.one_in(2))
    outputs += [way_out(s, x)] if s.one_in(8) else []
    for _ in range(s.between(1, 2)):
        x = blocks.epilogue(s, steps.convolve(s, x, steps.any_channels(s)))
    precision = s.pick("fp32", "fp16") if s.codes else s.pick("fp16", "fp16", "bf16")
    return finish(s, [*outputs, way_out(s, x)], precision=precision)


def depthwise_block(seed):
    """An inverted residual, or now and then a depthwise convolution with a large window."""
    s = RandomSketch(f"block {seed}")
    sides = [s.pick(s.between(1, 16), s.between(7, 40)), s.pick(s.between(1, 16), s.between(7, 70))]
    if s.one_in(4):
        s.codes, channels = None, 8 * s.between(1, 6)
        x = steps.activation(s, entrance(s, [s.between(1, 5), channels, *sides]))
        window = steps.window(s, x, (4, 5, 7, 7, 9)) | {"strides": [1, 1]}
        x = blocks.epilogue(s, steps.convolve(s, x, channels, window, channels))
        return finish(s, [way_out(s, x)], precision=s.pick("fp16", "fp16", "bf16"))
    x = entrance(s, [s.between(1, 5), steps.any_channels(s), *sides])
    ends = [blocks.inverted_residual(s, x)]
    if s.one_in(2):  # The next block begins, and may need this one's result later.
        wide = blocks.epilogue(s, steps.convolve(s, ends[0], s.between(8, 200)))
        ends = s.pick([wide], [*ends, wide])
    precision = s.pick("fp32", "fp16") if s.codes else s.pick("fp16", "fp16", "bf16")
    return finish(s, [way_out(s, end) for end in ends], precision=precision)


def lookup(seed):
    """A gather, scatter or sampler between other layers, or a search."""
    s = RandomSketch(f"lookup {seed}")
    if s.one_in(12):
        image = s.floats([s.between(1, 3), s.pick(1, 3, 3), s.between(1, 30), s.between(1, 30)])
        x = steps.convolve(s, s.quantized(image), s.between(1, 20))
        return frames.take_frames(s, finish(s, [way_out(s, x)]))
    if s.one_in(4):
        s.dynamic_batch = False
        return finish(s, [s.pick(*indexed.SEARCHES)(s)], precision="fp32")
    x = entrance(s, [s.between(1, 3), steps.any_channels(s), s.between(2, 20), s.between(2, 20)])
    x = s.pick(*indexed.STEPS)(s, s.pick(steps.activation, steps.convolution)(s, x))
    return finish(s, [way_out(s, blocks.epilogue(s, x))])


def heads(seed):
    """Attention between its projections, or now and then a plain product of two activations or an
    embedding of patches."""
    s = RandomSketch(f"heads {seed}")
    if s.one_in(5):
        x = attention.product(s)
        x = way_out(s, x) if len(s.shape(x)) > 2 else x
        return finish(s, [x], precision=s.pick("fp32", "fp16", "fp16", "bf16"))
    if s.one_in(8):
        sides = [s.between(9, 16) for _ in range(s.between(1, 2))]
        image = [s.between(1, 2), 3, *(side * s.between(1, 4) + s.pick(0, 0, 3) for side in sides)]
        weights = s.filters((s.between(8, 70), 3, *sides), 3 * int(np.prod(sides)))
        x = s.node("Conv", entrance(s, image), weights, strides=sides)
        return finish(s, [way_out(s, blocks.epilogue(s, x))])
    s.codes = s.pick(None, None, s.codes)
    x = attention.attention(s)
    x = s.pick(attention.joined_heads, attention.joined_heads, steps.activation, way_out)(s, x)
    return finish(s, [x], precision=s.pick("fp32", "fp16", "fp16", "bf16"))


def token_layers(seed):
    """A product with the norm and the move of rows after it, a large normalization, an MLP,
    linear attention, or the decoding of boxes."""
    s = RandomSketch(f"tokens {seed}")
    precision = s.pick("fp32", "tf32", "fp16", "fp16", "fp16", "bf16")
    if s.one_in(6):
        x = entrance(s, [s.between(1, 3), s.pick(16, 48, 200), s.between(1, 30), s.between(1, 30)])
        x = s.maybe_quantized(blocks.anchor_rows(s, x))
        return finish(s, [x], needs_hopper=True, precision=precision)
    if s.one_in(5):
        sides = s.pick(
            [s.between(66, 99), s.between(66, 99)], [s.between(9, 14), 23, s.between(21, 30)]
        )
        x = blocks.convolution_between_norms(s, entrance(s, [s.between(1, 3), 8, *sides]))
        return finish(s, [way_out(s, x)], needs_hopper=True, precision=s.pick("fp16", "bf16"))
    if s.one_in(4):
        return finish(s, attention.narrow_mlp(s), needs_hopper=True, precision=precision)
    if s.one_in(2):
        return finish(s, attention.reordered_layers(s), needs_hopper=True, precision=precision)
    if s.one_in(3):
        x = attention.linear_attention(s)
        return finish(s, [s.pick(attention.joined_heads, way_out)(s, x)], precision=precision)
    if s.one_in(2):
        x = entrance(s, [s.between(1, 3), 16, s.between(1, 20), s.between(1, 20)])
        return finish(s, [blocks.box_decode(s, x)], precision=precision)
    x = entrance(s, [s.between(1, 3), s.between(1, 9), s.between(33, 72), s.pick(64, 50)])
    x = steps.activation(s, blocks.group_normalized_convolution(s, x))
    return finish(s, [way_out(s, x)], precision=precision)


KINDS = {
    "layers": layer,
    "graphs": graph,
    "chains": chain,
    "gates": gate,
    "blocks": depthwise_block,
    "lookups": lookup,
    "heads": heads,
    "tokens": token_layers,
}
