"""Serves an engine in Triton Inference Server's Python back end, as `qfuse triton` sets it up.

All tensors cross by DLPack. Under NumPy 2, Triton's own conversions give wrong elements.
"""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import triton_python_backend_utils as server

from qfuse._engine import load
from qfuse._errors import Error


class TritonPythonModel:
    """Triton calls these methods by their names."""

    def initialize(self, arguments: dict[str, str]) -> None:
        on_gpu = arguments["model_instance_kind"] == "GPU"
        self._gpu = int(arguments["model_instance_device_id"]) if on_gpu else None
        file = Path(arguments["model_repository"], arguments["model_version"], "model.qfe")
        self._engine = load(file, device=f"cuda:{self._gpu}" if on_gpu else "cpu")
        self._is_batched = json.loads(arguments["model_config"])["max_batch_size"] > 0

    def execute(self, requests: list[Any]) -> list[Any]:
        try:
            return self._run(requests)
        except Error as error:
            if len(requests) == 1:
                return [server.InferenceResponse(error=server.TritonError(str(error)))]
        # One client's bad data must not fail the others in its batch.
        return [response for request in requests for response in self.execute([request])]

    def _run(self, requests: list[Any]) -> list[Any]:
        tensors = [
            [server.get_input_tensor_by_name(request, port.name) for request in requests]
            for port in self._engine.inputs
        ]
        if self._gpu is None or all(part.is_cpu() for parts in tensors for part in parts):
            return self._run_with(np, tensors)
        import cupy

        with cupy.cuda.Device(self._gpu):
            return self._run_with(cupy, tensors)

    def _run_with(self, arrays: ModuleType, tensors: list[list[Any]]) -> list[Any]:
        """`tensors` has each input's part of each request. `arrays` is NumPy or CuPy."""

        def joined(parts: list[Any]) -> Any:
            each = [
                arrays.asarray((np if part.is_cpu() else arrays).from_dlpack(part))
                for part in parts
            ]
            return each[0] if len(each) == 1 else arrays.concatenate(each)

        inputs = {
            port.name: joined(parts) if port.shape else joined(parts).reshape(())
            for port, parts in zip(self._engine.inputs, tensors, strict=True)
        }
        outputs = self._engine.run(inputs)
        self._engine.synchronize()
        tensor = server.Tensor.from_dlpack
        if not self._is_batched:
            whole = [tensor(name, arrays.atleast_1d(array)) for name, array in outputs.items()]
            return [server.InferenceResponse(whole)]

        responses, start = [], 0
        for part in tensors[0]:
            end = start + part.shape()[0]
            own = [tensor(name, array[start:end]) for name, array in outputs.items()]
            responses.append(server.InferenceResponse(own))
            start = end
        return responses
