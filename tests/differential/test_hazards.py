"""Every kernel family under compute-sanitizer, on random layers that reach it."""

import shutil
from collections import Counter

import pytest

from bench.machine import gpu_target
from tests.differential.hits import FAMILIES
from tests.differential.trial import LIMIT_SECONDS, Trial

CASES_PER_FAMILY = 3
# Few layers are chains.
CANDIDATES = [(kind, seed) for seed in range(12) for kind in ("chains", "gates")]
CANDIDATES += [("chains", seed) for seed in range(12, 120)]
CANDIDATES += [("blocks", seed) for seed in range(60)]
CANDIDATES += [("lookups", seed) for seed in range(150)]
CANDIDATES += [("heads", seed) for seed in range(30)]
CANDIDATES += [("tokens", seed) for seed in range(150)]
CANDIDATES += [("layers", seed) for seed in range(1500)]
# These fusions add barriers to their family's kernel, or larger clusters.
FUSIONS = ["linked separable", "cluster chain", "wide chain"]
FUSIONS += [f"lookups in a {kernel}" for kernel in ("pipeline", "chain", "stem")]
WANTED = [*FAMILIES, *(f"fusion: {name}" for name in FUSIONS)]
CLEAN = {
    "memcheck": "ERROR SUMMARY: 0 errors",
    "racecheck": "RACECHECK SUMMARY: 0 hazards",
    "synccheck": "ERROR SUMMARY: 0 errors",
}


@pytest.fixture(scope="module")
def families_by_case(tmp_path_factory):
    """The first cases that reach each family in a plan for an H100."""
    wanted = Counter(dict.fromkeys(WANTED, CASES_PER_FAMILY))
    found = {}
    with Trial("plan", tmp_path_factory.mktemp("failures")) as trial:
        for case in CANDIDATES:
            if families := trial.run(*case).reached & wanted.keys():
                found[case] = families
                wanted -= Counter(families)
            if not wanted:
                break
    return found


def test_random_layers_reach_every_family(families_by_case):
    counts = Counter(family for families in families_by_case.values() for family in families)
    assert counts == dict.fromkeys(WANTED, CASES_PER_FAMILY)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("tool", CLEAN)
def test_no_family_has_a_hazard(tool, families_by_case, tmp_path):
    log = tmp_path / "sanitizer.log"
    sanitizer = ["compute-sanitizer", f"--tool={tool}", f"--log-file={log}"]
    with Trial("cuda", tmp_path, sanitizer) as trial:
        for case, families in families_by_case.items():
            outcome = trial.run(*case)
            assert outcome.fault is None, log.read_text()
            assert families <= outcome.reached or gpu_target() != "sm_90"
        trial.process.wait(LIMIT_SECONDS)

    assert CLEAN[tool] in log.read_text()
