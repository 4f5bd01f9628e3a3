"""torchvision's detectors with all their post-processing, against ONNX Runtime."""

import io

import numpy as np
import pytest
import torch
from torchvision.models import detection

from tests.dialects.judge import literal_session
from tests.graphs.judge import engine_of, on_each_device

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SMALL = {"min_size": 128, "max_size": 160}
OPTIONS = {
    "ssdlite320_mobilenet_v3_large": {},
    "retinanet_resnet50_fpn": {**SMALL, "score_thresh": 0.0, "topk_candidates": 50},
    "fasterrcnn_resnet50_fpn": {**SMALL, "rpn_post_nms_top_n_test": 40},
    "maskrcnn_resnet50_fpn": {**SMALL, "rpn_post_nms_top_n_test": 40, "box_detections_per_img": 10},
}


def exported(name, images):
    torch.manual_seed(0)
    network = getattr(detection, name)(weights_backbone=None, num_classes=4, **OPTIONS[name])
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.backbone(network.transform(list(images))[0].tensors)
    file = io.BytesIO()
    torch.onnx.export(network.eval(), ([images[0]],), file, input_names=["image"], dynamo=False)
    return file.getvalue()


def detections(outputs):
    """A row for each, with all that the outputs say about it."""
    return np.hstack([x.reshape(len(x), -1) for x in outputs])


@on_each_device
@pytest.mark.parametrize("name", OPTIONS)
def test_it_finds_what_onnx_runtime_finds(name, device):
    images = torch.rand(2, 3, 128, 160, generator=torch.Generator().manual_seed(0))
    model = exported(name, images)
    engine = engine_of(engine_of(model, device).to_bytes(), device)
    for image in images.numpy():
        expected = detections(literal_session(model).run(None, {"image": image}))
        found = detections(engine(image))
        assert found.shape == expected.shape and len(found) >= 10
        # Random weights give scores that all but tie, so the order and the last few may differ.
        distances = np.abs(found[:, None] - expected).max(-1).min(1)
        assert np.mean(distances < 0.02) >= 0.9
