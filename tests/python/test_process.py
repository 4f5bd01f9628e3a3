"""Forks, exits and Ctrl-C. Each script has a process of its own, which must end by itself."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest

from bench.machine import BUILD_FOLDER
from tests.values.text import model_of

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, qfuse
device, model = sys.argv[1:]
x = np.ones((8, 3, 32, 32), "f")
"""


@pytest.fixture
def script(device, tiny_resnet):
    def run(text, model=tiny_resnet):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(text), device, model]
        variables = {
            **os.environ,
            "PYTHONPATH": str(BUILD_FOLDER / "python"),
            "OMP_NUM_THREADS": "2",
        }
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_after_a_fork_the_cpu_works_and_the_gpu_says_why_not(script, device):
    printed = script("""
        engine = qfuse.build(model, device=device, tune=False)
        expected = engine(x)
        assert engine.check(x)
        if os.fork() == 0:
            signal.alarm(60)
            try:
                print((engine(x) == expected).all() and bool(engine.check(x)))
            except qfuse.Error as error:
                print(error)
            del engine
            sys.exit()
        assert os.wait()[1] == 0
        assert (engine(x) == expected).all()
    """)
    assert printed == "True" if device == "cpu" else "does not survive a fork" in printed


@pytest.mark.parametrize("call", ["engine(x)", "engine.benchmark(duration=3000)"])
def test_python_exits_while_daemon_threads_are_in_calls(script, call):
    text = f"""
        engine = qfuse.build(model, device=device, tune=False)
        engine(x)
        def serve():
            while True:
                {call}
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.2)
        print("done")
    """
    assert [script(text) for _ in range(2)] == ["done"] * 2


@pytest.mark.parametrize(
    "call",
    [
        "engine.benchmark(duration=3000)",
        "engine.check(large)",
        "qfuse.evaluate(engine, endless, reference=engine)",
    ],
    ids=["benchmark", "check", "evaluate"],
)
def test_ctrl_c_ends_a_call_of_many_minutes_and_spoils_no_later_one(script, call):
    body = " ".join(f"t{i + 1} = Conv<pads=[3,3,3,3]>(t{i}, w)" for i in range(200))
    weights = np.full((64, 64, 7, 7), 1 / 64 / 49, "f")
    model = model_of(body, {"t0": np.ones((1, 64, 16, 16), "f")}, "t200", w=weights)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    onnx.save(model, "deep.onnx")
    text = f"""
        import itertools
        engine = qfuse.build(model, device=device, tune=False, tf32=False)
        small, large = np.ones((1, 64, 16, 16), "f"), np.ones((400, 64, 16, 16), "f")
        endless = itertools.repeat(small)
        expected = engine(small)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            print((engine(small) == expected).all())
    """
    assert script(text, "deep.onnx") == "True"


@pytest.mark.parametrize("delay", [0, 0.15, 0.5])
@pytest.mark.parametrize("ending", ["del engine", "sys.exit()", "ctypes.CDLL(None).exit(0)"])
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_process_may_end_while_a_size_is_specialised(script, model, ending, delay):
    onnx.save(model, "any_size.onnx")
    text = f"""
        import ctypes
        engine = qfuse.build(
            model, shapes=x.shape, device=device, tune=False, cache_dir="", specialize_after=1
        )
        for side in range(10, 18):
            engine(x[:, :, :side, :side])
        time.sleep({delay})
        print("ending", flush=True)
        {ending}
    """
    assert script(text, "any_size.onnx") == "ending"
