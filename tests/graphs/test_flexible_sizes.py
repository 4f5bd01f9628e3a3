"""New input sizes on flexible kernels."""

import numpy as np
import onnx
import pytest

import qfuse
from tests.dialects.judge import literal_session
from tests.graphs import any_size
from tests.graphs.judge import assert_same, engine_of, floats

BUILT = (2, 3, 32, 48)
# Odd and even at each level, smaller and larger, and at other batch sizes.
SIZES = [(1, 3, 33, 49), (3, 3, 21, 34), (2, 3, 64, 32), (1, 3, 46, 71), (1, 3, 18, 20)]
VOLUMES = [(1, 2, 16, 16, 20), (2, 2, 17, 15, 19), (1, 2, 9, 30, 22)]
# With the families that each is there for.
OPERATORS = {
    any_size.best_anchors: {"gather", "pooling", "ranking", "reduction"},
    any_size.samples: {"grid_sample", "pool_regions", "weighted_samples"},
    any_size.products: {"linear_attention", "matrix_product", "mma_product"},
    any_size.lines: {"cumsum", "integer_rows", "integers", "overwrite", "scatter", "scatter_rows"},
    any_size.found_boxes: {"positions", "suppress"},
}


def kernels_of(engine: qfuse.Engine) -> list[str]:
    return [layer["kernel"] for layer in engine.explain_json()["layers"]]


def fixed_kernels(engine: qfuse.Engine) -> list[str]:
    return [kernel for kernel in kernels_of(engine) if not kernel.endswith(" flexible")]


def families_of(kernels: list[str]) -> set[str]:
    return {kernel.split()[0] for kernel in kernels}


def channels_of(model: onnx.ModelProto) -> int:
    return int(model.graph.input[0].type.tensor_type.shape.dim[1].dim_value)


def assert_right(model, engine, shapes, bound):
    session = literal_session(model.SerializeToString())
    for shape in shapes:
        feeds = {"x0": floats(*shape)}
        assert_same(engine.run(feeds), session.run(None, feeds), bound)


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
@pytest.mark.parametrize("make", [any_size.detector, any_size.transformer, any_size.classifier])
def test_every_layer_of_a_new_size_has_a_flexible_kernel(make: any_size.Maker, target):
    engine = engine_of(make(), None, target=target, shapes=(2, 3, 64, 96), fp16=True)
    assert not engine.is_flexible
    sides = np.random.default_rng(0).integers(24, 300, (40, 2)).tolist()
    for height, width in sides:
        assert fixed_kernels(engine.resized((2, 3, height, width))) == [], (height, width)


@pytest.mark.parametrize("make", OPERATORS)
def test_operators_besides_convolutions_have_flexible_kernels(make: any_size.Maker):
    model = make()
    channels = channels_of(model)
    engine = engine_of(model, None, target="sm_90", shapes=(2, channels, 12, 16), fp16=True)
    kernels = []
    for height, width in np.random.default_rng(0).integers(4, 60, (20, 2)).tolist():
        resized = engine.resized((2, channels, height, width))
        assert fixed_kernels(resized) == [], (height, width)
        kernels += kernels_of(resized)
    assert families_of(kernels) >= OPERATORS[make]


def test_a_size_that_suits_the_model_by_chance_does_not_end_the_search_for_samples():
    """Of the sizes around 320 in steps of 14, only 350 does."""
    engine = engine_of(any_size.pyramid(), None, target="sm_90", shapes=(1, 8, 320, 320))
    assert fixed_kernels(engine.resized((1, 8, 352, 416))) == []


def test_the_cpu_and_an_engine_without_flexible_kernels_build_each_size():
    for options in ({"device": "cpu"}, {"device": None, "target": "sm_90", "flexible": False}):
        resized = engine_of(any_size.detector(), shapes=BUILT, **options).resized(SIZES[0])
        assert not resized.is_flexible
        assert resized.inputs[0].shape[2:] == SIZES[0][2:]


def test_the_largest_shape_gets_kernels_for_layers_that_only_it_has():
    """The pyramid of max-pools keeps a plane in shared memory, which this one exceeds."""
    huge, options = (2, 3, 1024, 1024), {"target": "sm_90", "shapes": (2, 3, 64, 96)}
    unprepared = engine_of(any_size.detector(), None, **options)
    assert families_of(fixed_kernels(unprepared.resized(huge))) == {"pooling"}
    prepared = engine_of(any_size.detector(), None, max_shapes=huge, **options)
    loaded = engine_of(prepared.to_bytes(), None, target="sm_90")
    assert fixed_kernels(loaded.resized((2, 3, 900, 1000))) == []


def test_a_range_must_suit_the_model():
    with pytest.raises(qfuse.Error, match="has shape 1x4x8x8, but the model expects"):
        engine_of(any_size.detector(), shapes=BUILT, min_shapes=(1, 4, 8, 8))
    with pytest.raises(qfuse.Error, match="specialize_after is -1"):
        engine_of(any_size.detector(), shapes=BUILT, specialize_after=-1)


