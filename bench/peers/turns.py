"""Lets peers prepare side by side, and then gives each the GPU alone.

A peer is a program that prepares, prints {"ready": true}, waits for its standard input to end,
times its work and prints {"us": ..., "version": ...}.
"""

import contextlib
import fcntl
import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bench.machine import CORES, KERNEL_CACHE
from bench.processes import Command, Deadline, JsonLines, StepError
from bench.report import progress

_TIMING_SECONDS = 60

Answer = dict[str, Any]
"""What a program printed after its turn, or {"error": ...}."""


@dataclass(frozen=True)
class PeerTime:
    us: float | None = None
    version: str | None = None
    error: str | None = None


def await_turn() -> None:
    """A peer calls this once it has prepared."""
    print(json.dumps({"ready": True}), flush=True)
    sys.stdin.read()


@contextlib.contextmanager
def tuning_alone() -> Iterator[None]:
    """For what times kernels while it prepares. qfuse's tuner takes the same lock."""
    KERNEL_CACHE.mkdir(parents=True, exist_ok=True)
    folder = os.open(KERNEL_CACHE, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)  # A process that was forked meanwhile shares the lock.
        os.close(folder)


def time_peers(
    commands: Mapping[str, Command],
    prepare_seconds: float,
    environment: Mapping[str, str],
) -> dict[str, PeerTime]:
    """Each command's time or error."""
    times: dict[str, PeerTime] = {}
    for key, answer in take_turns(commands, prepare_seconds, environment):
        times[key] = PeerTime(**answer)
        progress(f"peer {key}: {times[key].error or f'{times[key].us:.1f} us'}")
    return times


def take_turns(
    commands: Mapping[str, Command], prepare_seconds: float, environment: Mapping[str, str]
) -> Iterator[tuple[str, Answer]]:
    """Each command's answer, as it comes. As many prepare at once as there are cores."""
    keys = list(commands)
    for first in range(0, len(keys), CORES):
        wave = {key: commands[key] for key in keys[first : first + CORES]}
        yield from _run_wave(wave, Deadline(prepare_seconds), environment)


def _run_wave(
    commands: Mapping[str, Command], prepared_by: Deadline, environment: Mapping[str, str]
) -> Iterator[tuple[str, Answer]]:
    failures: dict[str, Answer] = {}
    with contextlib.ExitStack() as running:
        peers = {
            key: running.enter_context(JsonLines(command, environment))
            for key, command in commands.items()
        }
        for key, peer in peers.items():
            try:
                peer.read(prepared_by)
            except StepError as error:
                failures[key] = {"error": str(error)}
        for key, peer in peers.items():
            yield key, failures.get(key) or _take_turn(peer)


def _take_turn(peer: JsonLines) -> Answer:
    try:
        peer.close_input()
        return peer.read(Deadline(_TIMING_SECONDS))
    except StepError as error:
        return {"error": str(error)}
    finally:
        peer.stop()
