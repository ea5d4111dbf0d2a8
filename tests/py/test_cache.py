"""The disk cache of native code."""

import errno
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorc as tc
from tensorc.lowering import cache, toolchain

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def zig_runs(monkeypatch):
    runs, zig = [], toolchain.zig
    monkeypatch.setattr(toolchain, "zig", lambda *words: runs.append(words[1]) or zig(*words))
    return runs


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def is_hit(key, content=b"content"):
    produced = []
    assert cache.cached([key], lambda: produced.append(key) or content) == content
    return not produced


def test_a_second_compile_runs_no_tool_and_gives_the_same_bytes(zig_runs, tmp_path, monkeypatch):
    x = np.arange(40, dtype=np.float32)

    def compiled():
        zig_runs.clear()
        program = tc.compile(lambda x: x * 3, x)
        np.testing.assert_array_equal(program(x), x * 3)
        program.save(tmp_path / "program.tcx")
        return (tmp_path / "program.tcx").read_bytes(), "clang" in zig_runs, bool(zig_runs)

    content, *_ = compiled()
    assert compiled() == (content, False, False)
    monkeypatch.setenv(cache.VARIABLE, "off")
    assert compiled() == (content, True, True)


def test_text_flags_headers_and_version_are_all_in_the_key(zig_runs, monkeypatch):
    def run(source=b"int x = N + M;", header=b"#define N 1", flag="-DM=1"):
        files = {"a.c": b'#include "a.h"\n' + source, "a.h": header}
        return toolchain.compile_c(files, ["a.c"], "x86_64", ["-mcpu=baseline", flag])

    outputs = [run(), run(source=b"int x;"), run(header=b"#define N 5"), run(flag="-DM=9")]
    assert len(set(outputs)) == len(zig_runs) == 4
    assert (run(), len(zig_runs)) == (outputs[0], 4)
    monkeypatch.setattr(toolchain, "_version", lambda: b"another")
    assert (run(), len(zig_runs)) == (outputs[0], 5)


def test_the_parts_of_a_key_do_not_run_together():
    assert cache.cached([b"ab", b"c"], lambda: b"one") == b"one"
    assert cache.cached([b"a", b"bc"], lambda: b"two") == b"two"


def test_the_environment_does_not_reach_clang(monkeypatch, tmp_path):
    (tmp_path / "elsewhere.h").write_text("int x;")
    monkeypatch.setenv("CPATH", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"elsewhere\.h"):
        toolchain.compile_c({"a.c": b"#include <elsewhere.h>"}, ["a.c"], "x86_64", [])


def test_any_truncation_or_changed_byte_is_rebuilt(folder):
    assert not is_hit(b"key")
    [entry] = entries(folder)
    whole = entry.read_bytes()
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    for damaged in [*(whole[:n] for n in range(len(whole))), *flipped, whole + b"\0"]:
        entry.write_bytes(damaged)
        assert not is_hit(b"key")
        assert is_hit(b"key")


def test_an_entry_under_another_name_is_rebuilt(folder):
    is_hit(b"one", b"1")
    [first] = entries(folder)
    is_hit(b"two", b"2")
    [second] = set(entries(folder)) - {first}
    first.replace(second)
    assert not is_hit(b"two", b"2")


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * 4096)
    for key in (b"a", b"b", b"c", b"a", b"d"):
        # File times are coarser than these steps.
        for entry in entries(folder):
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        is_hit(key)
    assert [is_hit(key) for key in (b"a", b"c", b"d", b"b")] == [True, True, True, False]


def test_the_size_is_bounded_and_other_files_are_left_alone(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", cache.SHARDS * 20_000)
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    for number, size in enumerate(np.random.default_rng(0).integers(0, 24_000, 200)):
        is_hit(b"%d" % number, bytes(int(size)))
    total = sum(entry.stat().st_size for entry in entries(folder))
    assert cache.MAX_BYTES // 3 < total <= cache.MAX_BYTES
    assert (folder / "notes.txt").read_text() == "mine"


def test_writers_that_race_and_evict_each_other_get_whole_entries(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "MAX_BYTES", 500_000)
    start = threading.Barrier(6)

    def work(_):
        start.wait()
        for number in range(60):
            is_hit(b"%d" % (number % 7), bytes([number % 7]) * 100_000)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert entries(folder)
    assert not [entry for entry in entries(folder) if entry.name.startswith("draft")]


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC, errno.EACCES])
@pytest.mark.parametrize("call", ["mkdir", "open", "listdir", "replace"])
def test_a_folder_that_refuses_is_harmless(folder, monkeypatch, call, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, refuse)
        assert not is_hit(b"key")
    assert entries(folder) == []


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "read-only")

    is_hit(b"key")
    for call in ("mkdir", "utime", "replace"):
        monkeypatch.setattr(os, call, refuse)
    assert is_hit(b"key")


def test_a_file_in_place_of_the_folder_is_harmless(folder):
    folder.write_text("mine")
    assert not is_hit(b"key")
    assert folder.read_text() == "mine"


def test_the_cache_is_private(folder, monkeypatch):
    is_hit(b"key")
    [entry] = entries(folder)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry.parent, entry)]
    assert modes == [0o700, 0o700, 0o600]
    entry.parent.chmod(0o770)
    assert not is_hit(b"key")
    entry.parent.chmod(0o700)
    assert is_hit(b"key")
    # To another user, these folders are a stranger's.
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert [is_hit(b"key"), is_hit(b"key")] == [False, False]


def test_where_the_cache_is(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv(cache.VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache.folder() == tmp_path / "xdg" / "tensorc"
    for ignored in ("", "relative"):
        monkeypatch.setenv("XDG_CACHE_HOME", ignored)
        assert cache.folder() == tmp_path / ".cache" / "tensorc"
    monkeypatch.setenv(cache.VARIABLE, "off")
    assert cache.folder() is None
