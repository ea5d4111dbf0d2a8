"""The C that is particular to one library: the tables of `native/library.h`, and its exports."""

import itertools
import string
from collections.abc import Iterable

from tensorc.c_library.header import prototype
from tensorc.c_library.interface import Function, Interface, Member
from tensorc.c_library.names import literal
from tensorc.c_library.weights import WeightLayout, byte_count
from tensorc.runtime.manifest import Manifest, TensorSpec, Variant

HEADER_NAME = "public.h"

_TEMPLATE = """\
#include "{header}"
#include "library.h"

{declarations}

const program library_program = {program};

tc_status {prefix}_create({prefix}_instance **self, int threads, tc_error *error) {{
  instance *created;
  tc_status status = library_create(self ? &created : NULL, threads, error);
  if (self) *self = (void *)created;
  return status;
}}
void {prefix}_destroy({prefix}_instance *self) {{ library_destroy((void *)self); }}
void {prefix}_reset({prefix}_instance *self) {{ library_reset((void *)self); }}
const char *{prefix}_target(const {prefix}_instance *self) {{
  return library_target((const void *)self);
}}
void {prefix}_release(void *data) {{ library_release(data); }}

{functions}
"""


def code_prefix(variant: int) -> str:
    """What keeps the symbols of a variant's code apart from the others'."""
    return f"variant{variant}."


def source(interface: Interface, manifest: Manifest, layout: WeightLayout) -> str:
    entries = manifest.entry_points
    specs = (spec for entry in entries for spec in (*entry.arguments, *entry.results))
    states = {spec.state: spec for spec in specs if spec.state is not None}
    initial = {spec.state: layout.offsets[spec.name] for spec in manifest.initial_state}
    state_rows = (
        _fields(bytes=byte_count(spec), initial_offset=initial.get(name, "NONE"))
        for name, spec in states.items()
    )
    variants = (_variant(n, x, len(entries), layout) for n, x in enumerate(manifest.variants))
    entry_points = (_entry_point(function, list(states)) for function in interface.functions)
    program = _fields(
        variants=_array("const variant", variants),
        entry_points=_array("const entry_point", entry_points),
        states=_array("const state_tensor", state_rows),
        variant_count=len(manifest.variants),
        state_count=len(states),
        weight_bytes=layout.size,
    )
    declarations = (
        f"entry_code code_{variant}_{n} __asm__({literal(code_prefix(variant) + entry.symbol)});"
        for variant in range(len(manifest.variants))
        for n, entry in enumerate(entries)
    )
    functions = (_define(n, x, interface.prefix) for n, x in enumerate(interface.functions))
    return _TEMPLATE.format(
        header=HEADER_NAME,
        declarations="\n".join(declarations),
        program=program,
        prefix=interface.prefix,
        functions="\n".join(functions),
    )


def _define(number: int, function: Function, prefix: str) -> str:
    inputs = "inputs" if function.inputs else "NULL"
    outputs = "outputs" if function.outputs else "NULL"
    call = f"library_run((void *)instance, {number}, {inputs}, {outputs}, error)"
    return f"{prototype(function, prefix)} {{\n  return {call};\n}}"


def _variant(number: int, variant: Variant, entry_count: int, layout: WeightLayout) -> str:
    return _fields(
        target=literal(variant.target),
        features=_array("const char *const", map(literal, sorted(variant.features))),
        code=_array("entry_code *const", (f"code_{number}_{n}" for n in range(entry_count))),
        checks=_array("const char *const", (literal(_printf_format(x)) for x in variant.checks)),
        weight_offsets=_array("const int64_t", (layout.offsets[x.name] for x in variant.weights)),
        weight_count=len(variant.weights),
        slot_count=variant.slot_count,
    )


def _printf_format(python_format: str) -> str:
    pieces = string.Formatter().parse(python_format)
    return "".join(x.replace("%", "%%") + "%lld" * (field is not None) for x, field, _, _ in pieces)


def _entry_point(function: Function, states: list[str]) -> str:
    entry, first_result = function.entry, len(function.entry.arguments)
    specs = [*entry.arguments, *entry.results]
    words = [0, *itertools.accumulate(1 + len(spec.shape) for spec in specs)]
    updates = {argument: first_result + result for argument, result in entry.signature.updates}
    tensors = []
    for n, spec in enumerate(specs):
        if n < first_result:
            name, place = spec.name, _place(function.inputs.get(n), function.inputs_type)
        else:
            member = function.outputs.get(n - first_result)
            name = member.labels[0] if member else spec.name
            place = _place(member, function.outputs_type)
        if spec.state is not None:
            place = {"passing": "STATE", "state": states.index(spec.state)}
        update = updates.get(n, "NONE")
        tensors.append(
            _fields(name=literal(name), **_type(spec), word=words[n], **place, update=update)
        )
    return _fields(
        tensors=_array("const tensor", tensors),
        argument_count=first_result,
        tensor_count=len(specs),
        word_count=words[-1],
        is_stateful=int(entry.is_stateful),
    )


def _type(spec: TensorSpec) -> dict[str, object]:
    sizes = (size if isinstance(size, int) else "DYNAMIC" for size in spec.shape)
    return {
        "dtype": literal(spec.dtype),
        "item_bytes": spec.numpy_dtype.itemsize,
        "rank": len(spec.shape),
        "shape": _array("const int64_t", sizes),
    }


def _place(member: Member | None, structure: str) -> dict[str, object]:
    if member is None:
        return {"passing": "HIDDEN"}
    place: dict[str, object] = {
        "passing": "BY_VALUE" if member.is_value else "BY_POINTER",
        "data_offset": f"offsetof({structure}, {member.name})",
    }
    if member.spec.shape:
        place["shape_offset"] = f"offsetof({structure}, {member.name}.shape)"
    return place


def _fields(**values: object) -> str:
    return "{" + ", ".join(f".{name} = {value}" for name, value in values.items()) + "}\n"


def _array(type: str, items: Iterable[object]) -> str:
    """With a last item of zeros, since C has no empty arrays."""
    return f"({type}[]){{{''.join(f'{item}, ' for item in items)}0}}"
