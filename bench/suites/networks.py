"""Whole networks on the GPU, beside compiled PyTorch FP16."""

import sys
from concurrent.futures import ThreadPoolExecutor

from bench.lists import GpuNetwork, Model
from bench.peers.turns import PeerTime, time_peers
from bench.report import Report, Row
from bench.suites.common import Settings, add_peer, check_and_time, prepare
from bench.workloads import split_name

_COMPILE_SECONDS = 300


def _float_network(model: Model) -> Model:
    return Model(split_name(model.workload)[0], model.batch)


def _time_pytorch(networks: list[GpuNetwork]) -> dict[str, PeerTime]:
    commands = {
        peer.name: [sys.executable, "-m", "bench.peers.pytorch", peer.workload, peer.batch]
        for peer in map(_float_network, networks)
    }
    return time_peers(commands, _COMPILE_SECONDS, {"OMP_NUM_THREADS": "2"})


def run(networks: list[GpuNetwork], settings: Settings, report: Report) -> None:
    # qfuse builds only after the peers have finished, because its tuner needs the GPU alone.
    with ThreadPoolExecutor(1) as background:
        prepared = background.submit(prepare, networks)
        peers = _time_pytorch(networks) if settings.with_peers else {}
        prepared.result()

    report.table(peer="PyTorch")
    rows = []
    for network in networks:
        row = Row(network.name, floor_us=network.floor_us, target_us=network.target_us)
        if peers:
            add_peer(row, peers[_float_network(network).name])
        check_and_time(row, network, ["--device", "cuda", "--fp16", *network.flags], settings)
        report.row(row)
        rows.append(row)
    report.mean("geometric mean", rows)
