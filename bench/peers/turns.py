"""Lets peers prepare side by side, and then gives each the GPU alone.

A peer is a program that prepares, prints {"ready": true}, waits for its standard input to end,
times its work and prints {"us": ..., "version": ...}.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from bench.machine import CORES
from bench.processes import Command, Deadline, JsonLines, StepError
from bench.report import progress

_TIMING_SECONDS = 60


@dataclass(frozen=True)
class PeerTime:
    us: float | None = None
    version: str | None = None
    error: str | None = None


def time_peers(
    commands: Mapping[str, Command],
    prepare_seconds: float,
    environment: Mapping[str, str],
) -> dict[str, PeerTime]:
    """Each command's time or error. As many prepare at once as there are cores."""
    keys = list(commands)
    times: dict[str, PeerTime] = {}
    for first in range(0, len(keys), CORES):
        wave = {key: commands[key] for key in keys[first : first + CORES]}
        times.update(_time_wave(wave, Deadline(prepare_seconds), environment))
    return times


def _time_wave(
    commands: Mapping[str, Command], prepared_by: Deadline, environment: Mapping[str, str]
) -> dict[str, PeerTime]:
    times: dict[str, PeerTime] = {}
    with contextlib.ExitStack() as running:
        peers = {
            key: running.enter_context(JsonLines(command, environment))
            for key, command in commands.items()
        }
        for key, peer in peers.items():
            try:
                peer.read(prepared_by)
            except StepError as error:
                times[key] = PeerTime(error=str(error))
        for key, peer in peers.items():
            times[key] = times.get(key) or _take_turn(peer)
            progress(f"peer {key}: {times[key].error or f'{times[key].us:.1f} us'}")
    return times


def _take_turn(peer: JsonLines) -> PeerTime:
    try:
        peer.close_input()
        return PeerTime(**peer.read(Deadline(_TIMING_SECONDS)))
    except StepError as error:
        return PeerTime(error=str(error))
    finally:
        peer.stop()
