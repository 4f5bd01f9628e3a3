"""An HTTP service with Ray Serve, which gathers the requests that arrive together into one batch.

    serve run examples.ray_serve:application model=model.qfe replicas=2 gpus_per_replica=1
    curl --data-binary @image.npy localhost:8000

A request is a .npy file of one sample, without the batch axis. The answer is JSON, with its
"scores" and the size of the "batch" that it ran in.
"""

import asyncio
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import qfuse

LARGEST_BATCH = 32
LONGEST_WAIT_SECONDS = 0.005


class Classifier:
    def __init__(self, model: bytes) -> None:
        self.engine = qfuse.load(model, device="cuda" if ray.get_gpu_ids() else "cpu")
        [self.input] = self.engine.inputs

    @serve.batch(max_batch_size=LARGEST_BATCH, batch_wait_timeout_s=LONGEST_WAIT_SECONDS)
    async def answer(self, samples: list[NDArray[Any]]) -> list[dict[str, Any]]:
        # The engine releases the GIL, so the next batch gathers while this one runs.
        scores = await asyncio.to_thread(self.engine, np.stack(samples))
        return [{"scores": row.tolist(), "batch": len(samples)} for row in scores]

    def read_sample(self, body: bytes) -> NDArray[Any]:
        """Checked here, because one bad sample would fail its whole batch."""
        sample = np.lib.format.read_array(io.BytesIO(body))
        dtype, shape = self.input.dtype, self.input.shape[1:]
        if sample.dtype.name != dtype or sample.shape != shape:
            raise ValueError(f"found {sample.dtype} {sample.shape}; expected {dtype} {shape}")
        return sample

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            sample = self.read_sample(await request.body())
        except (ValueError, MemoryError) as error:  # a header may claim any size
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse(await self.answer(sample))


def application(arguments: Mapping[str, str]) -> serve.Application:
    """The engine travels to each replica as bytes, and opens on a GPU only if that has one."""
    deployment = serve.deployment(Classifier).options(
        num_replicas=int(arguments.get("replicas", 2)),
        max_ongoing_requests=2 * LARGEST_BATCH,
        ray_actor_options={"num_gpus": float(arguments.get("gpus_per_replica", 0))},
    )
    return deployment.bind(qfuse.load(arguments["model"], device="cpu").to_bytes())
