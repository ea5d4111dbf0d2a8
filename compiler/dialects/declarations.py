"""The declaration of a foreign function: a C prototype whose arrays have sizes.

    status int solve(int n, const double a[n][n], inout double b[n], scratch int pivots[n])

docs/extern.md has the grammar. Saved modules hold this text, so what it means must never change.
"""

import ast
import enum
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tensorc.dialects import types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import DType
from tensorc.runtime.arrays import dtype_named

MAX_CHARACTERS = 4096
MAX_EXPRESSION_CHARACTERS = 200
MAX_PARAMETERS = 128
LAUNCH_SIZES = 7
"""Three of the grid, three of a block, and the bytes of shared memory."""

# Linux on x86-64 and aarch64, and CUDA there, agree on these widths.
_SPELLINGS = {
    "bool": ["bool", "_Bool"],
    "int8": ["char", "signed char"],
    "uint8": ["unsigned char"],
    "int16": ["short", "short int"],
    "uint16": ["unsigned short", "unsigned short int"],
    "int32": ["int"],
    "uint32": ["unsigned", "unsigned int"],
    "int64": ["long", "long int", "long long", "long long int", "ssize_t", "ptrdiff_t"],
    "uint64": ["unsigned long", "unsigned long int", "unsigned long long", "size_t"],
    "float16": ["_Float16", "half", "__half"],
    "bfloat16": ["__bf16", "__nv_bfloat16"],
    "float32": ["float"],
    "float64": ["double"],
}
_DTYPES = {spelling: name for name, found in _SPELLINGS.items() for spelling in found}
_DTYPES |= {f"{name}_t": name for name in _SPELLINGS if "int" in name}

_IGNORED = re.compile(r'/\*.*?\*/|\b(?:restrict|__restrict|__restrict__)\b|\bextern\b(?: "C")?')
_PROTOTYPE = re.compile(r"([\w ]+) ([A-Za-z_][\w$]*) ?\((.*)\) ?;?", re.ASCII)
_PARAMETER = re.compile(
    r"([\w ]+?) ?([ &]|\*[* ]*?(?:const )?) ?([A-Za-z_]\w*) ?((?:\[[^][]*\] ?)*)(?:= ?(.+))?",
    re.ASCII,
)
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)
_TRUTHS = {"false": "0", "true": "1"}


class Role(enum.Enum):
    INPUT = "an array or a number from the caller"
    SIZE = "an integer from the caller, which sizes depend on"
    UPDATED = "an array from the caller, which the function changes"
    RESULT = "returned to the caller"
    SCRATCH = "memory for the function's own use"
    STATUS = "an integer that must end as zero"
    INFERRED = "an integer that is the size of an input's axis"
    FIXED = "a number that the declaration gives"
    NULL = "a null pointer"


_MARKED = {"const": Role.INPUT, "inout": Role.UPDATED, "scratch": Role.SCRATCH}
_MARKED |= {"status": Role.STATUS}


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    role: Role
    dtype: DType
    is_pointer: bool = False
    shape: tuple[ast.expr, ...] = ()
    value: ast.expr | float | None = None
    """Of a fixed integer or float."""

    @property
    def is_number(self) -> bool:
        """Whether the function only reads one element, which a caller may give as any number."""
        return not self.shape and self.role in (Role.INPUT, Role.SIZE)


@dataclass(frozen=True, eq=False)
class Declaration:
    name: str
    parameters: tuple[Parameter, ...]
    returned: Parameter | None
    launch: tuple[ast.expr, ...]
    """Empty for a C function."""

    @property
    def is_kernel(self) -> bool:
        return bool(self.launch)

    def having(self, *roles: Role) -> list[Parameter]:
        """The return value comes first."""
        return [x for x in (self.returned, *self.parameters) if x and x.role in roles]

    @property
    def arguments(self) -> list[Parameter]:
        """What a caller passes."""
        return self.having(Role.INPUT, Role.SIZE, Role.UPDATED)

    @property
    def operands(self) -> list[Parameter]:
        """The op's tensor operands."""
        return self.having(Role.INPUT, Role.UPDATED)

    @property
    def results(self) -> list[Parameter]:
        """The op's results: all that the function writes."""
        return self.having(Role.RESULT, Role.UPDATED, Role.SCRATCH, Role.STATUS)

    def failure(self, status: Parameter) -> str:
        """With a `{}` for the status."""
        how = "returned" if status is self.returned else f"set {status.name} to"
        return f"{self.name} failed: it {how} {{}}"


