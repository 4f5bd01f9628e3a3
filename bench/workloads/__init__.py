"""ONNX models of the kinds that users bring, generated on the CPU with nothing to download.

A workload is named NETWORK_DIALECT, as in resnet50_int8. To add one, add an entry to NETWORKS in
networks.py or to DIALECTS in dialects.py. A graph that no exporter at hand writes goes in
patterns.py, and a network that comes from its makers' package in zoo.py.
"""

from bench.workloads.inputs import sample_input, sample_shape
from bench.workloads.store import is_stored, model_file, model_files, split_name

__all__ = ["is_stored", "model_file", "model_files", "sample_input", "sample_shape", "split_name"]
