"""Whole networks on the CPU, beside ONNX Runtime on the file that it runs fastest."""

from bench.lists import CpuNetwork, Model
from bench.peers import ort
from bench.processes import StepError
from bench.report import Report, Row
from bench.suites.common import (
    Settings,
    add_peer,
    check_and_time,
    generate,
    stored_file,
    with_references,
)

_MOST_TIMES_THE_PEER = 2


def _peer_model(network: CpuNetwork) -> Model:
    return Model(network.peer_workload, network.batch)


def run(networks: list[CpuNetwork], settings: Settings, report: Report) -> None:
    models = [model for network in networks for model in with_references(network)]
    generate([*models, *map(_peer_model, networks)] if settings.with_peers else models)

    report.table(peer="ORT")
    rows = []
    for network in networks:
        row = Row(network.name)
        check_and_time(row, network, ["--device", "cpu"], settings)
        if settings.with_peers:
            try:
                add_peer(row, ort.best_time(stored_file(_peer_model(network))))
            except StepError as error:
                row.errors.append(str(error))
        if row.peer_us:
            row.target_us = _MOST_TIMES_THE_PEER * row.peer_us
        report.row(row)
        rows.append(row)
    report.mean("geometric mean", rows)
