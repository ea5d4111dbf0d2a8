"""What the manual names must exist: pages, headings, files, make targets, flags and functions."""

import importlib
import inspect
import pkgutil
import re
import shlex
import tomllib

import pytest
from manual_support import PAGES, ROOT, blocks_of, commands_of, prose_of, spans_of, text_of

import tensorc as tc
from tensorc import language, pipeline
from tensorc.dialects.ops import OPS
from tensorc.emulator import StandIn
from tensorc.runtime import Program

PROJECT = tomllib.loads(text_of("pyproject.toml"))["project"]
TOOLS = {name: entry.partition(":")[0] for name, entry in PROJECT["scripts"].items()}

# The other commands that pages show, with the files that declare their flags.
SCRIPTS = {
    "benchmarks.gpu_kit.build": "benchmarks/gpu_kit/build.py",
    "-m benchmarks": "benchmarks/__main__.py",
    "kit/run.py": "benchmarks/gpu_kit/supervisor.py",
    "onnx_cases.py": "tests/conformance/onnx_cases.py",
    "conformance": "tests/conformance/__main__.py",
    "-m mutations": "tests/mutations/__main__.py",
    "pytest": "tests/py/conftest.py",
}
OTHER_PROJECTS_FLAGS = {"--no-deps"}

# What a name before a dot stands for.
OWNERS = {
    "tc": tc,
    "tensorc": tc,
    "nn": tc.nn,
    "F": tc.nn.functional,
    "tl": language,
    "program": Program,
    "model": tc.llm.LanguageModel,
    "chat": tc.llm.Chat,
}
# Where a page's tables find the functions that they name with no dot.
PAGE_OWNERS = {"docs/kernels.md": language, "docs/nn.md": tc.nn, "docs/emulator.md": StandIn}

each_page = pytest.mark.parametrize("page", PAGES)


def commands_and_spans(page):
    shown = [commands_of(x) for x in blocks_of(page) if x.language in ("sh", "text")]
    return [command for block in shown for command in block] + spans_of(prose_of(page))


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text))


def anchors_of(page):
    """As GitHub derives them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each relative link."""
    prose = re.sub(r"`[^`]+`", "", prose_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose):
        file, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / file).resolve() if file else ROOT / page, anchor


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    linked = {path.name for path, _ in links_of("README.md")} | {"README.md"}
    assert not [page for page in PAGES if (ROOT / page).name not in linked]


@pytest.fixture(scope="module")
def tree():
    folders = ("compiler", "runtime", "tools", "tests", "benchmarks", "examples", "scripts", "docs")
    paths = [path for folder in folders for path in [ROOT / folder, *(ROOT / folder).rglob("*")]]
    return [path.relative_to(ROOT) for path in paths if "__pycache__" not in path.parts]


@each_page
def test_files_exist(page, tree):
    """A path may begin in any folder of the tree, as `lowering/targets.py` does."""
    folders = {path.name for path in tree if (ROOT / path).is_dir()}
    words = {word for text in commands_and_spans(page) for word in text.split()}
    paths = {
        word.partition(":")[0] for word in words if re.fullmatch(r"[a-z_]+/[a-z0-9_./:]*", word)
    }
    missing = [
        path
        for path in paths
        if (path.split("/")[0] in folders or path.endswith((".py", ".h", ".c")))
        and not any(found.match(path) for found in tree)
    ]
    assert not missing


@each_page
def test_make_targets_and_extras_exist(page):
    makefile = text_of("Makefile")
    for command in commands_and_spans(page):
        if command.startswith("make "):
            for name, is_variable, value in (x.partition("=") for x in shlex.split(command)[1:]):
                assert f"$({name})" in makefile if is_variable else f"\n{name}:" in makefile, (
                    command
                )
                if name == "SUITES":
                    folder = "benchmarks" if " bench " in command else "tests/conformance"
                    for suite in value.split():
                        assert (ROOT / folder / "suites" / f"{suite}.py").exists(), command
        if extras := re.match(r"pip install .*\[(.*)\]", command):
            assert set(extras[1].split(",")) <= set(PROJECT["optional-dependencies"]), command


def flags_of_tool(tool):
    """From the parser that its `main` makes, which is stopped when it comes to parse."""

    class Parsing(Exception):
        pass

    def stop(parser, *_):
        raise Parsing(parser)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsing) as stopped:
        patch.setattr("argparse.ArgumentParser.parse_known_args", stop)
        importlib.import_module(TOOLS[tool]).main([])
    return [action.option_strings for action in stopped.value.args[0]._actions]


