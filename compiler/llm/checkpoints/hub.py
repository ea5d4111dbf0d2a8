"""Downloads the files that a model needs from the Hugging Face hub, into that library's cache."""

import contextlib
import glob
import posixpath
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from tensorc.llm.checkpoints import layout
from tensorc.llm.checkpoints.checkpoint import CheckpointError


def download(repository: str, file: str | None) -> Path:
    """`file` is a file or a folder in the repository."""
    # The library's failures come from its HTTP client too, and share no base but `Exception`.
    with contextlib.suppress(Exception):
        names = [entry.path for entry in huggingface_hub.get_cached_repo_tree(repository)]
        return _gather(repository, file, names, is_cached=True)
    try:
        names = huggingface_hub.list_repo_files(repository)
    except Exception as problem:
        # Other libraries fill the cache without the listing that shows it to be complete.
        with contextlib.suppress(OSError, ValueError):
            return layout.entry_file(_fetch(repository, [], is_cached=True) / (file or ""))
        raise _explain(repository, problem) from None
    try:
        return _gather(repository, file, names, is_cached=False)
    except CheckpointError:
        raise
    except Exception as problem:
        raise _explain(repository, problem) from None


def _gather(repository: str, file: str | None, names: list[str], is_cached: bool) -> Path:
    folder, entry = posixpath.split(_entry_name(repository, file, names))

    def fetch(wanted: list[str]) -> Path:
        paths = [posixpath.join(folder, name) for name in wanted]
        return _fetch(repository, paths, is_cached) / folder / entry

    if entry.endswith(".gguf"):
        path = fetch(layout.part_names(entry))
    else:
        path = fetch([entry, *layout.COMPANIONS])
    if entry.endswith(layout.INDEX):
        path = fetch([entry, *layout.COMPANIONS, *layout.shard_names(path)])
    return layout.entry_file(path)


def _fetch(repository: str, names: list[str], is_cached: bool) -> Path:
    patterns = list(map(glob.escape, names))
    return Path(
        huggingface_hub.snapshot_download(
            repository, allow_patterns=patterns, local_files_only=is_cached
        )
    )


def _entry_name(repository: str, file: str | None, names: list[str]) -> str:
    where = posixpath.join(repository, file or "").rstrip("/")
    if file is not None and file in names:
        folder, name = posixpath.split(file)
        return posixpath.join(folder, layout.choose([name], where))
    prefix = f"{file.rstrip('/')}/" if file else ""
    inside = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    if file and not inside:
        models = ", ".join(name for name in names if name.endswith(layout.WEIGHTS)) or "none"
        raise CheckpointError(f"{repository} has no file {file!r}. Its models are: {models}")
    # Large GGUF files are kept in a folder each. Other folders hold exports and older copies.
    return prefix + layout.choose([x for x in inside if "/" not in x or x.endswith(".gguf")], where)


def _explain(repository: str, problem: Exception) -> CheckpointError:
    if isinstance(problem, errors.GatedRepoError):
        return CheckpointError(
            f"{repository} is gated: accept its terms on its page of the Hugging Face hub, "
            "and sign in with `hf auth login`"
        )
    if isinstance(problem, errors.RepositoryNotFoundError | errors.HFValidationError):
        return CheckpointError(
            f"{repository!r} is no file or folder, and no model on the Hugging Face hub. "
            "If it is private, sign in with `hf auth login`"
        )
    reason = str(problem).strip().partition("\n")[0] or type(problem).__name__
    return CheckpointError(
        f"{repository!r} is no file or folder, and cannot be downloaded from the Hugging Face hub: "
        f"{reason}"
    )
