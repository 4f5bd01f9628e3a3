"""Prints results as they come, and keeps a JSON file of them up to date."""

import json
import statistics
import sys
import textwrap
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from bench.machine import CORES, cpu_name, gpu_name

_START = time.monotonic()


def progress(message: str) -> None:
    print(f"[{time.monotonic() - _START:4.0f} s] {message}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Target:
    """A figure beside the limit that it should keep. A figure of None was not measured.

    Without a limit, the figure is only shown.
    """

    what: str
    figure: float | None
    relation: Literal["<=", ">="]
    limit: float | None

    def verdict(self) -> str:
        if self.figure is None:
            return "not measured"
        if self.limit is None:
            return ""
        is_met = self.figure <= self.limit if self.relation == "<=" else self.figure >= self.limit
        return "met" if is_met else "MISSED"


@dataclass
class Row:
    """One timing, in microseconds. Whatever was not measured is None."""

    name: str
    us: float | None = None
    peer_us: float | None = None
    floor_us: float | None = None
    target_us: float | None = None
    note: str = ""
    errors: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def speedup(self) -> float | None:
        return self.peer_us / self.us if self.us and self.peer_us else None

    @property
    def share_of_floor(self) -> float | None:
        return self.floor_us / self.us if self.us and self.floor_us else None

    def target(self) -> Target | None:
        return Target(self.name, self.us, "<=", self.target_us) if self.target_us else None


def if_all_measured(figures: Sequence[float | None]) -> list[float] | None:
    """A mean or a minimum that left out the rows that failed would flatter."""
    measured = [figure for figure in figures if figure is not None]
    return measured if measured and len(measured) == len(figures) else None


def geometric_mean(figures: Sequence[float | None]) -> float | None:
    measured = if_all_measured(figures)
    return statistics.geometric_mean(measured) if measured else None


def _cell(figure: float | None, form: str) -> str:
    return "-" if figure is None else format(figure, form)


def _print_columns(name: str, cells: Sequence[str], note: str = "") -> None:
    line = f"{name:<28}{''.join(f'{cell:>10}' for cell in cells)}  {note}"
    print(line.rstrip(), flush=True)


class Report:
    """Results are added to the suite that began last."""

    def __init__(self, json_file: Path) -> None:
        self.has_errors = False
        self._json_file = json_file
        self._machine = {"gpu": gpu_name(), "cpu": cpu_name(), "cores": CORES}
        self._suites: list[dict[str, Any]] = []
        print(f"GPU: {gpu_name() or 'none'}; CPU: {cpu_name()}, {CORES} cores", flush=True)

    def begin(self, suite: str) -> None:
        self._suites.append({"suite": suite, "rows": [], "means": [], "targets": [], "errors": []})
        print(f"\n== {suite}", flush=True)

    def table(self, peer: str) -> None:
        _print_columns("us", ["qfuse", peer, "speed-up", "floor", "of floor", "target"])

    def row(self, row: Row) -> None:
        target = row.target()
        cells = [
            _cell(row.us, ".1f"),
            _cell(row.peer_us, ".1f"),
            _cell(row.speedup, ".2f"),
            _cell(row.floor_us, ".1f"),
            _cell(row.share_of_floor, ".0%"),
            _cell(row.target_us, ".1f"),
        ]
        verdict = target.verdict() if target else ""
        _print_columns(row.name, cells, f"{verdict}  {row.note}".strip())
        ratios = {"speedup": row.speedup, "share_of_floor": row.share_of_floor}
        self._record("rows", asdict(row) | ratios)
        for error in row.errors:
            self.error(row.name, error)

    def mean(self, name: str, rows: Sequence[Row]) -> None:
        speedup = geometric_mean([row.speedup for row in rows])
        share = geometric_mean([row.share_of_floor for row in rows])
        _print_columns(name, ["", "", _cell(speedup, ".2f"), "", _cell(share, ".0%")])
        self._record("means", {"name": name, "speedup": speedup, "share_of_floor": share})

    def target(self, target: Target) -> None:
        limit = "" if target.limit is None else f"target {target.relation} {target.limit:<6g}"
        line = f"{target.what:<57} {_cell(target.figure, '.6g'):>8}  {limit}{target.verdict()}"
        print(line.rstrip(), flush=True)
        self._record("targets", asdict(target) | {"verdict": target.verdict()})

    def error(self, name: str, message: str) -> None:
        self.has_errors = True
        print(textwrap.indent(f"FAILED: {message}", "    "), flush=True)
        self._record("errors", {"name": name, "message": message})

    def _record(self, kind: str, entry: dict[str, Any]) -> None:
        """Saves at once, so that a run which is cut short loses nothing."""
        self._suites[-1][kind].append(entry)
        self._json_file.parent.mkdir(parents=True, exist_ok=True)
        results = {"machine": self._machine, "suites": self._suites}
        self._json_file.write_text(json.dumps(results, indent=1) + "\n")