def flags_declared_in(path):
    return set(re.findall(r'\badd\w*\(\s*"(--[a-z0-9-]+)"', path.read_text()))


@pytest.fixture(scope="module")
def flags():
    """For each command, by words that only it has."""
    found = {tool: {x for forms in flags_of_tool(tool) for x in forms} for tool in TOOLS}
    found["tc-opt"] |= {f"--{name}" for name in pipeline.PASSES}
    return found | {words: flags_declared_in(ROOT / path) for words, path in SCRIPTS.items()}


@each_page
def test_flags_exist(page, flags):
    scripts = [*ROOT.glob("examples/**/*.py"), *ROOT.glob("scripts/*.py")]
    anyones = OTHER_PROJECTS_FLAGS.union(*flags.values(), *map(flags_declared_in, scripts))
    added_passes = re.findall(r'(?m)^\+.*"(tc-[a-z-]+)"', text_of(page))
    unknown = set()
    for command in commands_and_spans(page):
        own = [known for words, known in flags.items() if words in command]
        unknown |= flags_in(command) - (set().union(*own) if own else anyones)
    assert not unknown - {f"--{name}" for name in added_passes}


@pytest.mark.parametrize("tool", TOOLS)
def test_every_flag_of_a_tool_is_documented(tool):
    section = re.search(rf"(?ms)^## {tool}$.*?(?=^## |\Z)", text_of("docs/tools.md"))[0]
    words = {*re.findall(r"(?<![\w-])--?[a-z][a-z0-9-]*", section), "-h"}
    assert not [forms for forms in flags_of_tool(tool) if forms and words.isdisjoint(forms)]


def test_every_flag_of_the_gpu_kit_is_documented(flags):
    assert flags["kit/run.py"] <= flags_in(text_of("docs/gpu-kit.md"))


@each_page
def test_passes_exist(page):
    named = {span for span in spans_of(prose_of(page)) if re.fullmatch(r"tc-[a-z-]+", span)}
    assert not named - {*pipeline.PASSES, *TOOLS}


def resolve(name):
    first, *rest = name.split(".")
    owner = OWNERS[first]
    if inspect.ismodule(owner):
        return pkgutil.resolve_name(".".join([owner.__name__, *rest]))
    return inspect.getattr_static(owner, *rest)


@pytest.fixture(scope="module")
def names_in_files():
    """Ops, attributes and metadata keys, which are written as Python's names are."""
    paths = [*ROOT.glob("compiler/dialects/*.py"), *ROOT.glob("runtime/*.py")]
    return {*OPS, *re.findall(r'"([\w.]+)"', "".join(path.read_text() for path in paths))}


@each_page
def test_functions_and_ops_exist(page, names_in_files):
    unknown = []
    for span in spans_of(prose_of(page)):
        named = re.match(r"@?((?:tc|tensorc|F|tl|program|nn)(?:\.\w+)+)", span)
        if named and named[1] not in names_in_files:
            try:
                resolve(named[1])
            except (AttributeError, ImportError):
                unknown.append(named[1])
    assert not unknown


def signatures_of(page):
    """Each call that is a paragraph, or heads a row of a table, with the function that it names."""
    heads = re.findall(r"(?m)^(?:\| (`[^|]*)\||(`[^`]+`)$)", prose_of(page))
    for span in spans_of(" ".join(map("".join, heads))):
        if shown := re.search(r"^(?:with )?([\w.]+)\((.*)\)(?: as \w+)?$", span):
            name, parameters = shown.groups()
            if "." in name and name.split(".")[0] in OWNERS:
                yield span, resolve(name), parameters
            elif page in PAGE_OWNERS and hasattr(PAGE_OWNERS[page], name):
                yield span, getattr(PAGE_OWNERS[page], name), parameters


def described(parameters):
    return [(x.name, x.kind, x.default) for x in parameters if x.name != "self"]


@each_page
def test_signatures_are_the_codes(page):
    """One that ends in `...` may leave out the last parameters."""
    different = {}
    for span, function, parameters in signatures_of(page):
        names = {}
        exec(f"def shown({parameters.removesuffix(', ...')}): pass", names)
        shown = described(inspect.signature(names["shown"]).parameters.values())
        real = described(inspect.signature(function).parameters.values())
        if shown != (real[: len(shown)] if parameters.endswith("...") else real):
            different[span] = re.sub(r"\s+", " ", str(inspect.signature(function)))
    assert not different
