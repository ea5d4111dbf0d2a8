"""From scf, vector and arith to the LLVM dialect, by upstream's passes, and on to LLVM IR."""

import contextlib
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import llvm
from mlir.passmanager import PassManager

from tensorc.dialects import model

_PASSES = [
    "cse",
    "arith-expand",
    "convert-scf-to-cf",
    "convert-vector-to-llvm",
    "convert-math-to-llvm",
    "convert-func-to-llvm",
    "convert-arith-to-llvm",
    "convert-cf-to-llvm",
    "convert-ub-to-llvm",
    "reconcile-unrealized-casts",
]


def lower_to_llvm(module: ir.Module) -> None:
    with without_recipes(module):
        PassManager.parse(f"builtin.module({','.join(_PASSES)})").run(module.operation)


def llvm_ir(module: ir.Module) -> str:
    with without_recipes(module):
        return str(llvm.translate_module_to_llvmir(module.operation))


@contextlib.contextmanager
def without_recipes(module: ir.Module) -> Iterator[None]:
    """Recipes stay in the tc dialect to the end, so upstream must not see them."""
    recipes = model.recipe_module(module)
    if recipes is not None:
        recipes.detach_from_parent()
    try:
        yield
    finally:
        if recipes is not None:
            ir.InsertionPoint.at_block_begin(module.body).insert(recipes)
