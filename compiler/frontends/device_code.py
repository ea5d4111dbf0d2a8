"""Which kernels a PTX or cubin file has, and how wide their parameters are.

The driver reads as many parameters as the kernel has, whatever it was declared with.
"""

import re
import struct
from collections.abc import Iterator

from tensorc.dialects.declarations import Declaration
from tensorc.dialects.diagnostics import InvalidOp

_ELF = b"\x7fELF"
_CUDA_MACHINE = 190
_INFO = ".nv.info."
_SIZED_RECORD, _PARAMETER_RECORD = 4, 0x17

_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^()]*)\))?")
_TYPE = re.compile(r"\.[bsuf](\d+)\b")
_COUNT = re.compile(r"\[\s*(\d+)\s*\]")


def checked_image(content: bytes, declared: Declaration) -> bytes:
    """What the driver is given for a file, if that has the kernel as it is declared."""
    if content.startswith(_ELF):
        kernels = _cubin_kernels(content)
    else:
        # Tools may end PTX with a NUL, and editors begin it with a byte order mark.
        content = content.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")
        kernels = _ptx_kernels(content)
    if declared.name not in kernels:
        raise InvalidOp(f"it has no kernel {declared.name}, only {', '.join(kernels) or 'others'}")
    found = kernels[declared.name]
    wanted = [8 if x.is_pointer else x.dtype.itemsize for x in declared.parameters]
    if found != wanted:
        raise InvalidOp(
            f"the parameters of its {declared.name} have {found} bytes, and those of the "
            f"declaration {wanted}"
        )
    return content


def _ptx_kernels(content: bytes) -> dict[str, list[int]]:
    text = _COMMENT.sub(" ", content.decode("latin-1"))
    if b"\0" in content or not text.lstrip().startswith(".version"):
        raise InvalidOp("it is neither PTX nor a cubin; make one with nvcc -ptx or nvcc -cubin")
    return {
        name: [_ptx_bytes(parameter) for parameter in listed.split(",") if parameter.strip()]
        for name, listed in _ENTRY.findall(text)
    }


def _ptx_bytes(parameter: str) -> int:
    type, count = _TYPE.search(parameter), _COUNT.search(parameter)
    return (int(type[1]) // 8 if type else 0) * (int(count[1]) if count else 1)


def _cubin_kernels(content: bytes) -> dict[str, list[int]]:
    try:
        if struct.unpack_from("<H", content, 18) != (_CUDA_MACHINE,):
            raise InvalidOp("it is an ELF file, but no cubin; make one with nvcc -cubin")
        return {
            name.removeprefix(_INFO): [size for _, size in sorted(_cubin_parameters(section))]
            for name, section in _sections(content)
            if name.startswith(_INFO)
        }
    except (struct.error, IndexError, ValueError):
        raise InvalidOp("it is a cubin that is truncated or damaged") from None


def _sections(content: bytes) -> Iterator[tuple[str, bytes]]:
    segments, table, _, _, segment_bytes, segment_count, stride, count, names = struct.unpack_from(
        "<QQIHHHHHH", content, 32
    )
    # The driver is not told the image's length, and would read past the end.
    if max(segments + segment_bytes * segment_count, table + stride * count) > len(content):
        raise ValueError
    headers = [struct.unpack_from("<I20xQQ", content, table + n * stride) for n in range(count)]
    for name, offset, size in headers:
        start = headers[names][1] + name
        text = content[start : content.index(0, start)].decode("latin-1")
        yield text, content[offset : offset + size]


def _cubin_parameters(section: bytes) -> Iterator[tuple[int, int]]:
    """(position, bytes) of each. NVIDIA does not document this; a test holds it against ptxas."""
    offset = 0
    while offset < len(section):
        form, attribute, length = struct.unpack_from("<BBH", section, offset)
        if (form, attribute) == (_SIZED_RECORD, _PARAMETER_RECORD):
            position, flags = struct.unpack_from("<4xH2xI", section, offset + 4)
            yield position, flags >> 18
        offset += 4 + (length if form == _SIZED_RECORD else 0)
