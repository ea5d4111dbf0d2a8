"""Changes that need no knowledge of a format, and the values that edits put into fields."""

import json

FLOATS = (0.0, -1.0, 1e-45, 0.5, 3.0, 1e9, 3e38, float("inf"), float("-inf"), float("nan"))
_INTEGERS = (
    0,
    -1,
    1,
    2,
    3,
    25,
    -7,
    1000,
    2**16,
    2**31 - 1,
    2**32,
    2**40,
    2**62,
    2**63 - 1,
    -(2**63),
)
_JSON = (None, True, "", "x", "\ud800", 1.5, [], [[]], {}, {"kind": "array"})


def truncate(content, header, draw):
    return content[: _position(content, header, draw)]


def flip(content, header, draw):
    changed = bytearray(content)
    for _ in range(draw.choice([1, 1, 1, 2, 8])):
        changed[_position(content, header, draw)] ^= draw.choice([1 << draw.randrange(8), 255])
    return bytes(changed)


def _position(content, header, draw):
    """Most are in the `header` bytes that come first, however much data follows."""
    return draw.randrange(header if draw.random() < 0.75 else len(content))


def integer(old, draw):
    """An int64 near `old`, or at an edge."""
    new = draw.choice([*_INTEGERS, old + 1, old + 1, old - 1, old - 1, old * 2, -old])
    return max(-(2**63), min(new, 2**63 - 1))


def edit_json(value, draw):
    """`value` with one part changed, dropped or repeated. Text that is JSON is opened too."""
    if isinstance(value, str) and value.startswith("{"):
        return json.dumps(edit_json(json.loads(value), draw))
    if isinstance(value, list | dict) and value and draw.random() < 0.95:
        changed = value.copy()
        key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if draw.random() < 0.9:
            changed[key] = edit_json(value[key], draw)
        elif isinstance(value, list) and draw.random() < 0.5:
            changed.append(value[key])
        else:
            del changed[key]
        return changed
    if type(value) is int and draw.random() < 0.7:
        return integer(value, draw)
    return draw.choice(_JSON)
