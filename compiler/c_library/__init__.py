"""A program as a shared library and a header, for C and C++. docs/c-library.md is the contract."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tensorc import pipeline
from tensorc.c_library import header, interface, linking, tables
from tensorc.c_library.weights import WeightLayout
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import Model
from tensorc.lowering import host, llvm, parts, toolchain
from tensorc.lowering.targets import CpuTarget, Target, find_targets
from tensorc.runtime.artifact import replacing
from tensorc.runtime.manifest import Manifest

_FILE_NAME = re.compile(r"(?:lib)?(.+)\.so(?:\.[0-9]+)*", re.DOTALL)


def check_request(target: str, library: Path) -> None:
    """Refuse what can be refused before the model is read."""
    _machine(find_targets(target))
    path = _header_path(library)
    if not os.path.lexists(path):
        return
    if path.is_file():
        with open(path, "rb") as file:
            if file.read(len(header.MARK)) == header.MARK.encode():
                return
    raise CompileError(f"the header of {library} would replace {path}; choose another name")


def write(model: Model, options: pipeline.Options, library: Path) -> None:
    """Write `library`, and its header beside it. A failure leaves the old ones as they were."""
    check_request(options.target, library)
    with ThreadPoolExecutor(1) as background:
        # This takes clang a while, during which Python has the passes to run.
        background.submit(linking.shared_objects, _machine(find_targets(options.target)))
        lowered = pipeline.lower(model, options)
    manifest = lowered.manifest
    _refuse_foreign_functions(manifest)
    # A module that was already lowered has a target of its own.
    targets = list(map(host.target_of, lowered.modules))
    machine = _machine(targets)

    exports = interface.describe(manifest, library.name, _stem(library))
    common_types = linking.native_files()["common.h"].decode()
    header_text = header.header(exports, [target.name for target in targets], common_types)
    layout = WeightLayout(manifest.weights)
    source = tables.source(exports, manifest, layout)
    objects = [linking.compile_tables(source, header_text, machine)]
    for number, (module, target) in enumerate(zip(lowered.modules, targets, strict=True)):
        code = parts.prefixed(llvm.llvm_ir(module), tables.code_prefix(number))
        objects += toolchain.object_files(code, target.host)
    linked = linking.link(exports, [*objects, *linking.shared_objects(machine)])

    with replacing(_header_path(library)) as header_file:
        header_file.write(header_text.encode())
        header_file.flush()
        with replacing(library) as file:
            file.write(linking.before_weights(linked, layout.size))
            layout.write(file, lowered.weight)
            # Executable for whoever may read it, as linkers leave it.
            mode = os.fstat(file.fileno()).st_mode
            os.fchmod(file.fileno(), mode | (mode & 0o444) >> 2)


def _stem(library: Path) -> str:
    found = _FILE_NAME.fullmatch(library.name)
    if found is None:
        raise CompileError(f"cannot write {library}: name a C library like libmodel.so")
    return found[1]


def _header_path(library: Path) -> Path:
    return library.with_name(f"{_stem(library)}.h")


def _machine(targets: list[Target]) -> str:
    for target in targets:
        if not isinstance(target, CpuTarget):
            raise CompileError(f"a C library is for CPUs, and {target.name} is a GPU")
    machines = sorted({target.host.machine for target in targets})
    if len(machines) > 1:
        raise CompileError(f"a C library holds code for {' or '.join(machines)}; make one for each")
    return machines[0]


def _refuse_foreign_functions(manifest: Manifest) -> None:
    foreign = {f"{x.symbol} in {x.library}" for each in manifest.variants for x in each.externs}
    if foreign:
        raise CompileError(
            f"a C library depends on libc and libm alone, so it cannot call "
            f"{', '.join(sorted(foreign))}; compile to a .tcx file instead"
        )
