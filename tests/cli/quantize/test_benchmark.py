"""The command line of bench/quantization.py. It imports timm, and downloads weights."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from bench.machine import REPOSITORY
from tests.cli.quantize.test_trained import CALIBRATION_PHOTOS, TEST_PHOTOS

pytestmark = pytest.mark.slow

NETWORK = "mobilenetv2_100.ra_in1k"


def benchmark(*words):
    photos = Path("photos").resolve()
    photos.mkdir()
    for number, photo in enumerate([*CALIBRATION_PHOTOS, *TEST_PHOTOS]):
        Image.open(photo).convert("RGB").save(photos / f"{number:02}.JPEG")
    command = [sys.executable, "-m", "bench.quantization", f"--folder={Path.cwd()}", photos, *words]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


def test_a_network_gets_its_figures():
    printed = benchmark(NETWORK, "--speed").stdout
    assert (
        0 < float(re.search(r"qfuse  top-1 .* logit error ([\d.]+)% +\d+ of 53", printed)[1]) < 50
    )
    assert re.search(r"quantized \d+ us  all layers quantized \d+ us  FP16 \d+ us", printed)


@pytest.mark.parametrize(
    ("words", "message"),
    [(["nonet"], "no network 'nonet'"), ([NETWORK, "--recipe=--bad"], "not expected: --bad")],
)
def test_bad_arguments_get_a_message(words, message):
    result = benchmark(*words)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
