"""What `tc-run --info` says of an artifact. None of its code is loaded."""

from collections.abc import Iterator

from tensorc.runtime import machine, trees
from tensorc.runtime.artifact import FORMAT_VERSION, Artifact, library_names
from tensorc.runtime.manifest import EntryPoint, Variant
from tensorc.runtime.profiles import printable


def describe(artifact: Artifact, has_verified_weights: bool) -> str:
    return "\n".join(map(printable, _lines(artifact, has_verified_weights)))


def _lines(artifact: Artifact, has_verified_weights: bool) -> Iterator[str]:
    manifest = artifact.manifest
    verified = "all checksums match" if has_verified_weights else "weights not verified"
    yield f"format {FORMAT_VERSION}, {_size(artifact.byte_count)}, {verified}"
    for entry in manifest.entry_points:
        yield f"entry point {entry.name}"
        yield from (f"  {line}" for line in _entry_lines(entry))
    usable = [variant for variant in manifest.variants if machine.obstacle(variant) is None]
    for variant in manifest.variants:
        yield f"target {variant.target}: {_standing(variant, usable)}"
        yield from (f"  {line}" for line in _variant_lines(artifact, variant))
    for name, content in artifact.attachments.items():
        yield f"attachment {name}: {_size(len(content))}"
    yield from (f"remark: {remark}" for remark in manifest.remarks)


def _entry_lines(entry: EntryPoint) -> Iterator[str]:
    updated = {slot for slot, _ in entry.signature.updates}
    for parameter in entry.signature.parameters:
        for name, leaf in trees.leaves(parameter.tree, [parameter.name]):
            if "slot" in leaf:
                in_place = ", updated in place" * (leaf["slot"] in updated)
                yield f"input {name}: {entry.arguments[leaf['slot']]}{in_place}"
            else:
                yield f"compiled in {name}: {leaf['fingerprint']}"
    for name, leaf in trees.result_leaves(entry.signature.results):
        content = entry.results[leaf["slot"]] if "slot" in leaf else repr(leaf["value"])
        yield f"result {name}: {content}"
    state = {spec.state: spec for spec in (*entry.arguments, *entry.results) if spec.state}
    yield from (f"state {name}: {spec}" for name, spec in state.items())


def _standing(variant: Variant, usable: list[Variant]) -> str:
    if variant not in usable:
        return f"cannot run here ({machine.obstacle(variant)})"
    if variant.platform != "cpu":
        return "needs that GPU"
    return "used on this machine" if variant == usable[0] else "could run here"


def _variant_lines(artifact: Artifact, variant: Variant) -> Iterator[str]:
    yield f"needs: Linux on {' '.join([variant.machine, *variant.features])}"
    yield f"code: {_size(sum(len(artifact.libraries[x]) for x in library_names(variant)))}"
    weights = artifact.weights(variant)
    yield f"weights: {len(weights)}, {_size(sum(weight.size for weight in weights))}"
    yield from (f"calls {extern.symbol} in {extern.library}" for extern in variant.externs)


def _size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} bytes"
