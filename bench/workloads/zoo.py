"""The networks that people deploy today, and the package that each comes from.

makers.py creates them. This table loads without PyTorch.
"""

import importlib.util
from typing import NamedTuple


class ZooNetwork(NamedTuple):
    package: str
    architecture: str  # its name in that package
    sample_shape: tuple[int, ...] = (3, 224, 224)


ZOO = {
    "yolov8n": ZooNetwork("ultralytics", "yolov8n", (3, 640, 640)),
    "yolo11n": ZooNetwork("ultralytics", "yolo11n", (3, 640, 640)),
    "yolo26n": ZooNetwork("ultralytics", "yolo26n", (3, 640, 640)),
    "rtdetr": ZooNetwork("transformers", "RTDetrForObjectDetection", (3, 640, 640)),
    "convnext_tiny": ZooNetwork("timm", "convnext_tiny"),
    "mobilenetv4": ZooNetwork("timm", "mobilenetv4_conv_medium", (3, 256, 256)),
    "mobilevit_s": ZooNetwork("timm", "mobilevit_s", (3, 256, 256)),
    "efficientvit_b1": ZooNetwork("timm", "efficientvit_b1"),
    "vit_small": ZooNetwork("timm", "vit_small_patch16_224"),
    "swin_tiny": ZooNetwork("timm", "swin_tiny_patch4_window7_224"),
    "segformer_b0": ZooNetwork("transformers", "SegformerForSemanticSegmentation", (3, 512, 512)),
    "depth_anything_s": ZooNetwork(
        "transformers", "DepthAnythingForDepthEstimation", (3, 518, 518)
    ),
    "segresnet": ZooNetwork("monai", "SegResNet", (4, 128, 128, 128)),
    "mednext": ZooNetwork("monai", "MedNeXt", (1, 128, 128, 128)),
    "raft_small": ZooNetwork("torchvision", "raft_small", (6, 384, 512)),
}


def missing_package(network: str) -> str | None:
    """What to tell the user if the network's package is not installed."""
    if network not in ZOO or importlib.util.find_spec(ZOO[network].package):
        return None
    package = ZOO[network].package
    return f"{network} needs the package {package}; install it with `pip install {package}`"
