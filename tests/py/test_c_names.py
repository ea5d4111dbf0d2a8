"""A model's names in a C library's header and messages."""

import random
import re

import numpy as np
import pytest
from c_library_support import STRICT, build_caller, run, write_library

from tensorc.c_library import names
from tensorc.lowering import parts, toolchain

SPELLINGS = {
    "input.1": "input_1",
    "123": "_123",
    "X": "x_2",
    "x": "x",
    "a.b": "a_b_3",
    "a_b": "a_b",
    "a_b_2": "a_b_2",
    "int": "int_",
    "class": "class_",
    "NULL": "null",
    "errno": "errno_",
    "linux": "linux_",
    "int64_t": "int64_t_",
    "h_t": "h_t",
    "__attribute__": "attribute",
    "Größe": "grosse",
    "温度": "u6e29_u5ea6",
    '</script><b>"*/': "script_b",
    "/* open": "open",
    "what??/": "what",
    "two\nlines\\": "two_lines",
    "\u202eturned\0": "u202e_turned",
    "": "unnamed",
}
HEADERS = "assert complex errno math signal stdio stdlib stdnoreturn time sys/stat netdb dirent"


def test_spellings_never_change():
    assert dict(zip(SPELLINGS, names.members(list(SPELLINGS)), strict=True)) == SPELLINGS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def source(table):
        return {name: -x for name, x in table.items()}

    path = tmp_path_factory.mktemp("names")
    table = {name: np.ones(2, np.float32) for name in ["é" * 600, *SPELLINGS]}
    write_library(path / "lib3 Dé??-x.so", source, table)
    (path / "3 Dé??-x.h").rename(path / "odd.h")
    return path


@pytest.mark.parametrize("standard", ["c99", "gnu2x", "c++11", "gnu++20"])
def test_the_header_compiles_cleanly(folder, standard):
    language = ["-x", "c++" if "++" in standard else "c", f"-std={standard}", *STRICT]
    included = [*language, "-include", "odd.h", "-c", "-o", "unused.o"]
    (folder / "empty").touch()
    toolchain.zig(folder, "cc", *included, "empty")
    run("cc", *included, "empty", cwd=folder)


def test_names_still_show_as_text(folder):
    header = (folder / "odd.h").read_text()
    for name in ['</script><b>"*/', "/* open", "Größe", "温度", r"two\nlines"]:
        assert header.count(name) == 2
    caller = """
        #include "check.h"
        #include "odd.h"
        int main(void) {
          tc_3_de_x_instance *model;
          tc_error error;
          tc_3_de_x_inputs in = {0};
          tc_3_de_x_outputs out = {0};
          float x[2];
          CHECK(!tc_3_de_x_create(&model, 1, NULL));
          out.script_b.data = x;
          CHECK(tc_3_de_x_run(model, &in, &out, &error) && puts(error.message));
          out.script_b.data = NULL;
          CHECK(tc_3_de_x_run(model, &in, &out, &error) && puts(error.message));
        }"""
    first, long = run(build_caller(caller, folder, "3 Dé??-x")).stdout.splitlines()
    assert first.startswith('result </script><b>"*/ comes out as float32[2]')
    assert re.fullmatch(r"input table\['é+\.{3,4}", long) and len(long.encode()) == 1023


def test_no_macro_of_the_c_library_is_a_member(tmp_path):
    includes = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
    macros = run("cc", "-D_GNU_SOURCE", "-dM", "-E", "-", input=includes).stdout
    defined = re.findall(r"^#define (\w+) ", macros, re.MULTILINE)
    assert "errno" in defined
    assert not set(names.members(defined)) & set(defined)


def test_any_text_is_safe(tmp_path):
    rng = random.Random(0)
    pieces = [*"aA1_.?/\\*\"'%\n\r\t é\u0301\u2028\udc80", "??", "??/", "int", "_2"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(500)]
    members = names.members(texts)
    lines = [
        f"const char *{x}; {names.comment(text)}" for x, text in zip(members, texts, strict=True)
    ]
    values = [f".{x} = {names.literal(text)}," for x, text in zip(members, texts, strict=True)]
    prints = [f"fputs(all.{x}, stdout), putchar(0);" for x in members]
    source = ["#include <stdio.h>", "struct {", *lines, "} all = {", *values, "};"]
    (tmp_path / "any.c").write_text("\n".join([*source, "int main(void) {", *prints, "}\n"]))
    run("cc", "-std=c99", *STRICT, "any.c", "-o", "any", cwd=tmp_path)
    run("sh", "-c", "./any > printed", cwd=tmp_path)
    printed = (tmp_path / "printed").read_bytes().split(b"\0")[:-1]
    assert printed == [text.encode(errors="backslashreplace") for text in texts]


def test_a_prefix_renames_definitions_and_not_the_bytes_of_constants():
    module = """\
@table = internal constant [6 x i8] c"@table"
declare void @outside(ptr)
define void @"a @table"() {
  call void @outside(ptr @table)
}
"""
    expected = module.replace("@table =", "@v.table =").replace("ptr @table", "ptr @v.table")
    assert parts.prefixed(module, "v.") == expected.replace('@"a', '@"v.a')
