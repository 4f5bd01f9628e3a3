"""One case, in a process of its own. It takes turns as bench/peers/turns.py describes."""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

import torch

from bench.integrations import compiled, frames, provider
from bench.integrations.common import Settings
from bench.peers.turns import await_turn

_KINDS = {
    "onnxruntime": provider.prepare,
    "compile": compiled.prepare_overhead,
    "compile-frozen": compiled.prepare_frozen_overhead,
    "backend": compiled.prepare_qfuse,
    "peer": compiled.prepare_default,
    "frames": frames.prepare,
}


def main() -> None:
    start = time.monotonic()
    kind, subject, device, batch, effort, *detector = sys.argv[1:]
    settings = Settings(device, int(batch), effort, Path(*detector) if detector else None)
    torch.set_grad_enabled(False)
    measure = _KINDS[kind](subject, settings)
    seconds = time.monotonic() - start
    await_turn()
    rows = measure()
    for row in rows:
        row.details["prepared_in_seconds"] = round(seconds, 1)
    print(json.dumps({"rows": [asdict(row) for row in rows]}), flush=True)


if __name__ == "__main__":
    main()
