"""Our declarations of CUDA, HIP and DLPack, against the headers of their makers."""

import ctypes
import importlib.metadata
import re
import sys
from pathlib import Path

import pytest

from tensorc.lowering import toolchain
from tensorc.runtime import dlpack

SUPPORT = Path(__file__).parents[2] / "compiler/lowering/support"
INCLUDES = {
    "cuda": "#include <cuda.h>\n",
    "hip": "#define __HIP_PLATFORM_AMD__\n#include <hip/hip_runtime_api.h>\n",
}
# Its second version came with CUDA 12.8, and differs only in which pending errors it reports.
KEPT_FOR_OLDER_DRIVERS = {"cuEventElapsedTime"}


def installed_header(distribution, name):
    files = importlib.metadata.files(distribution)
    return next(Path(file.locate()) for file in files if file.name == name)


@pytest.fixture(params=INCLUDES)
def vendor(request):
    return request.param


@pytest.fixture
def compile_c(tmp_path):
    def run(source, *flags):
        (tmp_path / "check.c").write_text(source)
        toolchain.zig(tmp_path, "cc", f"-I{SUPPORT}", "-g0", *flags, "check.c", "-o", "check.out")
        return (tmp_path / "check.out").read_text()

    return run


@pytest.fixture
def with_vendor(vendor, compile_c):
    """Compiles C that has our list of functions, and all else from the vendor."""
    if vendor == "cuda":
        folder = installed_header("nvidia-cuda-runtime", "cuda.h").parent
    elif not (folder := Path(sys.prefix) / "hip-headers").exists():
        pytest.skip("`make pytest` fetches AMD's headers")
    start = f'{INCLUDES[vendor]}#define TC_VENDOR_TYPES\n#include "{vendor}_api.h"\n'
    return lambda source, *flags: compile_c(start + source, f"-I{folder}", *flags)


def ours(vendor):
    """The text of the list of functions, and of the types."""
    return (SUPPORT / f"{vendor}_api.h").read_text().split("#ifndef TC_VENDOR_TYPES")


def test_signatures(with_vendor):
    check = """
#define SAME(result, name, ...) _Static_assert( \\
    __builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)), #name " differs");
"""
    with_vendor(check + "TC_DRIVER_FUNCTIONS(SAME)", "-S")
    with pytest.raises(RuntimeError, match="abs differs"):
        with_vendor(check + "int abs(int); SAME(int, abs, long)", "-S")


def test_symbols_are_the_versions_that_the_header_selects(vendor, with_vendor):
    symbols = set(re.findall(r"^  X\([^,]+, (\w+),", ours(vendor)[0], re.MULTILINE))
    symbols -= KEPT_FOR_OLDER_DRIVERS
    names = " ".join(re.sub(r"(_v\d|R\d{4})$", "", symbol) for symbol in symbols)
    selected = with_vendor(f"SELECTED {names}", "-E").partition("SELECTED")[2].split()
    assert len(symbols) > 25
    assert set(selected) == symbols


def test_constants_and_layouts(vendor, with_vendor, compile_c):
    types = ours(vendor)[1]
    facts = re.findall(r"(\w+) = \d+", types)
    for name in re.findall(r"(?:\} |typedef [\w ]+ \*?)(\w+);", types):
        facts += [f"sizeof({name})", f"_Alignof({name})"]
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", types, re.DOTALL):
        for field in re.findall(r"\b(?!unused)(\w+)(?:\[\d+\])?[,;]", body):
            facts += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    source = f"const long long facts[] = {{{', '.join(f'1 + {fact}' for fact in facts)}}};"

    def values(assembly):
        numbers = re.findall(r"\.(?:quad|xword)\s+(\d+)", assembly)
        return dict(zip(facts, numbers, strict=True))

    assert len(facts) > 40
    own = compile_c(f'#include "{vendor}_api.h"\n{source}', "-S")
    assert values(own) == values(with_vendor(source, "-S"))


def test_dlpack(compile_c):
    nested = {"device_type": "device", "device_id": "device"}
    nested |= dict.fromkeys(["code", "bits", "lanes"], "dtype")
    nested |= dict.fromkeys(["major", "minor"], "version")
    renamed = {"manager": "manager_ctx", "tensor": "dl_tensor"}
    facts = [
        "offsetof(DLManagedTensor, dl_tensor) == offsetof(dl_managed, tensor)",
        "offsetof(DLManagedTensor, deleter) == offsetof(dl_managed, deleter)",
        f"kDLCPU == {dlpack.CPU} && kDLCUDAManaged == {dlpack.CUDA_MANAGED}",
        "kDLCUDA == {cuda} && kDLROCM == {rocm}".format(**dlpack.DEVICE_TYPES),
        "kDLCUDAHost == {1} && kDLROCMHost == {2}".format(*dlpack.HOST_DEVICE_TYPES),
        f"DLPACK_FLAG_BITMASK_READ_ONLY == {dlpack.READ_ONLY}",
        f"DLPACK_FLAG_BITMASK_IS_COPIED == {dlpack.IS_COPIED}",
    ]
    for code, kind in dlpack._KINDS.items():
        facts.append(f"kDL{'UInt' if kind == 'uint' else kind.title()} == {code}")
    for structure, in_c, theirs in [
        (dlpack.Tensor, "dl_tensor", "DLTensor"),
        (dlpack.Versioned, "dl_versioned", "DLManagedTensorVersioned"),
    ]:
        size = ctypes.sizeof(structure)
        facts += [f"sizeof({theirs}) == {size}", f"sizeof({in_c}) == {size}"]
        for field, _ in structure._fields_:
            path = f"{nested[field]}.{field}" if field in nested else renamed.get(field, field)
            offset = getattr(structure, field).offset
            facts.append(f"offsetof({theirs}, {path}) == {offset}")
            facts.append(f"offsetof({in_c}, {field}) == {offset}")
    header = installed_header("torch", "dlpack.h")
    checks = "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    assert "tc_export" in compile_c(f'#include "{header}"\n#include "dlpack.c"\n{checks}', "-S")
