"""examples/detect.py, whose trained detector comes from Hugging Face."""

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow


def test_it_finds_what_pytorch_finds():
    import skimage.data
    import torch

    from examples import detect

    detector = detect.Detector()
    engine = detect.build(detector)
    for pixels, subject in [(skimage.data.chelsea(), "cat"), (skimage.data.coffee(), "cup")]:
        photo = Image.fromarray(pixels)
        planes = [plane.convert("F").resize(detect.SIZE, Image.BILINEAR) for plane in photo.split()]
        levels = (np.stack(planes, -1) / 255 - detect.IMAGES["mean"]) / detect.IMAGES["std"]
        with torch.no_grad():
            theirs = detector(torch.tensor(levels).float().permute(2, 0, 1)[None])
        found, expected = (
            detect.findings(np.asarray(scores[0]), np.asarray(boxes[0]), detector.labels, photo)
            for scores, boxes in (engine(pixels[None]), theirs)
        )
        assert subject in [one.label for one in found]
        assert [one.label for one in found] == [one.label for one in expected]
        np.testing.assert_allclose([f.box for f in found], [e.box for e in expected], atol=1)