@functools.lru_cache(maxsize=1024)
def parse(text: str, launch: str) -> Declaration:
    """`launch` is empty, or has `LAUNCH_SIZES` expressions with semicolons between them."""
    if len(text) > MAX_CHARACTERS:
        raise InvalidOp(f"a declaration has at most {MAX_CHARACTERS} characters")
    plain = " ".join(_IGNORED.sub(" ", " ".join(text.split())).split())
    if not (found := _PROTOTYPE.fullmatch(plain)):
        example = "void f(int n, const float x[n], float y[n])"
        raise InvalidOp(f"cannot read {plain!r}; write a declaration like {example!r}")
    words, name = found[1].split(), found[2]
    try:
        listed = [] if found[3].strip() in ("", "void") else list(_split(found[3]))
        if len(listed) > MAX_PARAMETERS:
            raise InvalidOp(f"there are more than {MAX_PARAMETERS} parameters")
        sizes = tuple(map(_expression, launch.split(";"))) if launch else ()
        if len(sizes) != LAUNCH_SIZES * ("__global__" in words):
            raise InvalidOp("a `__global__` kernel needs a grid and a block, and nothing else does")
        parameters = _with_sizes(list(map(_parameter, listed)), sizes)
        declared = Declaration(name, tuple(parameters), _returned(words), sizes)
        _check_passing(declared)
    except InvalidOp as problem:
        raise InvalidOp(f"in the declaration of {name}: {problem}") from None
    return declared


def _split(text: str) -> Iterator[str]:
    """At the commas outside brackets and quotes."""
    depth = start = 0
    for token in re.finditer(r"'.'|[][(),]", text):
        depth += (token[0] in "[(") - (token[0] in "])")
        if token[0] == "," and not depth:
            yield text[start : token.start()].strip()
            start = token.end()
    yield text[start:].strip()


def _dtype(words: Sequence[str]) -> DType:
    if (spelling := " ".join(words)) not in _DTYPES:
        raise InvalidOp(f"{spelling!r} is no known type; use one such as float, int or uint8_t")
    return dtype_named(_DTYPES[spelling])


def _returned(words: Sequence[str]) -> Parameter | None:
    spelling = [word for word in words if word not in ("__global__", "status")]
    role = Role.STATUS if "status" in words else Role.RESULT
    if spelling == ["void"] and role is Role.RESULT:
        return None
    if "__global__" in words:
        raise InvalidOp("a kernel returns void; its status can be a parameter, `status int &s`")
    return Parameter("the return value", role, _dtype(spelling))


def _parameter(text: str) -> Parameter:
    if not (found := _PARAMETER.fullmatch(text)):
        raise InvalidOp(f"cannot read the parameter {text!r}; it needs a type and a name")
    words, mark, name, axes, value = found[1].split(), found[2][0], *found.groups()[2:]
    if mark == "*":
        if axes or value not in ("NULL", "nullptr"):
            raise InvalidOp(
                f"{text!r} does not say how many elements there are; write {name}[n] for an "
                f"array, &{name} for one element, or *{name} = NULL"
            )
        return Parameter(name, Role.NULL, types.I64, is_pointer=True)
    marks = [word for word in words if word in _MARKED]
    dtype = _dtype([word for word in words if word not in _MARKED])
    shape = tuple(map(_expression, re.findall(r"\[(.*?)\]", axes)))
    is_pointer = bool(shape) or mark == "&"
    role = _MARKED[marks[0]] if marks else Role.RESULT if is_pointer else Role.INPUT
    if len(marks) > 1 or (shape and mark == "&"):
        raise InvalidOp(f"{text!r} may have one of {', '.join(_MARKED)}, and either & or sizes")
    if role is not Role.INPUT and not is_pointer:
        raise InvalidOp(f"{name} is written, so it needs sizes or a &")
    if value is None:
        return Parameter(name, role, dtype, is_pointer, shape)
    if shape or role is not Role.INPUT:
        raise InvalidOp(f"{name} cannot have a value; only a number or a const & can")
    return Parameter(name, Role.FIXED, dtype, is_pointer, value=_value(value, dtype))


