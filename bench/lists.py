"""The lists of what to time: one row a line, columns apart by spaces, comments after `#`."""

import argparse
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, TypeVar

Extents = tuple[int, ...]


def regular_expression(text: str) -> re.Pattern[str]:
    """The type of the argument that selects rows."""
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from None


def _positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise ValueError(f"found '{word}', expected a positive integer")
    return int(word)


def _figure(word: str) -> float | None:
    return None if word == "-" else float(word)


def _flags(word: str) -> tuple[str, ...]:
    return () if word == "-" else tuple(word.split(","))


def _columns(words: list[str], names: str) -> list[str]:
    if len(words) != len(names.split()):
        raise ValueError(f"found {len(words)} columns, expected {len(names.split())}: {names}")
    return words


@dataclass(frozen=True)
class Layer:
    """A convolution padded by half its kernel. Extents are depth, height and width."""

    name: str
    batch: int
    channels: int
    filters: int
    groups: int
    image: Extents
    kernel: Extents
    stride: Extents

    @classmethod
    def parse(cls, words: list[str]) -> Self:
        name, *rest = _columns(words, "name N C K groups D H W kd kh kw sd sh sw")
        batch, channels, filters, groups, *extents = map(_positive, rest)
        image, kernel, stride = (tuple(extents[first : first + 3]) for first in (0, 3, 6))
        return cls(name, batch, channels, filters, groups, image, kernel, stride)

    def numbers(self) -> list[int]:
        sizes = [self.batch, self.channels, self.filters, self.groups]
        return [*sizes, *self.image, *self.kernel, *self.stride]

    def _weights(self) -> int:
        return self.filters * self.channels // self.groups * math.prod(self.kernel)

    def _output_pixels(self) -> int:
        axes = zip(self.image, self.kernel, self.stride, strict=True)
        return self.batch * math.prod((size - taps % 2) // step + 1 for size, taps, step in axes)

    def operations(self) -> int:
        return 2 * self._output_pixels() * self._weights()

    def input_elements(self) -> int:
        return self.batch * self.channels * math.prod(self.image)

    def elements_moved(self) -> int:
        return self.input_elements() + self._weights() + self._output_pixels() * self.filters


@dataclass(frozen=True)
class Model:
    """A workload at one batch size."""

    workload: str
    batch: int

    @property
    def name(self) -> str:
        return f"{self.workload}:{self.batch}"


@dataclass(frozen=True)
class GpuModel(Model):
    """A model with further flags for qfuse."""

    flags: tuple[str, ...]

    @property
    def name(self) -> str:
        return " ".join([super().name, *self.flags])


@dataclass(frozen=True)
class GpuNetwork(GpuModel):
    floor_us: float | None
    target_us: float | None
    target_speedup: float | None

    @classmethod
    def parse(cls, words: list[str]) -> Self:
        workload, batch, flags, floor, target = _columns(words, "workload batch flags floor target")
        us, speedup = (None, float(target[:-1])) if target[-1] == "x" else (_figure(target), None)
        if speedup is not None and speedup <= 0:
            raise ValueError(f"found '{target}', expected a positive speed-up")
        return cls(workload, _positive(batch), _flags(flags), _figure(floor), us, speedup)


@dataclass(frozen=True)
class Throughput(Model):
    streams: int
    seconds: int
    target: float

    @classmethod
    def parse(cls, words: list[str]) -> Self:
        workload, *counts, target = _columns(words, "workload batch streams seconds target")
        batch, streams, seconds = map(_positive, counts)
        return cls(workload, batch, streams, seconds, float(target))

    @property
    def name(self) -> str:
        return f"{super().name}x{self.streams}"


@dataclass(frozen=True)
class CpuNetwork(Model):
    peer_workload: str

    @classmethod
    def parse(cls, words: list[str]) -> Self:
        workload, batch, peer_workload = _columns(words, "workload batch peer")
        return cls(workload, _positive(batch), peer_workload)


@dataclass(frozen=True)
class Build(GpuModel):
    most_seconds: float
    most_launches: int | None

    @classmethod
    def parse(cls, words: list[str]) -> Self:
        names = "workload batch flags seconds launches"
        workload, batch, flags, seconds, launches = _columns(words, names)
        most_launches = None if launches == "-" else _positive(launches)
        return cls(workload, _positive(batch), _flags(flags), float(seconds), most_launches)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Entry = TypeVar("Entry", bound=_Named)


class ListError(Exception):
    """A list cannot be read."""


def read_list(
    path: Path, parse: Callable[[list[str]], Entry], pattern: re.Pattern[str]
) -> list[Entry]:
    """The entries in whose names the pattern is found."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise ListError(f"cannot read {path}: {error.strerror}") from None
    entries: dict[str, Entry] = {}
    for number, line in enumerate(text.splitlines(), start=1):
        if words := line.partition("#")[0].split():
            try:
                entry = parse(words)
            except ValueError as error:
                raise ListError(f"{path}:{number}: {error}") from None
            if entries.setdefault(entry.name, entry) is not entry:
                raise ListError(f"{path}:{number}: '{entry.name}' is listed twice")
    return [entry for name, entry in entries.items() if pattern.search(name)]
