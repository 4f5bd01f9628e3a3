"""Engines and caches stay whole, whatever happens to the builds that write them."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

BUILD = ("build", "model.onnx", "--target", "sm_90", "-o")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("writing", ["cache", "work"])
def test_a_kill_leaves_the_earlier_engine_and_cache_whole(mocked, folder, cache, writing):
    mocked(*BUILD, "clean.qfe", "--no-tensor-cores", "--cache-dir", "other")
    mocked(*BUILD, "model.qfe")
    engine, entries = Path("model.qfe").read_bytes(), contents(cache)
    rebuild = *BUILD, "model.qfe", "--no-tensor-cores"

    mocked(*rebuild, killed=folder.parent / writing, status=-signal.SIGKILL)

    assert Path("model.qfe").read_bytes() == engine
    assert entries.items() <= contents(cache).items()
    mocked(*rebuild)
    assert Path("model.qfe").read_bytes() == Path("clean.qfe").read_bytes()


def test_a_full_disk_changes_no_file_and_leaves_none_behind(mocked, folder, cache):
    build = "trtexec", "--onnx=model.onnx", "--saveEngine=m.trt", "--timingCacheFile=t.cache"
    mocked(*build, "--target=sm_90", "--buildOnly")
    before = contents(folder), contents(cache)

    log = mocked(*build, "--target=sm_80", "--buildOnly", full=folder.parent, status=1).stderr

    assert "kernels will not be cached" in log
    assert "the timing cache is not kept" in log
    assert "cannot write 'm.trt': No space left on device" in log
    assert (contents(folder), contents(cache)) == before


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda entry: entry[:-1], lambda entry: entry[:20] + b"?" + entry[21:]],
    ids=["empty", "cut", "changed"],
)
def test_damaged_cache_entries_are_made_again(mocked, cache, any_size, damage):
    tune = "build", any_size, "--shape", "1x3x8x8", "-o"
    mocked(*tune, "first.qfe")
    whole = contents(cache)
    assert {Path(name).suffix for name in whole} == {".cubin", ".tactic"}
    for name, entry in whole.items():
        (cache / name).write_bytes(damage(entry))

    mocked(*tune, "second.qfe")

    assert contents(cache) == whole
    assert Path("second.qfe").read_bytes() == Path("first.qfe").read_bytes()


def test_a_damaged_timing_cache_is_made_again(mocked):
    build = "trtexec", "--onnx=model.onnx", "--target=sm_90", "--timingCacheFile=t", "--buildOnly"
    mocked(*build)
    whole = Path("t").read_bytes()
    Path("t").write_bytes(whole[:-9])
    assert "is damaged, and is made again" in mocked(*build).stderr
    assert Path("t").read_bytes() == whole


def test_a_read_only_cache_is_read_and_warns_once(mocked, cache):
    mocked(*BUILD, "model.qfe")
    before = contents(cache)
    assert "compiling" not in mocked(*BUILD, "model.qfe", read_only=cache).stderr

    log = mocked(*BUILD, "model.qfe", "--no-tensor-cores", read_only=cache).stderr

    assert log.count("kernels will not be cached") == 1
    assert "Read-only file system" in log
    assert contents(cache) == before


def test_eight_builds_share_a_cache_folder_and_a_timing_cache(mocked, cache, any_size, monkeypatch):
    def build(number, engine, **faults):
        shape = f"--shapes=x:1x3x8x{8 + number % 4}"  # Pairs of them want the same entries.
        flags = f"--onnx={any_size}", shape, "--timingCacheFile=t.cache", "--buildOnly"
        mocked("trtexec", *flags, f"--saveEngine={engine}", **faults)
        return Path(engine).read_bytes()

    with ThreadPoolExecutor(8) as pool:
        engines = list(pool.map(build, range(8), [f"{number}.trt" for number in range(8)]))

    assert engines[:4] == engines[4:]
    assert {path.suffix for path in cache.iterdir()} == {".cubin", ".tactic"}
    # The timing cache has lost no build's entries.
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")
    assert [build(number, "again.trt", missing="libnvrtc") for number in range(4)] == engines[:4]


def test_a_full_cache_drops_the_entries_that_were_used_longest_ago(mocked, cache, monkeypatch):
    mocked(*BUILD, "model.qfe")
    used = set(cache.iterdir())
    stale = [cache / f"{number:032x}.cubin" for number in range(20)]
    foreign = cache / "notes.cubin"
    for age, file in enumerate([*stale, foreign, *used]):
        if file not in used:
            file.write_bytes(bytes(1 << 20))
        os.utime(file, (0, 1e9 - age))
    mocked(*BUILD, "model.qfe")

    monkeypatch.setenv("QFUSE_CACHE_MEGABYTES", "10")
    mocked(*BUILD, "model.qfe", "--no-tensor-cores")

    assert used | {foreign} <= set(cache.iterdir())
    assert [file.exists() for file in stale] == [True] * 8 + [False] * 12
