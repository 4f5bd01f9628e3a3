"""Times qfuse inside ONNX Runtime and torch.compile, and on frames. See bench/README.md."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.lists import regular_expression
from bench.machine import BUILD_FOLDER, CORES, gpu_name
from bench.peers.turns import PeerTime, take_turns
from bench.processes import Command
from bench.report import Report, Row, progress
from bench.suites.common import add_peer

_COMPARED = ["resnet50", "convnext_tiny", "vit_small"]
_CASES = [
    "onnxruntime:resnet50",
    "compile:resnet50",
    "compile-frozen:resnet50",
    "frames:rgb",
    "frames:nv12",
    *(f"backend:{network}" for network in _COMPARED),
]
_THREADS = str(max(CORES // 3, 1))
_ENVIRONMENT = {
    "OMP_NUM_THREADS": _THREADS,
    "OMP_WAIT_POLICY": "passive",
    "TORCHINDUCTOR_COMPILE_THREADS": _THREADS,
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.integrations", description=__doc__)
    option = parser.add_argument
    option(
        "pattern",
        nargs="?",
        type=regular_expression,
        default="",
        help=f"a regular expression for {', '.join(_CASES)}",
    )
    option("--device", choices=["cuda", "cpu"], default="cuda" if gpu_name() else "cpu")
    option("--batch", type=int, default=32, help="of the backend rows (default: %(default)s)")
    option(
        "--effort",
        choices=["none", "quick", "normal", "exhaustive"],
        default="normal",
        help="of the builds for the frames and backend rows (default: %(default)s)",
    )
    option("--detector", type=Path, metavar="FILE", help="an ONNX file in place of YOLO11n")
    option("--no-peers", action="store_true", help="leave out PyTorch's default back end")
    option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        default=600,
        help="a case that has not prepared by then fails (default: %(default)s)",
    )
    option(
        "--json",
        type=Path,
        metavar="FILE",
        default=BUILD_FOLDER / "bench" / "integrations.json",
        help="where the results go (default: build/bench/integrations.json)",
    )
    arguments = parser.parse_args()
    arguments.cases = list(filter(arguments.pattern.search, _CASES))
    if not arguments.cases:
        parser.error(f"no case's name holds '{arguments.pattern.pattern}'")
    return arguments


def _commands(arguments: argparse.Namespace) -> Iterator[tuple[str, Command]]:
    """A peer comes just before its case."""
    program = [sys.executable, "-m", "bench.integrations.case"]
    settings = [arguments.device, arguments.batch, arguments.effort]
    if arguments.detector:
        settings.append(arguments.detector.absolute())
    for case in arguments.cases:
        kind, subject = case.split(":")
        if kind == "backend" and not arguments.no_peers:
            yield f"peer of {case}", [*program, "peer", subject, *settings]
        yield case, [*program, kind, subject, *settings]


def main() -> int:
    arguments = _parse_arguments()
    report = Report(arguments.json)
    report.begin("integrations")
    report.table(peer="baseline")
    peer = None
    for name, answer in take_turns(dict(_commands(arguments)), arguments.timeout, _ENVIRONMENT):
        if "error" in answer:
            rows = [Row(name, errors=[answer["error"]])]
        else:
            rows = [Row(**row) for row in answer["rows"]]
        if name not in arguments.cases:
            peer = PeerTime(rows[0].us, rows[0].note, answer.get("error"))
            continue
        for row in rows:
            if peer:
                add_peer(row, peer)
                row.target_us = peer.us
            report.row(row)
        peer = None
    progress(f"the results are in {arguments.json}")
    return 1 if report.has_errors else 0


if __name__ == "__main__":
    sys.exit(main())
