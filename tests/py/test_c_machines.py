"""How a C library finds what a machine offers, and chooses its code."""

import ctypes
import os
import platform
import re

import numpy as np
import pytest
from c_library_support import VALGRIND, build_caller, need, run, write_library

from tensorc.c_library import linking
from tensorc.lowering import toolchain
from tensorc.lowering.targets import CPU_TARGETS
from tensorc.runtime import machine

only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs several levels of CPU")

VARIANT_CALLER = """
#include <stdio.h>
#include "several.h"
int main(void) {
  tc_several_instance *model;
  tc_error error;
  tc_status status = tc_several_create(&model, 1, &error);
  puts(status ? error.message : tc_several_target(model));
  if (status) return status;
  float x[40];
  for (int n = 0; n < 40; n++) x[n] = n;
  tc_several_inputs in = {{x, {5, 8}}};
  tc_several_outputs out = {0};
  status = tc_several_run(model, &in, &out, NULL);
  for (int n = 0; n < 5 * 40; n++) printf("%g ", out.output.data[n]);
  tc_several_release(out.output.data);
  tc_several_destroy(model);
  return status;
}"""


@only_x86
def test_the_fastest_variant_that_can_run_is_chosen(tmp_path, monkeypatch):
    # Parts export their functions to each other, under names that every variant has.
    monkeypatch.setattr("tensorc.lowering.parts.PART_LINES", 100)
    weights = np.arange(320, dtype=np.float32).reshape(8, 40) % 7
    x = np.arange(40, dtype=np.float32).reshape(5, 8)
    source, target = lambda x: x @ weights, "cpu:x86-64,cpu:x86-64-v4,cpu:x86-64-v3"
    write_library(tmp_path / "libseveral.so", source, x, target=target, dynamic={0: {0: "n"}})
    caller = build_caller(VARIANT_CALLER, tmp_path, "several")
    best = machine.choose_variant([CPU_TARGETS[f"cpu:x86-64{x}"].variant for x in ("-v4", "-v3")])
    for watcher, expected in ([], best.target), (VALGRIND, "cpu:x86-64-v3"):
        chosen, *numbers = run(*watcher, caller).stdout.split()
        assert chosen == expected
        np.testing.assert_array_equal(np.array(numbers, np.float32), source(x).ravel())


@only_x86
def test_a_processor_without_the_features_gets_a_status(tmp_path):
    need("valgrind")
    x = np.zeros((5, 8), np.float32)
    write_library(tmp_path / "libseveral.so", lambda x: -x, x, target="cpu:x86-64-v4")
    assert run(*VALGRIND, build_caller(VARIANT_CALLER, tmp_path, "several"), status=2).stdout == (
        "this machine cannot run the program: cpu:x86-64-v4 needs the CPU features "
        "avx512bw, avx512cd, avx512dq, avx512f, avx512vl\n"
    )


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    path = tmp_path_factory.mktemp("probes") / "machine.so"
    files = linking.native_files()
    code = toolchain.compile_c(files, ["machine.c"], platform.machine(), ["-mcpu=baseline"])
    path.write_bytes(toolchain.link([code, *toolchain.system_libraries(platform.machine())]))
    library = ctypes.CDLL(path)
    library.has_cpu_feature.restype = ctypes.c_bool
    return library


def test_every_feature_of_every_target_is_found_as_linux_finds_it(probes):
    known = re.findall(r'^    \{"(\w+)",', linking.native_files()["machine.c"].decode(), re.M)
    assert {name for x in CPU_TARGETS.values() for name in x.features} <= set(known)
    found = {name for name in known if probes.has_cpu_feature(name.encode())}
    assert found == machine.cpu_features() & set(known)


@pytest.mark.parametrize(
    ("membership", "files", "is_limited"),
    [
        ("0::/a/b:c", {"a/b:c/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, True),
        ("0::/", {"cpu.max": "100000 100000"}, True),
        ("0::/a", {"a/cpu.max": "max 100000", "b/cpu.max": "1 100000"}, False),
        ("3:cpu,x:/a", {"cpu,x/a/cpu.cfs_quota_us": "9", "cpu,x/a/cpu.cfs_period_us": "9"}, True),
        ("3:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "9"}, False),
        ("3:cpuset:/", {"cpuset/cpu.cfs_quota_us": "9", "cpuset/cpu.cfs_period_us": "9"}, False),
    ],
)
def test_the_default_thread_count_obeys_quotas(probes, tmp_path, membership, files, is_limited):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": f"1:memory:/m\n{membership}", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    expected = 1 if is_limited else len(os.sched_getaffinity(0))
    assert probes.default_threads(bytes(tmp_path)) == expected == machine.default_threads(tmp_path)
