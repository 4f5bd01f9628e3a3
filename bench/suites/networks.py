"""Whole networks on the GPU, beside PyTorch."""

import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench.lists import GpuModel, GpuNetwork
from bench.machine import CORES
from bench.peers.turns import PeerTime, time_peers
from bench.report import Report, Row, progress
from bench.suites.common import Settings, Trial, add_peer, prepare
from bench.workloads import split_name

_COMPILE_SECONDS = 600


def _peer_of(network: GpuNetwork) -> GpuModel:
    """The float network, with the one flag of qfuse's that PyTorch can follow."""
    flags = tuple(flag for flag in network.flags if flag == "--no-tensor-cores")
    return GpuModel(split_name(network.workload)[0], network.batch, flags)


def _time_pytorch(networks: list[GpuNetwork]) -> dict[str, PeerTime]:
    program = [sys.executable, "-m", "bench.peers.pytorch"]
    # Those with a flag compile nothing, so they cost least in a further wave.
    peers = sorted(map(_peer_of, networks), key=lambda peer: peer.flags)
    commands = {peer.name: [*program, peer.workload, peer.batch, *peer.flags] for peer in peers}
    return time_peers(commands, _COMPILE_SECONDS, {"OMP_NUM_THREADS": "2"})


def _side_by_side(trials: list[Trial], step: Callable[[Trial, int], None], done: str) -> None:
    """Builds that share a cache take turns at the GPU, and compile meanwhile."""
    processes = min(len(trials), max(CORES // 3, 1))

    def take(trial: Trial) -> None:
        step(trial, math.ceil(CORES / processes))
        progress(f"{done} {trial.row.name}")

    with ThreadPoolExecutor(processes) as pool:
        list(pool.map(take, trials))


def run(networks: list[GpuNetwork], settings: Settings, report: Report) -> None:
    # qfuse builds only after the peers have finished, because its tuner needs the GPU alone.
    with ThreadPoolExecutor(1) as background:
        prepared = background.submit(prepare, networks)
        peers = _time_pytorch(networks) if settings.with_peers else {}
        prepared.result()

    trials = [
        Trial(
            Row(network.name, floor_us=network.floor_us, target_us=network.target_us),
            network,
            ["--device", "cuda", "--fp16", *network.flags],
            settings,
        )
        for network in networks
    ]
    _side_by_side(trials, Trial.build, "built")
    _side_by_side(trials, Trial.check, "checked")

    report.table(peer="PyTorch")
    for network, trial in zip(networks, trials, strict=True):
        trial.time()
        if peers:
            add_peer(trial.row, peers[_peer_of(network).name])
        if network.target_speedup and trial.row.peer_us:
            trial.row.target_us = trial.row.peer_us / network.target_speedup
        report.row(trial.row)
    report.mean("geometric mean", [trial.row for trial in trials])
