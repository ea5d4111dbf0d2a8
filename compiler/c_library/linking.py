"""Link a library without its weights, and then make room for them at its end.

The weights' segment has the highest address, so code reaches all else, and its start, with 32-bit
offsets however large it is. Neither the linker nor the cache ever sees a weight.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorc.c_library import tables
from tensorc.c_library.interface import Interface
from tensorc.lowering import toolchain
from tensorc.lowering.support_library import support_object
from tensorc.runtime.artifact import ALIGNMENT

HUGE_PAGE = 2 << 20
_WORTH_HUGE_PAGES = 8 * HUGE_PAGE
_SOURCES = ("instances.c", "calls.c", "machine.c", "messages.c")
# Until a variant is chosen, nothing may run that the oldest processor lacks.
_C_FLAGS = ("-mcpu=baseline", "-ffunction-sections", "-fdata-sections")
_LINK_FLAGS = ("-Bsymbolic", "-znow", "-zdefs", "--gc-sections", "--eh-frame-hdr")

_PT_LOAD = 1
_TABLES = struct.Struct("<32xQQ8xH2xH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")


class _Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def native_files() -> dict[str, bytes]:
    own = toolchain.package_files("tensorc.c_library", "native")
    return toolchain.package_files("tensorc.lowering", "support") | own


def shared_objects(machine: str) -> list[bytes]:
    """What every library for `machine` is linked from."""
    runtime = toolchain.compile_c(native_files(), _SOURCES, machine, _C_FLAGS)
    return [runtime, support_object("cpu", machine), *toolchain.system_libraries(machine)]


def compile_tables(source: str, header: str, machine: str) -> bytes:
    files = {"tables.c": source.encode(), tables.HEADER_NAME: header.encode()}
    return toolchain.compile_c(native_files() | files, ["tables.c"], machine, _C_FLAGS)


def link(interface: Interface, objects: Sequence[bytes]) -> bytes:
    # The linker takes a file that is no object for a script.
    script = _script(interface.versions).encode()
    return toolchain.link([*objects, script], [*_LINK_FLAGS, f"--soname={interface.file_name}"])


def _script(versions: Mapping[str, Sequence[str]]) -> str:
    nodes = (f"{name} {{ global: {'; '.join(x)}; local: *; }};" for name, x in versions.items())
    section = f".tc_weights ALIGN({HUGE_PAGE}) : {{ KEEP(*(.tc_weights)) }}"
    return f"SECTIONS {{ {section} }} INSERT AFTER .bss;\nVERSION {{ {' '.join(nodes)} }}\n"


def before_weights(library: bytes, weight_bytes: int) -> bytes:
    """The start of the file, with headers that say that so many bytes of weights follow it."""
    image = bytearray(library)
    segments_at, sections_at, segment_count, section_count = _TABLES.unpack_from(image)
    places = (segments_at + n * _SEGMENT.size for n in range(segment_count))
    segments = {at: _Segment(*_SEGMENT.unpack_from(image, at)) for at in places}
    at = max(segments, key=lambda at: (segments[at].type == _PT_LOAD, segments[at].address))
    last = segments[at]
    assert last.memory_size == 1 and last.address % HUGE_PAGE == 0, "it holds the stand-in alone"
    alignment = HUGE_PAGE if weight_bytes >= _WORTH_HUGE_PAGES else last.alignment
    image += bytes(-len(image) % alignment)
    grown = last._replace(
        offset=len(image), file_size=weight_bytes, memory_size=weight_bytes, alignment=alignment
    )
    _SEGMENT.pack_into(image, at, *grown)
    # Tools such as strip keep only what a section accounts for.
    for at in (sections_at + n * _SECTION.size for n in range(section_count)):
        section = _Section(*_SECTION.unpack_from(image, at))
        if section.address == last.address:
            section = section._replace(offset=len(image), size=weight_bytes, alignment=ALIGNMENT)
            _SECTION.pack_into(image, at, *section)
    return bytes(image)