@pytest.mark.gpu
@pytest.mark.parametrize("tensor_cores", [True, False])
def test_int8_has_the_bits_of_the_cpu_at_every_size(tensor_cores):
    model = any_size.detector()
    engine = engine_of(model, "cuda", shapes=BUILT, tensor_cores=tensor_cores)
    on_cpu = engine_of(model, shapes=BUILT)
    for shape in SIZES:
        assert fixed_kernels(engine.resized(shape)) == []
        np.testing.assert_array_equal(engine(floats(*shape)), on_cpu(floats(*shape)), str(shape))


@pytest.mark.gpu
@pytest.mark.parametrize(("fp16", "bound"), [(False, 1e-4), (True, 1.5e-2)])
@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (any_size.transformer, [BUILT, *SIZES]),
        (any_size.classifier, [BUILT, *SIZES]),
        (any_size.volumes, VOLUMES),
        (any_size.weights_from_the_size, [(1, 16, 8, 8), (1, 16, 9, 9), (2, 16, 5, 12)]),
    ],
)
def test_floats_are_right_at_every_size(make: any_size.Maker, shapes, fp16, bound):
    model = make()
    engine = engine_of(model, "cuda", shapes=shapes[0], fp16=fp16)
    for shape in shapes[1:]:
        assert fixed_kernels(engine.resized(shape)) == []
    assert_right(model, engine, shapes, bound)
    check = engine.check(floats(*shapes[1]))
    assert check, str(check)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("make", "fp16"), [*((make, False) for make in OPERATORS), (any_size.products, True)]
)
def test_those_operators_are_right_and_keep_their_bits_when_specialised(make: any_size.Maker, fp16):
    model = make()
    channels = channels_of(model)
    engine = engine_of(model, "cuda", shapes=(2, channels, 12, 16), fp16=fp16, specialize_after=2)
    shapes = [(2, channels, 9, 13), (2, channels, 5, 40), (2, channels, 21, 7)]
    for shape in shapes:
        assert fixed_kernels(engine.resized(shape)) == []
    assert_right(model, engine, shapes, 1.5e-2 if fp16 else 1e-4)

    feeds = {"x0": floats(*shapes[0])}
    flexible = engine.run(feeds)
    engine.wait_for_specializations()
    assert not engine.resized(shapes[0]).is_flexible
    assert_same(engine.run(feeds), flexible.values(), bound=0)


@pytest.mark.gpu
def test_a_layer_without_a_flexible_kernel_is_compiled_alone(caplog):
    model = any_size.layer_norm_of_rows()
    with caplog.at_level("INFO", "qfuse"):
        engine = engine_of(model, "cuda", shapes=BUILT)
    assert "each new input size will compile 1 of the layers, such as 'LayerNorm" in caplog.text
    assert families_of(fixed_kernels(engine.resized(SIZES[0]))) == {"reduction"}
    assert_right(model, engine, SIZES[:2], 1e-4)


@pytest.mark.gpu
def test_an_engine_file_runs_new_sizes_without_compiling(tmp_path):
    model = any_size.detector()
    built = engine_of(model, "cuda", shapes=BUILT)
    built.specialized(SIZES[0])
    loaded = qfuse.load(built.to_bytes(), device="cuda", cache_dir=tmp_path)
    for shape in SIZES:
        assert loaded.resized(shape).is_flexible == (shape != SIZES[0])
        np.testing.assert_array_equal(loaded(floats(*shape)), built(floats(*shape)))
    assert list(tmp_path.glob("*.cubin")) == []


@pytest.mark.gpu
@pytest.mark.parametrize("make", [any_size.detector, any_size.transformer])
def test_a_size_that_keeps_coming_is_specialised(make: any_size.Maker):
    engine = engine_of(make(), "cuda", shapes=BUILT, fp16=True, specialize_after=3)
    frequent, rare = floats(2, 3, 33, 49), floats(*SIZES[1])
    first = engine(frequent)
    for images in (rare, frequent, rare, frequent):
        engine(images)
    engine.wait_for_specializations()
    assert engine.resized(rare.shape).is_flexible
    specialised = engine.resized(frequent.shape)
    assert not specialised.is_flexible
    assert len(fixed_kernels(specialised)) == len(specialised.explain_json()["layers"])
    # So near the built size it keeps its tactics, and with them the order of its sums.
    np.testing.assert_array_equal(engine(frequent), first)


@pytest.mark.gpu
def test_specialising_can_be_turned_off():
    engine = engine_of(any_size.detector(), "cuda", shapes=BUILT, specialize_after=0)
    for _ in range(20):
        engine(floats(*SIZES[-1]))
    engine.wait_for_specializations()
    assert engine.resized(SIZES[-1]).is_flexible
