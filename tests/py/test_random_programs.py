"""A slice of the random programs of `make conformance`, and proof that they catch faults.

Set TC_RANDOM_PROGRAMS to a range such as 100:2000 for a longer run.
"""

import os

import pytest
from conformance.outcomes import PASSED, WRONG, outcome_of
from conformance.suites import numpy_programs
from conformance.suites._program_writer import write_program
from gpu_support import ONE_OF_EACH_VENDOR
from numpy_support import Interpreted

import tensorc as tc
from tensorc.dialects import composites
from tensorc.frontends.numpy import ufuncs, views

SEEDS = range(*map(int, os.environ.get("TC_RANDOM_PROGRAMS", "0:16").split(":")))
PARTS = [SEEDS[start : start + 8] for start in range(0, len(SEEDS), 8)]


@pytest.mark.parametrize("seeds", PARTS, ids=str)
def test_compiled_code_matches_numpy(seeds):
    refusals = []
    for seed in seeds:
        try:
            numpy_programs.check(write_program(seed), "cpu")
        except tc.CompileError as error:
            refusals.append(f"seed {seed}: {error}")
    assert len(refusals) <= 2, refusals


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_emulated_code_matches_numpy(target):
    # 4800 has an integer reduction, one form of which crashes LLVM's AMD back end.
    for seed in (0, 1, 4800):
        numpy_programs.check(write_program(seed), target)


def test_a_seed_decides_its_program():
    first, second, other = (write_program(seed) for seed in (7, 7, 8))
    assert str(first) == str(second) != str(other)
    assert repr(first.calls) == repr(second.calls)


def mean_off_by_64_ulps(b, x, axes, keepdims=False, mean=composites.mean):
    return b.mul(mean(b, x, axes, keepdims), 1 + 2**-17)


def forget_flips(view, axes, flipped=views.View.flipped):
    return flipped(view, axes[1:])


FAULTS = {
    "a small error": ("mean(", composites, "mean", mean_off_by_64_ulps),
    "a wrong view": (":-1", views.View, "flipped", forget_flips),
    "a truncated division": (
        " // ",
        ufuncs,
        "CODE",
        ufuncs.CODE | {"floor_divide": ufuncs.CODE["divide"]},
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    """Among the first 300 programs. The interpreter saves compiling those that miss it."""
    symptom, *patch = FAULTS[fault]
    monkeypatch.setattr(
        tc, "compile", lambda f, *args, dynamic, **_: Interpreted(f, *args, dynamic=dynamic)
    )

    def status(program):
        return outcome_of(lambda: numpy_programs.check(program, "cpu")).status

    with monkeypatch.context() as planted:
        planted.setattr(*patch)
        exposed = (x for x in map(write_program, range(300)) if symptom in x.source)
        caught = next(program for program in exposed if status(program) == WRONG)
    assert status(caught) == PASSED