def _value(text: str, dtype: DType) -> ast.expr | float:
    if not types.is_float(dtype):
        is_character = len(text) == 3 and text[0] == text[2] == "'"
        return _expression(str(ord(text[1])) if is_character else _TRUTHS.get(text, text))
    try:
        return float(re.sub(r"(?<=[\d.])f$", "", text))
    except ValueError:
        raise InvalidOp(f"the value of a float must be a plain number, got {text!r}") from None


def _expression(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_CHARACTERS:
        raise InvalidOp(f"a size has at most {MAX_EXPRESSION_CHARACTERS} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        if _is_size(tree):
            return tree
    except (SyntaxError, ValueError):
        pass
    raise InvalidOp(
        f"{text.strip()!r} is no size; use integers and names with + - * // % min(a, b) max(a, b)"
    )


def _is_size(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value):
            return type(value) is int
        case ast.UnaryOp(ast.USub(), operand):
            return _is_size(operand)
        case ast.BinOp(left, operator, right):
            return isinstance(operator, _OPERATORS) and _is_size(left) and _is_size(right)
        case ast.Call(ast.Name("min" | "max"), [left, right], []):
            return _is_size(left) and _is_size(right)
    return isinstance(node, ast.Name)


def _names(*expressions: ast.expr) -> set[str]:
    nodes = [node for expression in expressions for node in ast.walk(expression)]
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in functions}


def _with_sizes(parameters: list[Parameter], launch: Sequence[ast.expr]) -> list[Parameter]:
    """Tell which integers come from the inputs' axes, and which others the sizes need."""
    by_name = {x.name: x for x in parameters}
    if len(by_name) < len(parameters):
        raise InvalidOp("two parameters have one name")
    fixed = {x.name: x.value for x in parameters if isinstance(x.value, ast.expr)}
    inputs = [x for x in parameters if x.role in (Role.INPUT, Role.UPDATED)]
    axes = {size.id for x in inputs for size in x.shape if isinstance(size, ast.Name)}
    used = _names(*launch, *fixed.values(), *(size for x in parameters for size in x.shape))
    for name in sorted(used):
        found = by_name.get(name)
        if found is None and name not in axes:
            raise InvalidOp(f"{name} is neither a parameter nor the size of an input's axis")
        if found and not (found.dtype.kind in "iu" and (found.is_number or name in fixed)):
            raise InvalidOp(f"{name} is used in a size, so it must be an integer that is only read")
    later = set(fixed)
    for name, value in fixed.items():
        if early := _names(value) & later:
            raise InvalidOp(f"the value of {name} uses {min(early)}, which has none yet")
        later.remove(name)
    roles = dict.fromkeys(used, Role.SIZE) | dict.fromkeys(axes, Role.INFERRED)
    return [replace(x, role=roles.get(x.name, x.role)) if x.is_number else x for x in parameters]


def _check_passing(declared: Declaration) -> None:
    for x in declared.having(*Role):
        if x.role is Role.STATUS and (x.shape or x.dtype.kind not in "iu"):
            raise InvalidOp(f"{x.name} is a status, so it must be one integer")
        if types.is_half(x.dtype) and not x.is_pointer and not declared.is_kernel:
            raise InvalidOp(f"{x.name} is a {x.dtype}, which C functions take only by pointer")
        is_in_host = x.role in (Role.SIZE, Role.INFERRED, Role.FIXED)
        if declared.is_kernel and x.is_pointer and is_in_host:
            raise InvalidOp(f"{x.name} is a size or is fixed, so a kernel takes it by value")
