"""Runs the code blocks of the README and of docs/, page by page and in order.

A new block runs with no change here, and a text block right after it is what it must print. One
that uses names which its page does not define gets them from a `before`, and an `after` holds its
results against an oracle.
"""

import contextlib
import dataclasses
import inspect
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from manual_support import PAGES, ROOT, blocks_of, commands_of
from numpy.testing import assert_allclose, assert_array_equal

import tensorc as tc
from tensorc import emulator, pipeline
from tensorc.frontends.numpy import dispatch
from tensorc.runtime import gpu_code, load

pytestmark = pytest.mark.cpu_only

# Only the slow run has these: models from the hub, and the project's long scripts.
SLOW = re.compile(
    r"HuggingFaceTB/|smol\.tcx|openai-community/|sentence-transformers/"
    r"|tests/conformance/|-m conformance|-m mutations|scripts/"
)

# test_manual_references.py checks the targets, extras, paths and flags of these.
NOT_RUN = {
    r"^make ": "it builds an environment, and runs whole suites",
    r"^pip install ": "it would change the environment",
    r"^(\S*/)?(pytest|lit) ": "it runs other tests",
    r"-m benchmarks": "it takes minutes; test_gpu_kit.py builds a small kit",
    r"-kit/run\.py": "it needs a kit; test_gpu_kit.py runs one",
    r"\bimport ray\b|_with_ray\.py": "it starts a cluster; test_ray.py does that",
    r"\A# compiler/": "it is an edit of the package; test_contributing.py makes it in a copy",
}

HOOKS = []


def before(page, words):
    """Calls the function ahead of the page's first block that has `words`."""
    return lambda hook: HOOKS.append(("before", page, words, hook))


def after(page, words):
    return lambda hook: HOOKS.append(("after", page, words, hook))


class Reader:
    """Follows one page in the working folder, with one Python namespace."""

    def __init__(self, page):
        self.page, self.blocks = page, blocks_of(page)
        self.names = types.ModuleType("example")
        self.output = ""
        """What the last block printed."""

    def follow(self, slow):
        hooks = [
            (when, self.block_with(words), hook)
            for when, page, words, hook in HOOKS
            if page == self.page
        ]
        for block in self.blocks:
            if code := runnable_part(block, slow):
                try:
                    for hook in (hook for *key, hook in hooks if key == ["before", block]):
                        hook(self)
                    self.run(block, code)
                    for hook in (hook for *key, hook in hooks if key == ["after", block]):
                        hook(self)
                except Exception as problem:
                    problem.add_note(f"in the block at {self.page}:{block.line}")
                    raise

    def block_with(self, words):
        found = [block for block in self.blocks if words in block.code]
        assert found, f"{self.page} has no block with {words!r}"
        return found[0]

    def define(self, **names):
        vars(self.names).update(names)

    def run(self, block, code):
        suffix = {"python": "py"}.get(block.language, block.language)
        path = Path(block.file or f"line_{block.line}.{suffix}").absolute()
        path.write_text(code)
        run = {"python": self.python, "sh": self.shell, "c": self.c, "mlir": self.mlir}
        self.output = run[block.language](path)
        if block.output is not None:
            assert without_file_names(self.output) == without_file_names(block.output)

    def python(self, path):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(path.read_text(), path, "exec"), vars(self.names))
        return output.getvalue()

    def shell(self, path):
        """As in an interactive shell, a `cd` holds for the rest of the page."""
        script = f"{path.read_text()}\npwd > {shlex.quote(f'{path}.folder')}"
        output = execute("bash", "-exo", "pipefail", "-c", script)
        os.chdir(Path(f"{path}.folder").read_text().rstrip("\n"))
        return output

    def c(self, path):
        libraries = [f"-l:{library}" for library in Path().glob("lib*.so")]
        flags = ["-std=c99", "-Wall", "-Werror", "-L.", "-Wl,-rpath,$ORIGIN", "-pthread"]
        execute("cc", path, *flags, *libraries, "-o", path.stem)
        return execute(f"./{path.stem}")

    def mlir(self, path):
        return execute("tc-opt", path, "--verify-diagnostics")


