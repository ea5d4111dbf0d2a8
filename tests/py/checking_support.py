"""Faults to plant in the compiler, for the tests of `tc.check`."""

import dataclasses
import linecache
import re

import pytest
from mlir import ir

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects import traversal
from tensorc.dialects.builder import Builder


def mismatch(source, *inputs, **options):
    with pytest.raises(tc.MismatchError) as caught:
        tc.check(source, *inputs, **options)
    return str(caught.value)


def blamed_line(message):
    file, line = re.match(r"(.*?):(\d+):\d+: error: ", message).groups()
    return linecache.getline(file, int(line)).strip()


def before_pass(monkeypatch, name, edit):
    """Have `edit` change the module each time the pass `name` is about to run."""
    sound = pipeline.PASSES[name]

    def run(module, options):
        edit(module)
        return sound.run(module, options)

    monkeypatch.setitem(pipeline.PASSES, name, dataclasses.replace(sound, run=run))


def swap_op(old, new, when=lambda op: True):
    """An edit that replaces each unary op `old` by `new`."""

    def edit(module):
        for op in list(traversal.walk(module.operation)):
            if op.name == old and when(op):
                with ir.InsertionPoint(op), op.location:
                    op.result.replace_all_uses_with(Builder().create(new, list(op.operands)))
                op.erase()

    return edit
