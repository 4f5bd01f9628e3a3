"""explain --svg."""

import itertools
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

SVG = "{http://www.w3.org/2000/svg}"
FLAGS = ["--target", "sm_90"]


def groups(picture, kind):
    return picture.findall(f"{SVG}g[@class='{kind}']")


def words(element):
    return " ".join(text.text for text in element.iter(f"{SVG}text"))


def box(group):
    frame = group.find(f"{SVG}rect")
    x, y, width, height = (int(frame.get(key)) for key in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def draw(qfuse, model, *flags):
    qfuse("explain", model, "--svg", "plan.svg", "--json", "plan.json", *flags)
    return ElementTree.parse("plan.svg").getroot(), json.loads(Path("plan.json").read_bytes())


def test_each_layer_shows_its_precision_shapes_nodes_and_time(qfuse):
    picture, plan = draw(qfuse, "model.onnx", *FLAGS)
    operator_of = {node.name: node.op_type for node in onnx.load("model.onnx").graph.node}
    for card, layer in zip(groups(picture, "layer"), plan["layers"], strict=True):
        assert card.find(f"{SVG}title").text.splitlines() == layer["nodes"]
        shown = words(card)
        assert f"{layer['precision']} {layer['kind']}" in shown
        assert f"≈{layer['estimated_us']:.1f} µs" in shown
        assert "x".join(map(str, layer["outputs"][0]["shape"])) in shown
        for node in layer["nodes"]:
            assert "Linear" in operator_of[node] or node.rpartition("/")[2] in shown
    assert "µs" not in words(draw(qfuse, "model.onnx", "--device", "cpu")[0])


def test_precisions_differ_in_colour(qfuse, any_size):
    shape = ["--shape", "1x3x8x8"]
    runs = [["model.onnx"], [any_size, *shape], [any_size, *shape, "--fp16"]]
    cards = [groups(draw(qfuse, *run, *FLAGS)[0], "layer")[0] for run in runs]
    assert [words(card).split()[1] for card in cards] == ["int8", "fp32", "fp16"]
    assert len({card.find(f"{SVG}rect").get("fill") for card in cards}) == 3


def test_arrows_and_wires_join_each_layer_to_those_that_it_reads(qfuse):
    picture, plan = draw(qfuse, "model.onnx", *FLAGS)
    cards = [box(card) for card in groups(picture, "layer")]

    def cards_at(heights):
        return [i for y in heights for i, c in enumerate(cards) if c[1] - 6 <= int(y) <= c[3]]

    drawn = set()
    for arrow in picture.findall(f"{SVG}path"):
        drawn.add(tuple(cards_at(re.match(r"M\d+ (\d+)V(\d+)", arrow.get("d")).groups())))
    for wire in groups(picture, "wire"):
        writer, *readers = cards_at(re.findall(r" (\d+)H", wire.find(f"{SVG}path").get("d")))
        drawn |= {(writer, reader) for reader in readers}

    layers = list(enumerate(plan["layers"]))
    writer_of = {output["name"]: i for i, layer in layers for output in layer["outputs"]}
    reads = [(read["name"], i) for i, layer in layers for read in layer["inputs"]]
    expected = {(writer_of[name], i) for name, i in reads if name in writer_of}
    assert any(reader > writer + 1 for writer, reader in expected)
    # The classifier reads the pool's result under the name that Flatten gives it.
    last = len(cards) - 1
    from_input, to_output = (0,), (last,)
    assert drawn == expected | {(last - 1, last), from_input, to_output}


def test_each_remark_stands_beside_a_layer_and_nothing_overlaps(qfuse):
    picture, plan = draw(qfuse, "model.onnx", "--target", "sm_80", "--disable-pass", "fuse_add")
    notes, cards = groups(picture, "remark"), groups(picture, "layer")
    remedies = [each["remedy"] for each in plan["missed"] + plan["layers"] if each["remedy"]]
    assert sorted(words(note).partition("remedy: ")[2] for note in notes) == sorted(remedies)

    note = next(note for note in notes if "fuse_add is disabled" in words(note))
    (card,) = (card for card in cards if box(card)[1] == box(note)[1])
    assert "block1/add" in words(card)
    assert re.search(r"Add in layer \d+ is not fused into layer \d+:", words(note))

    for column in notes, cards:
        boxes = [box(group) for group in column]
        assert all(upper[3] <= lower[1] for upper, lower in itertools.pairwise(boxes))
        assert boxes[-1][2] <= int(picture.get("width"))
        assert boxes[-1][3] <= int(picture.get("height"))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (b"</text><script>a&b</script>]]>\"'{}", "</text><script>a&b</script>]]>\"'{}"),
        (b"a\0b\n\x1b[2J\x7f", r"a\x00b\x0a\x1b[2J\x7f"),
        ("\x9b\u202e\uffff".encode(), r"\xc2\x9b\xe2\x80\xae\xef\xbf\xbf"),
        (
            b"\xff\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82",
            r"\xff\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82",
        ),
        (("é畳み込み🙂" * 40).encode(), "é畳み込み🙂" * 40),
    ],
    ids=["markup", "controls", "invisible", "not_utf8", "long"],
)
def test_names_stay_text(qfuse, save_model, name, shown):
    # Protobuf's Python side takes only UTF-8, so the name goes into the finished file.
    stand_in = "#" * len(name)
    nodes = [("Conv", ["x" + stand_in, "w"], "conv"), ("Relu", ["conv"], stand_in)]
    model = Path(save_model("odd.onnx", nodes, {"x" + stand_in: [1, 3, 8, 8]}, [stand_in]))
    model.write_bytes(model.read_bytes().replace(stand_in.encode(), name))

    picture, plan = draw(qfuse, model, *FLAGS, "--disable-pass", "fuse_activation")
    assert {e.tag.removeprefix(SVG) for e in picture.iter()} <= {
        "svg",
        "style",
        "g",
        "title",
        "rect",
        "path",
        "text",
    }
    card = groups(picture, "layer")[-1]
    assert card.find(f"{SVG}title").text == shown + "\n"
    assert shown in words(card).replace(" ", "")
    assert max(len(text.text) for text in picture.iter(f"{SVG}text")) <= 84
    (node,) = plan["layers"][-1]["nodes"]
    assert node.replace("\ufffd", "") == name.decode(errors="ignore")


def test_the_picture_can_take_the_place_of_the_text(qfuse):
    printed = qfuse("explain", "model.onnx", "--svg", "-", "--json", "plan.json").stdout
    layers = json.loads(Path("plan.json").read_bytes())["layers"]
    assert len(groups(ElementTree.fromstring(printed), "layer")) == len(layers)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--svg - --json -", 2, "both --json and --svg"),
        ("--svg plan --json ./plan", 2, "both --json and --svg"),
        ("--svg model.onnx", 1, "it is the input"),
        ("--svg missing/plan.svg", 1, "there is no folder 'missing'"),
        ("--svg /dev/full", 1, "No space left"),
    ],
)
def test_a_bad_destination_is_named(qfuse, flags, status, message):
    assert message in qfuse("explain", "model.onnx", *flags.split(), status=status).stderr
