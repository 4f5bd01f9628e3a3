"""An engine in place of a network in MONAI and Ultralytics. qfuse depends on neither, so each test
is skipped without its package."""

import numpy as np
import pytest
import torch
from PIL import Image

import qfuse
import qfuse.torch
from bench.workloads import makers

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")]


def test_monai_slides_a_window_over_a_volume(monkeypatch):
    # MONAI still uses this decorator, which newer versions of PyTorch have dropped.
    monkeypatch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)
    monai = pytest.importorskip("monai")
    torch.manual_seed(0)
    network = monai.networks.nets.UNet(3, 1, 2, channels=(4, 8), strides=(2,)).eval()
    engine = qfuse.from_torch(network, torch.randn(4, 1, 16, 16, 16), device="cpu")
    inferer = monai.inferers.SlidingWindowInferer((16, 16, 16), sw_batch_size=4)
    volume = monai.data.MetaTensor(torch.randn(1, 1, 20, 30, 35))
    with torch.no_grad():
        found, expected = (inferer(volume, one) for one in (qfuse.torch.Module(engine), network))
    torch.testing.assert_close(found.as_tensor(), expected.as_tensor(), atol=1e-4, rtol=1e-4)


def test_ultralytics_predicts_and_validates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"OFFLINE": "True", "AUTOINSTALL": "false", "CONFIG_DIR": str(tmp_path)}
    for name, value in settings.items():
        monkeypatch.setenv(f"YOLO_{name}", value)
    ultralytics = pytest.importorskip("ultralytics")
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda *_: None)  # It downloads.
    network = makers.create("yolo11n")
    engine = qfuse.from_torch(network, torch.zeros(1, 3, 320, 320), device="cpu")
    network.model[-1].export = False
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    Image.fromarray(noise).resize((320, 240)).save("images/0.png")
    (tmp_path / "data.yaml").write_text(f"path: {tmp_path}\ntrain: images\nval: images\nnc: 80")

    yolo = ultralytics.YOLO("yolo11n.yaml")
    yolo.model = network
    options = {"imgsz": 320, "rect": False, "device": "cpu", "conf": 0.01}
    [expected] = yolo.predict("images/0.png", max_det=5, **options)
    rows = zip(expected.boxes.cls.tolist(), expected.boxes.xywhn.tolist(), strict=True)
    labels = [" ".join(map(str, [int(kind), *box])) for kind, box in rows]
    (tmp_path / "labels/0.txt").write_text("\n".join(labels))
    score = yolo.val(data="data.yaml", plots=False, **options).box.map50
    assert len(labels) == 5 and score > 0

    calls = []

    def forward(images, *_, **__):
        calls.append(images.shape)
        return engine(images.float())

    yolo = ultralytics.YOLO("yolo11n.yaml")
    yolo.model.forward = forward
    [found] = yolo.predict("images/0.png", max_det=5, **options)
    assert calls
    torch.testing.assert_close(found.boxes.data, expected.boxes.data, atol=1e-2, rtol=0)
    calls.clear()
    assert yolo.val(data="data.yaml", plots=False, **options).box.map50 == pytest.approx(score)
    assert calls
