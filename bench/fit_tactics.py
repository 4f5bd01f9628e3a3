"""Fits src/cuda/tune/fitted_terms.inc, which corrects the cost model's order of a layer's tactics.

It reads the timings in bench/tactic_timings.tsv, and needs no GPU. It also prints how well the fit
chooses for each network when that network, in every precision, is left out of it.
"""

import argparse
import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.machine import REPOSITORY

TIMINGS = REPOSITORY / "bench/tactic_timings.tsv"
TERMS = REPOSITORY / "src/cuda/tune/fitted_terms.inc"
RIDGE = 10
"""Keeps a term that few timings have near zero."""
LEAST_WEIGHT = 0.01
"""Smaller corrections change next to no choice."""


class Timing(NamedTuple):
    tactic: str
    measured_us: float
    estimated_us: float


Layer = list[Timing]
Networks = dict[str, dict[str, Layer]]
"""The layers of each network, by a key that is the same in all networks."""
Fit = dict[str, tuple[float, float]]
"""For each term, its weight in any layer and what a short layer adds to that."""


def _group_of(family: str) -> str:
    return "pipeline" if family == "window" or family.endswith("_gemm") else family


def terms_of(timing: Timing) -> Iterator[tuple[str, float]]:
    """As in src/cuda/tune/fitted_order.cpp."""
    family, *settings = timing.tactic.split()
    group = _group_of(family)
    yield family, 1
    yield f"{group} estimate", float(np.log(timing.estimated_us))
    for setting in settings:
        key, equals, value = setting.rpartition("=")
        numbers = re.findall(r"\d+", value)
        if key == "links":
            continue
        if equals or not numbers:
            yield f"{group} {key or value}", 1
        if numbers and (equals or group in ("pipeline", "chain")):
            yield f"{group} {setting}", 1
        for i, number in enumerate(numbers):
            yield f"{group} {key}#{i}", float(np.log2(max(int(number), 1))) / 2


def _shortness(layer: Layer) -> float:
    return min(5 / min(timing.estimated_us for timing in layer), 2)


def fit(layers: list[Layer]) -> Fit:
    """Least squares on the logarithm of a time over its estimate, within each layer."""
    names = sorted({name for layer in layers for timing in layer for name, _ in terms_of(timing)})
    columns = {name: 2 * i for i, name in enumerate(names)}
    blocks = []
    for layer in layers:
        rows = np.zeros((len(layer), 2 * len(names) + 1))
        for row, timing in zip(rows, layer, strict=True):
            for name, value in terms_of(timing):
                row[columns[name] : columns[name] + 2] += value, value * _shortness(layer)
            row[-1] = np.log(timing.measured_us / timing.estimated_us)
        times = np.array([timing.measured_us for timing in layer])
        # The order matters most among the fastest tactics, and in long layers.
        weights = (times.min() / times) ** 2 * np.sqrt(times.min())
        blocks.append((rows - np.average(rows, 0, weights)) * np.sqrt(weights)[:, None])
    table = np.concatenate(blocks)
    x, y = table[:, :-1], table[:, -1]
    solution = np.linalg.solve(x.T @ x + RIDGE * np.eye(x.shape[1]), x.T @ y).round(3) + 0
    pairs = {name: (solution[i], solution[i + 1]) for name, i in columns.items()}
    return {
        name: pair
        for name, pair in pairs.items()
        if name.endswith(" estimate") or np.abs(pair).max() >= LEAST_WEIGHT
    }


def in_fitted_order(layer: Layer, weights: Fit) -> Layer:
    def score(timing: Timing) -> float:
        terms = ((weights.get(name, (0, 0)), value) for name, value in terms_of(timing))
        short = _shortness(layer)
        return float(np.log(timing.estimated_us) + sum(v * (a + b * short) for (a, b), v in terms))

    favourite = min(layer, key=lambda timing: timing.estimated_us)
    is_unknown = f"{_group_of(favourite.tactic.split()[0])} estimate" not in weights
    return sorted(layer, key=lambda t: (not (is_unknown and t is favourite), score(t)))


def as_source(weights: Fit) -> str:
    rows = (f'{{"{name}", {{{a:.3f}, {b:.3f}}}}},\n' for name, (a, b) in weights.items())
    return "// Written by python -m bench.fit_tactics.\n" + "".join(rows)


def read_timings() -> Networks:
    networks: Networks = defaultdict(lambda: defaultdict(list))
    with TIMINGS.open(newline="") as file:
        for network, key, tactic, measured, estimated in csv.reader(file, delimiter="\t"):
            networks[network][key].append(Timing(tactic, float(measured), float(estimated)))
    return networks


def _record(network: str, cache: Path) -> None:
    networks = read_timings()
    networks[network] = {}
    for record in sorted(cache.glob("*.tactic")):
        rows = re.findall(r"(.+)\t([\d.]+)\t([\d.]+) estimated", record.read_text())
        # By name, so that ties in an estimate do not favour the winner.
        layer = sorted(Timing(name, float(a), float(b)) for name, a, b in rows)
        if len(layer) > 1:
            networks[network][record.stem[:6]] = layer
    with TIMINGS.open("w", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(
            (name, key, *timing)
            for name, layers in networks.items()
            for key, layer in layers.items()
            for timing in layer
        )


def all_layers(networks: Networks) -> dict[str, Layer]:
    return {key: layer for layers in networks.values() for key, layer in layers.items()}


def normal_places(share: float) -> int:
    """As in src/cuda/tune/shortlist.cpp."""
    return int(np.clip(1 + 15 * np.sqrt(share) + 0.5, 2, 8))


def _loss(layers: list[Layer], weights: Fit, places: Callable[[float], int]) -> float:
    """As if each layer occurred once."""
    fastest = [min(timing.measured_us for timing in layer) for layer in layers]
    chosen = (
        in_fitted_order(layer, weights)[: places(us / sum(fastest))]
        for layer, us in zip(layers, fastest, strict=True)
    )
    return sum(min(timing.measured_us for timing in layer) for layer in chosen) / sum(fastest)


def _print_losses(networks: Networks) -> None:
    print(f"{'Time over exhaustive':24}{'unfitted':>10}{'none':>10}{'quick':>10}{'normal':>10}")
    table = []
    for network, own in networks.items():
        kin = {n: x for n, x in networks.items() if n.split("_")[0] == network.split("_")[0]}
        unseen = all_layers(kin)
        weights = fit([x for key, x in all_layers(networks).items() if key not in unseen])
        layers = list(own.values())
        efforts = (lambda _: 1, lambda _: 2, normal_places)
        table.append([_loss(layers, {}, efforts[0]), *(_loss(layers, weights, e) for e in efforts)])
        print(f"{network:24}" + "".join(f"{loss:10.3f}" for loss in table[-1]))
    print(f"{'Geometric mean':24}" + "".join(f"{x:10.3f}" for x in np.exp(np.log(table).mean(0))))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fit_tactics", description=__doc__)
    parser.add_argument(
        "--record",
        nargs=2,
        metavar=("NETWORK", "CACHE"),
        help="first take its timings from a cache folder that only its exhaustive build has used",
    )
    arguments = parser.parse_args()
    if arguments.record:
        _record(arguments.record[0], Path(arguments.record[1]))
    networks = read_timings()
    TERMS.write_text(as_source(fit(list(all_layers(networks).values()))))
    _print_losses(networks)


if __name__ == "__main__":
    main()
