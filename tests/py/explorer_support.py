"""Sources for the explorer's tests, and a reader of its pages."""

import base64
import gzip
import json
import re
import subprocess
import sys

import onnx
from onnx import TensorProto, helper

HOSTILE = '</script><b>"*/'

NET = """\
import numpy as np

W1, W2 = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)


def net(x, step, n):
    h = x @ W1
    h = np.tanh(h + 1)
    g = h @ W2
    g = np.tanh(g + 1)
    for _ in range(n):  # folds
        x = x + step
    for _ in range(n):  # stays
        x = np.sin(x)
    return (g @ x.T) @ h
"""
NET_INPUTS = ("--input", "x=float32[32,64]", "step=float32[32,64]", "n=5")


def line_of(text):
    """Its number in `NET`."""
    [number] = [n for n, line in enumerate(NET.splitlines(), start=1) if text in line]
    return number


def tc_compile(folder, *arguments):
    command = [sys.executable, "-m", "tensorc.tools.compile", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def explore(folder, *arguments):
    done = tc_compile(folder, *arguments, "--explore", "page.html")
    assert done.returncode == 0, done.stderr
    return folder / "page.html"


def explore_net(folder, *arguments):
    (folder / "net.py").write_text(NET)
    return explore(folder, "net.py:net", *NET_INPUTS, *arguments)


def save_onnx(path, name):
    """The input, the weight, a node, a result and a size have `name` in theirs."""

    def tensor(own):
        return helper.make_tensor_value_info(own, TensorProto.FLOAT, [f"{name}n", 32])

    weight = helper.make_tensor(f"{name}w", TensorProto.FLOAT, [32, 32], range(1024))
    nodes = [
        helper.make_node("MatMul", [name, f"{name}w"], ["product"], name=f"{name}node"),
        helper.make_node("HardSwish", ["product"], ["soft"]),
        helper.make_node("CumSum", ["soft", "axis"], [f"{name}y"]),
    ]
    axis = helper.make_tensor("axis", TensorProto.INT64, [], [1])
    graph = helper.make_graph(nodes, "g", [tensor(name)], [tensor(f"{name}y")], [weight, axis])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


class Report:
    """The data in a page."""

    def __init__(self, path):
        self._parts = re.findall(r'<script type="text/plain">(.*)</script>', path.read_text())
        self.index = self.part(-1)
        self.calls = [
            node
            for entry in self.index["entries"]
            for node in entry["nodes"]
            if node["kind"] == "kernel"
        ]

    def part(self, number):
        return json.loads(gzip.decompress(base64.b64decode(self._parts[number])))

    def source(self, number=0):
        return texts(self.part(self.index["documents"][number]["part"]))

    def calls_at(self, line, document=0):
        return [call for call in self.calls if [document, line] in call["places"]]

    def code(self, name, form="assembly"):
        [kernel] = [x for x in self.index["kernels"] if x["name"] == name]
        return "\n".join(texts(self.part(kernel["part"])[form]))


def texts(lines):
    return ["".join(line[1::2]) for line in lines]
