"""From a photo to a picture with the boxes of a trained detector, DETR.

    python -m examples.detect photo.jpg boxes.png

The engine takes the photo's own pixels, and resizes and normalizes them on the device.
"""

import argparse
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from transformers import DetrForObjectDetection

import qfuse

SIZE = (640, 640)
# Its boxes are shares of the input's sides, and with "stretch" of the photo's too.
IMAGES = {"fit": "stretch", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
LEAST_SCORE = 0.9


class Finding(NamedTuple):
    label: str
    score: float
    box: tuple[float, ...]
    """Left, top, right and bottom, in the photo's pixels."""


class Detector(torch.nn.Module):
    """Gives the scores of each query's classes, and its box as a centre and a size."""

    def __init__(self) -> None:
        super().__init__()
        self.network = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
        self.labels: dict[int, str] = self.network.config.id2label

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.network(pixel_values=images)
        return result.logits.softmax(-1)[..., :-1], result.pred_boxes


def build(detector: Detector) -> qfuse.Engine:
    model = qfuse.export_torch(detector.eval(), torch.zeros(1, 3, *SIZE))
    return qfuse.build(model, fp16=True, formats={"input": "rgb"}, images=IMAGES)


def findings(
    scores: np.ndarray, boxes: np.ndarray, labels: dict[int, str], photo: Image.Image
) -> list[Finding]:
    centres, sizes = boxes[:, :2] * photo.size, boxes[:, 2:] * photo.size
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return [
        Finding(labels[int(row.argmax())], float(row.max()), tuple(box.tolist()))
        for row, box in zip(scores, corners, strict=True)
        if row.max() >= LEAST_SCORE
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the objects in a photo.")
    parser.add_argument("photo")
    parser.add_argument("picture")
    arguments = parser.parse_args()

    photo = ImageOps.exif_transpose(Image.open(arguments.photo)).convert("RGB")
    detector = Detector()
    [scores], [boxes] = build(detector)(np.array(photo)[None])

    pen = ImageDraw.Draw(photo)
    for label, score, box in findings(scores, boxes, detector.labels, photo):
        print(f"{label} {score:.0%} at {np.round(box).tolist()}")
        pen.rectangle(box, outline="red", width=2)
        pen.text((box[0] + 4, box[1] + 2), label, fill="red")
    photo.save(arguments.picture)


if __name__ == "__main__":
    main()
