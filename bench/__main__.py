"""Times qfuse beside its peers. bench/README.md describes the suites and the method."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bench import lists
from bench.machine import BUILD_FOLDER, gpu_name
from bench.report import Report, progress
from bench.suites import build, cpu, layers, networks, throughput
from bench.suites.common import Settings
from bench.workloads import split_name
from bench.workloads.zoo import missing_package


class Suite(NamedTuple):
    parse: Callable[[list[str]], Any]
    run: Callable[[list[Any], Settings, Report], None]
    needs_gpu: bool


SUITES = {
    "layers": Suite(lists.Layer.parse, layers.run, needs_gpu=True),
    "networks": Suite(lists.GpuNetwork.parse, networks.run, needs_gpu=True),
    "zoo": Suite(lists.GpuNetwork.parse, networks.run, needs_gpu=True),
    "throughput": Suite(lists.Throughput.parse, throughput.run, needs_gpu=True),
    "cpu": Suite(lists.CpuNetwork.parse, cpu.run, needs_gpu=False),
    "build": Suite(lists.Build.parse, build.run, needs_gpu=False),
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    option = parser.add_argument
    option("suite", nargs="?", choices=["all", *SUITES], default="all")
    option(
        "pattern",
        nargs="?",
        type=lists.regular_expression,
        default="",
        help="only the rows whose names hold this regular expression",
    )
    option("--list", type=Path, metavar="FILE", help="time this list in place of bench/SUITE.txt")
    option("--no-peers", action="store_true", help="time qfuse alone, at its default effort")
    option(
        "--precision",
        action="append",
        choices=layers.PRECISIONS,
        help="time the layers in this one only; may be repeated",
    )
    option("--restrict-to", metavar="sm_NN", help="time the layers with an older GPU's kernels")
    option("--no-tensor-cores", action="store_true", help="time the layers on the CUDA cores")
    option(
        "--json",
        type=Path,
        metavar="FILE",
        default=BUILD_FOLDER / "bench" / "results.json",
        help="where the results go (default: build/bench/results.json)",
    )
    option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        default=180,
        help="the limit for each of qfuse's steps (default: %(default)s)",
    )
    arguments = parser.parse_intermixed_args()
    if arguments.list and arguments.suite == "all":
        parser.error("--list needs a suite, since each has columns of its own")
    arguments.restrictions = (
        *([f"--restrict-to={arguments.restrict_to}"] if arguments.restrict_to else []),
        *(["--no-tensor-cores"] if arguments.no_tensor_cores else []),
    )
    if arguments.restrictions and arguments.suite != "layers":
        parser.error(
            f"{arguments.restrictions[0]} is for the layers; a network's row has its flags"
        )
    return arguments


def _select(arguments: argparse.Namespace) -> list[tuple[str, list[Any], Settings]]:
    """Reads every list first, so that a mistake in one shows before anything is timed."""
    wanted = arguments.precision or layers.PRECISIONS
    selected = []
    for name in SUITES if arguments.suite == "all" else [arguments.suite]:
        settings = Settings(
            list_file=(arguments.list or Path(__file__).with_name(f"{name}.txt")).absolute(),
            with_peers=not arguments.no_peers,
            precisions=[precision for precision in layers.PRECISIONS if precision in wanted],
            limit_seconds=arguments.timeout,
            restrictions=arguments.restrictions,
        )
        entries = lists.read_list(settings.list_file, SUITES[name].parse, arguments.pattern)
        if entries:
            selected.append((name, entries, settings))
    if not selected:
        raise lists.ListError(f"no row's name holds '{arguments.pattern.pattern}'")
    return selected


def _with_packages(entries: list[Any], report: Report, *, may_skip: bool) -> list[Any]:
    """The entries whose networks can be created here. The others are reported."""
    kept = []
    for entry in entries:
        is_model = isinstance(entry, lists.Model)
        message = missing_package(split_name(entry.workload)[0]) if is_model else None
        if not message:
            kept.append(entry)
        elif may_skip:
            print(f"skipped {entry.name}: {message}")
        else:
            report.error(entry.name, f"{entry.name}: {message}")
    return kept


def main() -> int:
    arguments = _parse_arguments()
    try:
        selected = _select(arguments)
    except lists.ListError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1

    report = Report(arguments.json)
    for name, entries, settings in selected:
        report.begin(name)
        if gpu_name() or not SUITES[name].needs_gpu:
            if entries := _with_packages(entries, report, may_skip=arguments.suite == "all"):
                SUITES[name].run(entries, settings, report)
        elif arguments.suite == "all":
            print("skipped: no GPU was found")
        else:
            report.error(name, "this suite needs an NVIDIA GPU, and none was found")
    progress(f"the results are in {arguments.json}")
    return 1 if report.has_errors else 0


if __name__ == "__main__":
    sys.exit(main())
