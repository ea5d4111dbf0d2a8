"""Random loops against NumPy. TC_EVOLUTION_PROGRAMS sets how many, TC_EVOLUTION_SEED the first."""

import os

import pytest
from evolution_grammar import Grammar
from evolution_support import Evolved

FIRST = int(os.environ.get("TC_EVOLUTION_SEED", "0"))
COUNT = int(os.environ.get("TC_EVOLUTION_PROGRAMS", "48"))
COMPILED_SHARE = 12


def check_program(seed, compiled):
    case = Grammar(seed).case()
    print(case.source)
    # A carry that holds an earlier value of another needs a few trips before its form is valid.
    options = {"compiled": compiled, "may_fall_back": case.may_fall_back, "plain_trips": 3}
    evolved = Evolved(case.function, *case.inputs, 5, **options)
    if case.must_fold:
        assert not [remark for remark in evolved.remarks if "loop stays" in remark]
    for trips in (0, 1, 2, 3, 37):
        evolved.check(*case.inputs, trips)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_random_loop_in_the_interpreter(seed):
    check_program(seed, compiled=False)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT // COMPILED_SHARE))
def test_random_loop_compiled(seed):
    check_program(seed, compiled=True)
