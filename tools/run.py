"""tc-run: run a `.tcx` file on `.npy` files and numbers. It needs nothing of the compiler."""

import argparse
import io
import statistics
import sys
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorc.runtime import InputError, Program, trees
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.manifest import EntryPoint, TensorSpec
from tensorc.runtime.program import checked_threads, verify_used_weights
from tensorc.tools import info, process
from tensorc.tools.inputs import Array, parse_arguments, read_value

_BENCHMARK_SECONDS = 1.0
_BENCHMARK_CALLS = range(5, 10_000)
_SHOWN_ELEMENTS = 8


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tc-run", description="Run a compiled program.", allow_abbrev=False
    )
    parser.add_argument("model", metavar="MODEL.tcx")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a .npy file, a number, true or false; a nested input is named like batch.ids",
    )
    parser.add_argument("-o", "--output", metavar="OUT.npz", help="default: print a summary")
    parser.add_argument("--entry", metavar="NAME", help="default: main, or the first entry point")
    parser.add_argument("--threads", type=_thread_count, metavar="N")
    parser.add_argument("--benchmark", action="store_true", help="time calls for about a second")
    parser.add_argument(
        "--profile", metavar="TRACE.json", help="print each kernel's time; write a Perfetto trace"
    )
    parser.add_argument("--info", action="store_true", help="describe the file, and run nothing")
    parser.add_argument(
        "--no-verify-weights",
        dest="verify_weights",
        action="store_false",
        help="start sooner, by not comparing the weights with their checksums",
    )
    options, inputs = parse_arguments(parser, argv)
    if options.info:
        if inputs or options.output or options.entry or options.benchmark or options.profile:
            parser.error("--info runs nothing, so it takes no inputs, entry point or outputs")
        return process.run(parser.prog, lambda: _describe(options))
    return process.run(parser.prog, lambda: _run(options, inputs))


def _thread_count(text: str) -> int:
    try:
        return checked_threads(int(text))
    except (ValueError, InputError) as problem:
        raise argparse.ArgumentTypeError(str(problem)) from None


def _describe(options: argparse.Namespace) -> None:
    artifact = Artifact.open(options.model)
    if options.verify_weights:
        artifact.verify_weights(artifact.manifest.variants, checked_threads(options.threads))
    print(info.describe(artifact, options.verify_weights))


def _run(options: argparse.Namespace, inputs: Mapping[str, str]) -> None:
    artifact = Artifact.open(options.model)
    if options.verify_weights:
        verify_used_weights(artifact, options.threads)
    entries = {entry.name: entry for entry in artifact.manifest.entry_points}
    name = options.entry or ("main" if "main" in entries else next(iter(entries)))
    program = Program(artifact, options.threads)
    function = program.entry(name)
    signature = entries[name].signature
    slots = _input_slots(entries[name])
    values = _read_inputs(entries[name], slots, inputs)
    arguments = {
        parameter.name: trees.argument_from(parameter.tree, values)
        for parameter in signature.parameters
    }

    results = _name_results(signature.results, function(**arguments))
    updated = {slot for slot, _ in signature.updates}
    for input_name, slot in slots.items():
        if slot in updated:
            results[_unique(f"updated.{input_name}", results)] = np.asarray(values[slot])
    if options.output is None:
        for result_name, array in results.items():
            print(f"{result_name}: {_summary(array)}")
    else:
        _write_npz(options.output, results)
    if options.benchmark:
        print(_benchmark(lambda: function(**arguments)))
    if options.profile is not None:
        profile = program._profile(function, (), arguments)
        profile.save(options.profile)
        print(profile)


def _unique(name: str, taken: Mapping[str, object]) -> str:
    while name in taken:
        name += "_"
    return name


def _input_slots(entry: EntryPoint) -> dict[str, int]:
    slots: dict[str, int] = {}
    for parameter in entry.signature.parameters:
        for name, leaf in trees.leaves(parameter.tree, [parameter.name]):
            if "slot" in leaf:
                slots[_unique(name, slots)] = leaf["slot"]
    return slots


def _read_inputs(
    entry: EntryPoint, slots: Mapping[str, int], inputs: Mapping[str, str]
) -> dict[int, Any]:
    problems = [f"there is no input {name!r}" for name in inputs if name not in slots]
    problems += [f"input {name!r} is missing" for name in slots if name not in inputs]
    if problems:
        expected = [f"{name}: {entry.arguments[slot]}" for name, slot in slots.items()]
        raise InputError(
            f"{', '.join(problems)}; the program takes {', '.join(expected) or 'none'}"
        )
    values = {slots[name]: read_value(name, text) for name, text in inputs.items()}
    for slot, _ in entry.signature.updates:
        if slot in values and not entry.arguments[slot].shape:
            values[slot] = np.asarray(values[slot])
    return values


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flatten(item)
    else:
        yield value


def _name_results(tree: trees.Tree, returned: Any) -> dict[str, Array]:
    results: dict[str, Array] = {}
    for (name, _), value in zip(trees.result_leaves(tree), _flatten(returned), strict=True):
        if value is not None:
            results[_unique(name, results)] = np.asarray(value)
    return results


def _portable(array: Array) -> Array:
    """NumPy cannot read bfloat16 back from a file, and float32 holds every one of its values."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _write_npz(path: str, results: Mapping[str, Array]) -> None:
    # `np.savez` would add a suffix to the path, and cannot take a result named "file".
    # The archive is made in memory, because its writer seeks and `path` may be a pipe.
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _portable(array))
    with open(path, "wb") as file:
        file.write(content.getbuffer())


def _summary(array: Array) -> str:
    described = TensorSpec("", array.dtype.name, list(array.shape))
    array = _portable(array)
    if array.size <= _SHOWN_ELEMENTS:
        return f"{described} = {' '.join(map(str, array.flat))}".rstrip(" =")
    with np.errstate(all="ignore"):
        mean = array.mean(dtype=np.float64)
    style = ".6g" if array.dtype.kind == "f" else ""
    return f"{described} min {array.min():{style}}, mean {mean:.6g}, max {array.max():{style}}"


def _benchmark(call: Callable[[], object]) -> str:
    milliseconds: list[float] = []
    deadline = time.perf_counter() + _BENCHMARK_SECONDS
    for count in range(1, _BENCHMARK_CALLS.stop + 1):
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        milliseconds.append((end - start) * 1e3)
        if end > deadline and count >= _BENCHMARK_CALLS.start:
            break
    median, best = statistics.median(milliseconds), min(milliseconds)
    return f"{len(milliseconds)} calls: median {median:.4f} ms, best {best:.4f} ms"


if __name__ == "__main__":
    sys.exit(main())
