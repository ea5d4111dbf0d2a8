"""Which files make up a model. The same rules pick from a folder and from a hub's listing."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tensorc.llm.checkpoints.checkpoint import CheckpointError

INDEX = ".safetensors.index.json"
WEIGHTS = (INDEX, ".safetensors", ".npz", ".gguf")
"""Endings, in the order of preference."""
PICKLES = (".bin", ".bin.index.json", ".pt", ".pth", ".ckpt", ".pkl")
COMPANIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
"""What is read beside safetensors or `.npz`. A GGUF file holds all of it."""

_PART = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<ending>\.\w+)", re.S)
_LFS_POINTER = b"version https://git-lfs"


def entry_file(path: Path) -> Path:
    """The file that stands for the model: its weights, their first part, or their index."""
    if path.name == "config.json":
        path = path.parent
    if path.is_dir():
        path = path / choose([file.name for file in path.iterdir()], str(path))
    path = path.with_name(_entry_name(path.name))
    start = _first_bytes(path)
    if not path.name.endswith(WEIGHTS) and not start.startswith(b"GGUF"):
        raise _no_weights([path.name], str(path))
    return path


def choose(names: Collection[str], where: str) -> str:
    """The entry file among a folder's."""
    for usual in ("model.safetensors", f"model{INDEX}"):
        if usual in names:
            return usual
    for ending in WEIGHTS:
        # Hidden files include the `._name` twins that macOS leaves on other file systems.
        found = {_entry_name(x) for x in names if x.endswith(ending) and not x.startswith(".")}
        if len(found) > 1:
            raise CheckpointError(
                f"{where} holds several models; name one, as in {where}/{min(found)}. "
                f"There are: {', '.join(sorted(found))}"
            )
        if found:
            return found.pop()
    raise _no_weights(names, where)


def is_gguf(entry: Path) -> bool:
    """By its content too, since model stores name files by their hash."""
    return entry.suffix == ".gguf" or _first_bytes(entry).startswith(b"GGUF")


def part_names(name: str) -> list[str]:
    """All the parts of a split GGUF file, from the name of one."""
    if not (part := _PART.fullmatch(name)) or not int(part["count"]):
        return [name]
    numbers = range(1, int(part["count"]) + 1)
    return [f"{part['stem']}-{n:05}-of-{part['count']}{part['ending']}" for n in numbers]


def gguf_parts(entry: Path) -> tuple[Path, ...]:
    return _all_present(entry, part_names(entry.name))


def shard_names(index: Path) -> list[str]:
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not places:
        raise CheckpointError(f"{index} has no weight_map")
    for name in places.values():
        if not isinstance(name, str) or not name.isprintable() or "/" in name or not name:
            raise CheckpointError(f"{index} names the shard {name!r}, which is no file beside it")
    return sorted(set(places.values()))


def shards(entry: Path) -> tuple[Path, ...]:
    return _all_present(entry, shard_names(entry)) if entry.name.endswith(INDEX) else (entry,)


def companions(entry: Path) -> tuple[Path, ...]:
    found = tuple(path for path in map(entry.with_name, COMPANIONS) if path.exists())
    if entry.with_name("config.json") not in found:
        raise CheckpointError(f"there is no config.json beside {entry}, to say what model it is")
    return found


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as problem:
        raise CheckpointError(f"{path} is not valid JSON: {problem}") from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} should hold a JSON object")
    return content


def _entry_name(name: str) -> str:
    part = _PART.fullmatch(name)
    if part and part["ending"] == ".safetensors":
        return part["stem"] + INDEX
    return part_names(name)[0] if name.endswith(".gguf") else name


def _first_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise CheckpointError(f"{path} is not a regular file")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise CheckpointError(f"{path} is a Git LFS pointer, not the file; run `git lfs pull`")
    return start


def _all_present(entry: Path, names: list[str]) -> tuple[Path, ...]:
    paths = tuple(entry.parent / name for name in names)
    if missing := [path.name for path in paths if not path.exists()]:
        shown = ", ".join(missing[:5]) + (", ..." if missing[5:] else "")
        raise CheckpointError(
            f"{entry.parent} lacks {len(missing)} of the model's {len(paths)} shards: {shown}"
        )
    for path in paths:
        _first_bytes(path)
    return paths


def _no_weights(names: Collection[str], where: str) -> CheckpointError:
    if pickles := sorted(name for name in names if name.endswith(PICKLES)):
        return CheckpointError(
            f"{where} has its weights only as a pickle ({pickles[0]}), which can run any code when "
            "it is read; save the model as safetensors, as transformers' save_pretrained does"
        )
    return CheckpointError(f"{where} holds no model as safetensors, .npz or GGUF")
