"""Steps of several operators, which chance alone would seldom put together as a fusion needs."""

import numpy as np

from tests.differential import steps
from tests.differential.steps import activation, any_channels, any_window, convolve


def epilogue(s, x):
    """What usually follows a convolution, less its Q."""
    for step, odds in [(steps.batch_norm, 2), (steps.with_constant, 8), (activation, 2)]:
        if s.one_in(odds):
            x = step(s, x)
    return x


def curve_of_codes(s, x):
    """With a Q before the activation, as ONNX Runtime's quantizer writes it."""
    x = s.quantized(x)
    if s.one_in(2):
        return s.node("Mul", x, s.maybe_quantized(s.node("Sigmoid", x)))
    return s.node(s.pick("Tanh", "Mish", "Softplus"), x)


def same_size(s, x):
    sides = [s.pick(1, 3)] * len(s.shape(x)[2:])
    return {"kernel_shape": sides, "pads": [side // 2 for side in sides] * 2}


def residual(s, x):
    x = s.quantized(x)
    branch = epilogue(s, convolve(s, x, s.shape(x)[1], same_size(s, x)))
    return activation(s, s.node("Add", s.quantized(branch) if s.one_in(4) else branch, x))


def projected_residual(s, x):
    filters, window = s.pick(any_channels(s), s.between(41, 300)), any_window(s, x)
    shortcut = s.maybe_quantized(convolve(s, x, filters, window))
    branch = activation(s, convolve(s, x, s.pick(any_channels(s), s.between(41, 200)), window))
    branch = convolve(s, branch, filters, same_size(s, branch))
    return activation(s, s.node("Add", s.quantized(branch) if s.one_in(4) else branch, shortcut))


def pooled_convolution(s, x):
    x = epilogue(s, convolve(s, x, any_channels(s), any_window(s, x)))
    attributes = steps.window(s, x, (2, 3))
    if not s.one_in(4):
        del attributes["dilations"]
    if len(s.shape(x)) == 5:
        attributes = {"kernel_shape": [1, 3, 3], "strides": [1, 2, 2], "pads": [0, 1, 1] * 2}
    return s.node("MaxPool", s.maybe_quantized(x), **attributes)


def padded_convolution(s, x):
    return steps.convolution(s, steps.pad(s, s.maybe_quantized(x)))


def upsampled_convolution(s, x):
    x = epilogue(s, convolve(s, x, s.between(1, 16)))
    scales = [1.0, 1.0] + [s.pick(1.0, 2.0, 2.0) for _ in s.shape(x)[2:]]
    x = s.node("Resize", s.maybe_quantized(x), np.zeros(0), scales)
    return convolve(s, x, s.between(1, 16))


def separable(s, x):
    return convolve(s, epilogue(s, steps.depthwise(s, x)), any_channels(s))


def excitation(s, x, multiplies_codes=True):
    codes = s.quantized(x)
    hidden = activation(s, convolve(s, s.node("GlobalAveragePool", codes), s.between(4, 24)))
    gate = s.node(s.pick("Sigmoid", "HardSigmoid"), convolve(s, hidden, s.shape(x)[1]))
    return s.node("Mul", codes if multiplies_codes else x, s.maybe_quantized(gate))


def inverted_residual(s, x):
    """Perhaps with an excitation, or without its last convolution."""
    channels = s.shape(x)[1]
    wide = s.pick(channels + s.between(1, 70), 16 * (channels // 16 + s.between(1, 6)))
    y = epilogue(s, convolve(s, x, wide))
    window = steps.window(s, y, (2, 3, 3, 3, 5, 5, 7)) | {"dilations": [1, 1]}
    window["strides"] = [min(stride, 2) for stride in window["strides"]]
    if s.one_in(6):  # Some windows then lie wholly in the padding.
        window["pads"][s.between(0, 3)] += s.between(1, 7)
    y = epilogue(s, convolve(s, y, wide, window, wide))
    if s.one_in(4):
        y = excitation(s, y, multiplies_codes=s.one_in(2))
    if s.one_in(4):
        return y
    y = epilogue(s, convolve(s, y, s.pick(channels, any_channels(s))))
    return s.node("Add", y, x) if s.shape(y) == s.shape(x) else y


def pyramid(s, x):
    encoding = s.encoding()
    levels = [s.pair(x, *encoding) if s.codes else x]
    for _ in range(s.between(2, 3)):
        sides = [1, s.pick(3, 5), s.pick(3, 5)][5 - len(s.shape(x)) :]
        pads = [side // 2 for side in sides] * 2
        levels.append(s.node("MaxPool", levels[-1], kernel_shape=sides, pads=pads))
    x = s.node("Concat", *levels, axis=1)
    return convolve(s, s.pair(x, *encoding) if s.codes else x, s.between(1, 16))


def siblings(s, x):
    x, attributes = s.quantized(x), any_window(s, x)
    branches = [
        s.maybe_quantized(epilogue(s, convolve(s, x, any_channels(s), attributes)))
        for _ in range(s.between(2, 4))
    ]
    s.values += branches
    return s.node("Concat", *branches, axis=1)


def sliced_convolution(s, x):
    x = s.quantized(convolve(s, x, s.between(17, 64)))
    start = s.pick(0, 16, s.between(0, 16))
    end = s.between(start + 1, s.shape(x)[1])
    return steps.convolution(s, s.node("Slice", x, [start], [end], [1]))


def chain(s, x):
    return activation(s, s.maybe_quantized(steps.with_constant(s, activation(s, x))))


def decode(s, x):
    x = s.node("Sigmoid", convolve(s, x, s.between(6, 20)))
    ends = [0, s.between(1, 2), s.between(3, 5), s.shape(x)[1]]
    first, second, rest = (s.node("Slice", x, [ends[i]], [ends[i + 1]], [1]) for i in range(3))
    first = s.node("Sub", s.node("Mul", first, 2.0), 0.5)
    return s.node("Concat", first, s.node("Pow", s.maybe_quantized(second), 2.0), rest, axis=1)


def normalized_convolution(s, x):
    x = convolve(s, x, s.between(1, 24), same_size(s, x))
    gamma, beta = s.random.uniform(0.5, 1.5, (2, s.shape(x)[1]))
    return s.node("InstanceNormalization", x, gamma, beta)


def group_normalized_convolution(s, x):
    """As PyTorch exports it, perhaps with a residual."""
    groups, members = s.pick(1, 2, 3, 8, 33), s.pick(1, 2, 4, 5)
    x = convolve(s, x, groups * members, same_size(s, x))
    shape = s.shape(x)
    rows = s.node("Reshape", x, [0, groups, int(np.prod(shape[1:])) // groups])
    rows = s.node("InstanceNormalization", rows, *s.random.uniform(0.5, 1.5, (2, groups)))
    normal = s.node("Reshape", rows, [0, *shape[1:]])
    normal = s.node("Mul", normal, s.random.uniform(0.5, 1.5, (shape[1], 1, 1)))
    return s.node("Add", normal, x) if s.one_in(3) else normal


def convolution_between_norms(s, x):
    """As in U-Nets. The second norm may be missing."""
    axes = len(s.shape(x)[2:])
    x = convolve(s, x, s.pick(8, 16, 16, 24, 32, 48, 80), same_size(s, x))
    x = s.node("InstanceNormalization", x, *s.random.uniform(0.5, 1.5, (2, s.shape(x)[1])))
    window = {
        "kernel_shape": [s.pick(2, 3, 3) for _ in range(axes)],
        "pads": [s.pick(0, 1, 1, 2) for _ in range(2 * axes)],
        "dilations": [s.pick(1, 1, 2) for _ in range(axes)],
    }
    x = convolve(s, activation(s, x), s.pick(16, 32, s.between(1, 70)), window)
    if s.one_in(3):
        return epilogue(s, x)
    return s.node("InstanceNormalization", x, *s.random.uniform(0.5, 1.5, (2, s.shape(x)[1])))


def box_decode(s, x):
    """As in YOLOv8, or without its bins."""
    bins, places = s.pick(1, 16, 16, s.between(2, 20)), int(np.prod(s.shape(x)[2:]))
    x = s.node("Reshape", s.maybe_quantized(convolve(s, x, 4 * bins)), [0, 4, bins, places])
    if bins > 1:
        shares = s.node("Softmax", s.node("Transpose", x, perm=[0, 2, 1, 3]), axis=1)
        x = s.node("Conv", shares, np.arange(bins, dtype=float).reshape(1, bins, 1, 1))
    x, grid = s.node("Reshape", x, [0, 4, places]), s.random.uniform(0, 80, (1, 2, places))
    low = s.node("Sub", grid, s.node("Slice", x, [0], [2], [1]))
    high = s.node("Add", grid, s.node("Slice", x, [2], [4], [1]))
    centred = [s.node("Div", s.node("Add", low, high), 2.0), s.node("Sub", high, low)]
    box = s.node("Concat", *s.pick(centred, [low, high]), axis=1)
    return s.node("Mul", box, s.random.uniform(8, 32, (1, places)))


def anchor_rows(s, x):
    """As in YOLOv5, with or without its decoding."""
    anchors, fields = s.between(2, 5), s.pick(85, s.between(5, 40))
    x = convolve(s, x, anchors * fields)
    sides = s.shape(x)[2:]
    rows = s.node(
        "Transpose", s.node("Reshape", x, [0, anchors, fields, *sides]), perm=[0, 1, 3, 4, 2]
    )
    if s.one_in(4):
        return rows
    rows = s.node(
        "Mul", s.node("Sigmoid", rows), s.random.uniform(8, 99, (anchors, 1, 1, s.pick(1, fields)))
    )
    return s.node("Add", rows, s.random.uniform(0, 80, (s.pick(1, sides[0]), sides[1], fields)))


# Each needs a spatial axis.
BLOCKS = [
    residual,
    pooled_convolution,
    padded_convolution,
    upsampled_convolution,
    separable,
    excitation,
    pyramid,
    siblings,
    sliced_convolution,
    decode,
    chain,
]