def execute(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


def without_file_names(text):
    return re.sub(r"[^\s:]*\.py:", "", text)


def runnable_part(block, slow):
    if block.language in ("text", "diff"):
        return ""
    parts = commands_of(block) if block.language == "sh" else [block.code]
    return "\n".join(
        part
        for part in parts
        if not any(re.search(pattern, part) for pattern in NOT_RUN)
        and (slow or not SLOW.search(part))
    )


def cases():
    for page in PAGES:
        quick, whole = ([runnable_part(x, slow) for x in blocks_of(page)] for slow in (False, True))
        if any(quick):
            yield pytest.param(page, False, id=page)
        if whole != quick:
            yield pytest.param(page, True, id=f"all of {page}", marks=pytest.mark.slow)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A working folder with what the examples use of a clone, and its environment activated."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for folder in ("scripts", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "build").mkdir()
    (tmp_path / ".venv").symlink_to(sys.prefix)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def emulated_gpu(monkeypatch):
    """The stand-in drivers take the place of the system's."""
    build, gpu_for = pipeline.build_program, gpu_code.gpu_for

    def build_emulated(model, options, threads=None, emulate=False):
        return build(model, options, threads, not options.target.startswith("cpu"))

    def stand_in_for(variant, support, driver):
        return gpu_for(variant, support, emulator.stand_in(variant.target).path)

    monkeypatch.setattr(pipeline, "build_program", build_emulated)
    monkeypatch.setattr(gpu_code, "gpu_for", stand_in_for)


@pytest.mark.parametrize(("page", "slow"), list(cases()))
def test_the_examples_run(page, slow, clone, emulated_gpu):
    reader = Reader(page)
    if any(re.search(r"^cc |^#include", block.code, re.MULTILINE) for block in reader.blocks):
        need_c_compiler()
    reader.follow(slow)


def test_every_hook_is_for_a_block_that_runs():
    for _, page, words, _ in HOOKS:
        assert runnable_part(Reader(page).block_with(words), slow=True), (page, words)


def need_c_compiler():
    if shutil.which("cc") is None:
        pytest.skip("cc is not installed")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def layer(x):
    return np.tanh(x @ normal(8, 16))


def save_onnx(path, graph):
    import onnx
    from onnx_support import parse

    onnx.save(parse(graph), path)


def save_encoder():
    save_onnx(
        "model.onnx",
        """encoder (int64[batch, seq] input_ids, int64[batch, seq] attention_mask,
                    int64[batch, seq] token_type_ids) => (float[batch, seq] hidden)
        <float[4] table = {0.5, 1.5, 2.5, 3.5}> {
            ids = Add(input_ids, token_type_ids)
            embedded = Gather(table, ids)
            mask = Cast<to = 1>(attention_mask)
            hidden = Mul(embedded, mask)
        }""",
    )


def assert_as_eager(found, module, *inputs):
    import torch

    torch.testing.assert_close(torch.as_tensor(found), module(*inputs), rtol=1e-5, atol=1e-5)


@after("README.md", "def f(")
def _(reader):
    names = reader.names
    inputs = names.a, names.x, names.y, 50
    assert_array_equal(names.program(*inputs), names.f(*inputs))


@before("README.md", "input_ids")
def _(reader):
    import torch

    reader.define(model=torch.nn.Embedding(10, 4), input_ids=torch.tensor([[1, 2, 3]]))
    save_encoder()


@after("README.md", "input_ids")
def _(reader):
    ids = reader.names.input_ids.reshape(3, 1)
    assert_as_eager(reader.names.program(ids), reader.names.model, ids)


@after("docs/c-library.md", "int main(")
def _(reader):
    pixels = np.zeros((1, 64), np.float32)
    pixels[0, :3] = 1, 2, 3
    [label] = runpy.run_path("model.py")["classify"](pixels, 0.5)["label"]
    assert reader.output == f"class {label}\n"


@after("docs/dialect.md", "@row_sums")
def _(reader):
    [path], x = Path().glob("*.mlir"), np.arange(24, dtype=np.float32).reshape(3, 8)
    assert_array_equal(tc.compile(path)(x), x.sum(axis=1, keepdims=True))


@after("docs/emulator.md", "emulate=True")
def _(reader):
    assert_allclose(reader.names.y, np.tanh(reader.names.x).sum(axis=1), rtol=1e-5)


@after("docs/extern.md", "def exponents(")
def _(reader):
    x = normal(50).astype(np.float64) * 1e6
    assert_array_equal(reader.names.program(x), np.frexp(x)[1])


@before("docs/extern.md", "libmine.so")
def _(reader):
    need_c_compiler()
    prototype = re.search(r"# (void matvec.*);", reader.block_with("libmine.so").code)[1]
    body = """for (int i = 0; i < m; i++) y[i] = 0;
        for (int i = 0; i < m * n; i++) y[i / n] += alpha * a[i] * x[i % n];"""
    Path("mine.c").write_text(f"{prototype} {{ {body} }}")
    execute("cc", "-shared", "-fPIC", "mine.c", "-o", "libmine.so")


@after("docs/extern.md", "libmine.so")
def _(reader):
    assert_array_equal(reader.names.y, 2 * reader.names.a @ reader.names.x)


@before("docs/extern.md", "scale.ptx")
def _(reader):
    """Nothing here runs PTX, so the kernel needs only its parameters."""
    parameters = ".param .u64 x, .param .u64 y, .param .u32 n, .param .f32 factor"
    head = ".version 8.0\n.target sm_80\n.address_size 64"
    Path("scale.ptx").write_text(f"{head}\n.visible .entry scale({parameters}) {{ ret; }}\n")


@before("docs/gpu.md", "model.tcx")
def _(reader):
    reader.define(model=layer, x=normal(5, 8))
    tc.trace(layer, normal(5, 8)).save("model.mlir")


@after("docs/gpu.md", "model.tcx")
def _(reader):
    assert reader.names.program.target == "cuda:sm_80"
    assert_allclose(reader.names.y, layer(reader.names.x), atol=1e-5)


@before("docs/gpu.md", "linalg.mlir")
def _(reader):
    Path("linalg.mlir").write_text("""
        func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
          %empty = tensor.empty() : tensor<8xf32>
          %y = linalg.exp ins(%x : tensor<8xf32>) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
          return %y : tensor<8xf32>
        }""")


@after("docs/gpu.md", "linalg.mlir")
def _(reader):
    for sign in ("gpu.func", "nvvm.", ".target sm_80", "s_endpgm"):
        assert sign in reader.output
    x = normal(8)
    assert_allclose(tc.compile("lowered.mlir", target="cuda:sm_80")(x), np.exp(x), rtol=1e-6)


@after("docs/kernels.md", "def means(")
def _(reader):
    names = reader.names
    assert_allclose(names.out, names.x.sum(axis=1), rtol=1e-12)
    assert_allclose(names.program(names.x[:7, :300]), names.x[:7, :300].mean(axis=1), rtol=1e-12)
    assert any("left the main loop" in remark for remark in names.program.remarks)


@after("docs/llm.md", "model.chat(")
def _(reader):
    roles = [message["role"] for message in reader.names.chat.messages]
    assert roles == ["system", "user", "assistant", "user", "assistant"]
    assert "light" in reader.output


@after("docs/llm.md", "smol.tcx")
def _(reader):
    assert "light" in reader.output


@after("docs/nn.md", "class Attention(")
def _(reader):
    program, model, x = reader.names.program, reader.names.model, normal(7, 8)
    assert program.read_state().keys() == {"cache.keys", "cache.values"}
    program.entry("prefill")(x[:6], 0)
    assert_allclose(program.entry("decode")(x[6:], 6), model(x, 0)[:, 6:], atol=1e-4)


@after("docs/numerics.md", "tc.check(")
def _(reader):
    faulty = dataclasses.replace(
        dispatch.HANDLERS[np.sin], run=lambda x: np.cos(x - np.pi / 2) + 0.25
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(tc.MismatchError) as mismatch:
        patch.setitem(dispatch.HANDLERS, np.sin, faulty)
        tc.check(reader.names.model, reader.names.x)

    def form(text):
        """The last digits, and so the worst element, depend on the CPU."""
        return re.sub(r"the worst.*", "", without_file_names(text))

    assert form(str(mismatch.value)).startswith(form(reader.block_with("first op that").code))


@after("docs/numpy.md", "def rnn(")
def _(reader):
    assert_allclose(reader.names.program(normal(5, 4)), reader.names.rnn(normal(5, 4)), atol=1e-6)


@after("docs/numpy.md", "def count(")
def _(reader):
    with pytest.raises(tc.CompileError, match="whether two names share memory"):
        tc.trace(reader.names.count, normal(4), 2)


@before("docs/onnx.md", "attention_mask")
def _(reader):
    save_encoder()
    save_onnx(
        "reduce.onnx",
        "sum (float[batch, 8] x, int64[1] axes) => (float[batch, 1] y) { y = ReduceSum(x, axes) }",
    )
    ids, mask, kinds = np.array([[[0, 1, 2]], [[1, 1, 0]], [[0, 1, 1]]])
    reader.define(ids=ids, mask=mask, types=kinds, x=normal(3, 8), axes=np.array([1]))


@after("docs/onnx.md", "-o model.tcx")
def _(reader):
    from onnx_support import by_runtime

    inputs = reader.names.ids, reader.names.mask, reader.names.types
    [expected] = by_runtime("model.onnx", *inputs)
    assert_array_equal(reader.names.hidden, expected)
    assert_array_equal(load("model.tcx")(*inputs), expected)


@after("docs/onnx.md", "onnx_backend")
def _(reader):
    names = reader.names
    for found in (names.program(names.x), *names.outputs):
        assert_allclose(found, names.x.sum(axis=1, keepdims=True), atol=1e-5)


@after("docs/pytorch.md", "from_pretrained")
def _(reader):
    names = reader.names
    assert_as_eager(names.hidden, lambda ids: names.encoder(ids)[0], names.ids[:, :17])


@after("docs/pytorch.md", "backend=")
def _(reader):
    assert_as_eager(reader.names.y, reader.names.model, reader.names.x)


@after("docs/pytorch.md", "register_decomposition")
def _(reader):
    import torch

    class Swish(torch.nn.Module):
        def forward(self, x):
            return torch.ops.mine.swish(x, 1.5)

    x = reader.names.x
    assert_as_eager(tc.compile(Swish(), x)(x), Swish(), x)


@before("docs/runtime.md", "*example_inputs")
def _(reader):
    reader.define(tc=tc, source=layer, example_inputs=[normal(5, 8)], x=normal(5, 8))
    reader.define(model=lambda x, position: x + position)


@after("docs/runtime.md", "*example_inputs")
def _(reader):
    shown = re.findall(r"(?m)^ +(\w+)=(.*?),(?:  #|$)", reader.block_with("*example_inputs").code)
    parameters = inspect.signature(tc.compile).parameters.values()
    defaults = {x.name: x.default for x in parameters if x.kind is x.KEYWORD_ONLY}
    assert {name: eval(value) for name, value in shown} == defaults


@before("docs/runtime.md", "x_on_gpu")
def _(reader):
    """PyTorch can borrow only from a real GPU, so the tensor is exported and no more."""
    program = tc.compile(layer, reader.names.x, target="cuda:sm_80")
    borrower = types.SimpleNamespace(from_dlpack=lambda tensor: tensor.__dlpack__())
    reader.define(program=program, x_on_gpu=program.to_device(reader.names.x), torch=borrower)


@after("docs/runtime.md", "x_on_gpu")
def _(reader):
    assert_allclose(reader.names.y.numpy(), layer(reader.names.x), atol=1e-5)


@after("docs/tensor-evolution.md", "def travel(")
def _(reader):
    inputs = *np.arange(9).reshape(3, 3), 50
    assert_array_equal(reader.names.program(*inputs), reader.names.travel(*inputs))


@after("docs/tools.md", "out.npz")
def _(reader):
    expected = reader.names.layer(np.load("x.npy"), 0.5)
    assert_allclose(np.load("out.npz")["output"], expected, rtol=1e-6)


@before("docs/tools.md", "expected-error")
def _(reader):
    """The block is the inside of a function."""

    def run_inside_function(path):
        arguments = "%x: tensor<4xf32>, %y: tensor<4xi32>"
        path.write_text(f"func.func @f({arguments}) {{\n{path.read_text()}return\n}}")
        return Reader.mlir(reader, path)

    reader.mlir = run_inside_function
