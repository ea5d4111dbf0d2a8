"""The header that a library's callers include."""

from collections.abc import Iterator

from tensorc.c_library.interface import Function, Interface, Member
from tensorc.c_library.names import comment
from tensorc.runtime import trees

MARK = "// Written by tc-compile"
"""How every such header begins."""

_C_TYPES = {
    "bool": "bool",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
    **{f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}

_TEMPLATE = """\
{mark}. It is replaced whenever the library is.
{library}
//
// Tensors are dense and row-major, and float16 and bfloat16 are passed as their bits.
// An output whose `data` is NULL gets new memory and its `shape`. Any other is written
// to `data`, and must turn out to have the `shape` that is given.
// Any number of threads may use one instance at once.
#ifndef TC_HEADER_{prefix}
#define TC_HEADER_{prefix}

#include <stdbool.h>
#include <stdint.h>

{common}
#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {prefix}_instance {prefix}_instance;

// `threads` is how many one call may use, or 0 for as many as this process may run.
tc_status {prefix}_create({prefix}_instance **instance, int threads, tc_error *error);
// No call may still be using the instance. Outputs outlive it.
void {prefix}_destroy({prefix}_instance *instance);
// Puts the tensors that persist between calls back as they were before the first.
void {prefix}_reset({prefix}_instance *instance);
// The name of the target whose code runs on this machine.
const char *{prefix}_target(const {prefix}_instance *instance);
// Frees the `data` that a call gave to an output.
void {prefix}_release(void *data);

{functions}
#ifdef __cplusplus
}}
#endif

#endif
"""


def header(interface: Interface, targets: list[str], common_types: str) -> str:
    lines = (line for x in interface.functions for line in _declare(x, interface.prefix))
    return _TEMPLATE.format(
        mark=MARK,
        library=comment(f"The interface of {interface.file_name}, for {', '.join(targets)}"),
        prefix=interface.prefix,
        common=common_types,
        functions="\n".join(lines),
    )


def prototype(function: Function, prefix: str) -> str:
    """C has no empty structures, so a function without inputs or outputs lacks that parameter."""
    parameters = [
        f"{prefix}_instance *instance",
        *([f"const {function.inputs_type} *inputs"] if function.inputs else []),
        *([f"{function.outputs_type} *outputs"] if function.outputs else []),
        "tc_error *error",
    ]
    return f"tc_status {function.name}(\n    " + ",\n    ".join(parameters) + ")"


def _declare(function: Function, prefix: str) -> Iterator[str]:
    for name, members in (
        (function.inputs_type, function.inputs),
        (function.outputs_type, function.outputs),
    ):
        if members:
            is_input = members is function.inputs
            yield "typedef struct {"
            yield from (f"  {_member(member, is_input)}" for member in members.values())
            yield f"}} {name};\n"
    entry = function.entry
    turns = " It uses state, so calls take turns." if entry.is_stateful else ""
    yield comment(f"Runs the entry point {entry.name}.{turns}")
    for label, leaf in trees.result_leaves(entry.signature.results):
        if leaf["kind"] == "constant":
            yield comment(f"Its result {label} is always {leaf['value']!r}.")
    yield f"{prototype(function, prefix)};\n"


def _member(member: Member, is_input: bool) -> str:
    element, rank = _C_TYPES[member.spec.dtype], len(member.spec.shape)
    if rank:
        const = "const " if is_input and not member.is_updated else ""
        type = f"struct {{ {const}{element} *data; int64_t shape[{rank}]; }} "
    else:
        type = f"{element} " if member.is_value else f"{element} *"
    note = f"{' and '.join(member.labels)}: {member.spec}"
    note += ", updated in place" if member.is_updated else ""
    return f"{type}{member.name};  {comment(note)}"
