"""`tc.llm.load`, its model and tc-generate, on one tiny checkpoint."""

import contextlib
import errno
import functools
import json
import os
import pickle
import pty
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors
from building import assert_close
from generation_support import (
    CONTEXT,
    chat_ids,
    command,
    greedy,
    logits_of,
    save_tiny_chat_model,
    tool,
)

import tensorc as tc
from tensorc.llm import compiled_cache, compiler_process, engine
from tensorc.lowering import cache
from tensorc.runtime import ArtifactError, InputError

PROMPT = [5, 80, 33, 12, 71]
QUESTION = [{"role": "user", "content": "Why?"}]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llm") / "my model"
    oracle, tokenizer = save_tiny_chat_model(folder)
    model = tc.llm.load(folder, threads=1)
    saved = folder.with_name("my model.tcx")
    model.save(saved)

    def text(ids, count):
        return tokenizer.decode(greedy(oracle, ids, count), skip_special_tokens=True)

    return SimpleNamespace(
        folder=folder, oracle=oracle, tokenizer=tokenizer, model=model, saved=saved, text=text
    )


def random_ids(length, seed=0):
    return np.random.default_rng(seed).integers(0, 256, length).tolist()


@pytest.mark.parametrize("length", [1, 2, engine.CHUNK, engine.CHUNK + 1, CONTEXT - 8])
def test_logits_and_greedy_ids_match_transformers(tiny, length):
    ids = random_ids(length, length)
    assert_close(tiny.model.logits(ids), logits_of(tiny.oracle, ids), 1e-4)
    found = tiny.model.generate_ids(np.array(ids, np.int32), 8, stop_at_eos=False)
    assert list(found) == greedy(tiny.oracle, ids, 8, stop_at_eos=False)


@pytest.fixture(scope="module")
def ending(tiny):
    """A prompt after which the model soon stops."""
    prompts = (f"{n} " for n in range(200))
    eos = tiny.tokenizer.eos_token_id
    return next(x for x in prompts if eos in greedy(tiny.oracle, tiny.tokenizer.encode(x), 12)[2:])


def test_a_stop_token_is_the_last(tiny, ending):
    ids = tiny.model.encode(ending)
    assert list(tiny.model.generate_ids(ids, 20)) == greedy(tiny.oracle, ids, 20)
    found = list(tiny.model.generate_ids(ids, 20, stop_at_eos=False))
    assert found == greedy(tiny.oracle, ids, 20, stop_at_eos=False)
    assert "".join(tiny.model.generate(ending, 20)) == tiny.text(ids, 20)


def test_text_ends_before_a_stop_string(tiny):
    whole = tiny.text(tiny.tokenizer.encode("Once"), 20)
    stop = whole[6:9]
    assert "".join(tiny.model.generate("Once", 20, stop=stop)) == whole[: whole.index(stop)]
    assert "".join(tiny.model.generate("Once", 20, stop=["語", "<|start|>"])) == whole


def test_a_special_token_can_be_a_stop(tiny):
    settings = {"temperature": 50, "seed": 0}
    ids, start = tiny.model.encode("Once"), tiny.tokenizer.bos_token_id
    while start not in (new := list(tiny.model.generate_ids(ids, 40, **settings)))[:30]:
        settings["seed"] += 1
    wanted = tiny.model.decode(new[: new.index(start)]).rstrip("\ufffd")
    assert "".join(tiny.model.generate("Once", 40, stop="<|start|>", **settings)) == wanted


def test_nothing_in_and_nothing_out(tiny):
    assert tiny.model.logits([]).shape == (0, 258)
    assert list(tiny.model.generate_ids(PROMPT, 0)) == []
    assert "".join(tiny.model.generate("", 6)) == tiny.text([tiny.tokenizer.bos_token_id], 6)


def test_a_seed_gives_the_same_ids_whatever_came_before(tiny):
    def drawn(seed):
        return list(tiny.model.generate_ids(PROMPT, 20, 1.0, stop_at_eos=False, seed=seed))

    first, other = drawn(1), drawn(2)
    tiny.model.logits(random_ids(50))
    assert drawn(1) == first != other


def test_past_the_context_is_an_error(tiny):
    model = tiny.model
    assert model.context == CONTEXT
    for call in (model.logits, lambda ids: model.generate_ids(ids, 1)):
        with pytest.raises(InputError, match=f"{CONTEXT + 1} tokens exceed .* of {CONTEXT}"):
            call(random_ids(CONTEXT + 1))
    ids, found = random_ids(CONTEXT - 2), []
    with pytest.raises(InputError, match=f"context length of {CONTEXT}"):
        found.extend(model.generate_ids(ids, 10, stop_at_eos=False))
    assert found == greedy(tiny.oracle, ids, 3, stop_at_eos=False)


@pytest.mark.parametrize(
    "ids", [[258], [-1], [2**70], [1.0], [True], [[1, 2]], [1, [2]], "text", b"ab", 3, None, []]
)
def test_bad_ids_are_refused_at_the_call(tiny, ids):
    with pytest.raises(InputError):
        tiny.model.generate_ids(ids, 1)


@pytest.mark.parametrize(
    "settings",
    [{"prompt": [1]}, {"prompt": "\udcff"}, {"max_tokens": -1}, {"stop": ""}, {"stop": 3}],
)
def test_bad_text_settings_are_refused_at_the_call(tiny, settings):
    with pytest.raises(InputError):
        tiny.model.generate(**{"prompt": "a", **settings})


def test_interleaved_generators_and_threads_keep_their_own_tokens(tiny):
    prompts = [random_ids(3 + n, n) for n in range(4)]
    wanted = [greedy(tiny.oracle, ids, 24, stop_at_eos=False) for ids in prompts]
    start = functools.partial(tiny.model.generate_ids, max_tokens=24, stop_at_eos=False)
    steps = []
    for step in zip(*map(start, prompts), strict=True):
        steps.append(step)
        tiny.model.logits(PROMPT)
    assert np.transpose(steps).tolist() == wanted
    together = threading.Barrier(4)

    def in_step(ids):
        return [token for token in start(ids) if together.wait(60) >= 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(in_step, prompts)) == wanted


def test_generations_that_end_in_any_way_share_one_cache(tiny):
    model = tc.llm.load(tiny.saved, threads=1)
    next(model.generate_ids(PROMPT, 9))
    stream = model.chat().send("Why?", stop="語")
    next(stream)
    stream.close()
    kept = model.generate("Once", stop=tiny.text(tiny.tokenizer.encode("Once"), 3))
    assert list(kept) == []
    model.logits(PROMPT)
    assert len(model._engine._idle) == 1


def test_a_chat_matches_transformers_and_reads_only_what_is_new(tiny):
    chat, read = tc.llm.load(tiny.saved, threads=1).chat("Be brief."), 0
    messages = [{"role": "system", "content": "Be brief."}]
    for text in ("Why é?", "And then?", "Thanks"):
        messages.append({"role": "user", "content": text})
        ids = chat_ids(tiny.tokenizer, messages)
        stream = chat.send(text, 8)
        messages.append({"role": "assistant", "content": tiny.text(ids, 8)})
        assert "".join(stream) == messages[-1]["content"]
        assert chat.messages == messages
        assert stream._usage.prompt_tokens == len(ids) - read
        read = len(ids) + stream._usage.new_tokens - 1


def test_a_chat_follows_changes_to_its_messages_and_its_cache(tiny):
    chat = tiny.model.chat()
    list(chat.send("Why?", 8))
    for disturb in (
        lambda: chat.messages[0].update(content="Who?"),
        lambda: tiny.model.logits(random_ids(100)),
        lambda: next(chat.send("Go on", 8)),
        chat.messages.clear,
    ):
        disturb()
        ids = chat_ids(tiny.tokenizer, [*chat.messages, *QUESTION])
        assert "".join(chat.send("Why?", 8)) == tiny.text(ids, 8)
    before = list(chat.messages)
    with pytest.raises(InputError, match="context length"):
        chat.send("a" * CONTEXT)
    assert chat.messages == before


def test_a_saved_model_is_one_checked_file(tiny, tmp_path):
    with safetensors.safe_open(tiny.saved, "np") as file:
        assert b"<|start|>" in file.get_tensor("attachments/tokenizer.json").tobytes()
    content = tiny.saved.read_bytes()
    (tmp_path / "model").write_bytes(content)
    copy = tc.llm.load(tmp_path / "model", context=CONTEXT)
    np.testing.assert_array_equal(copy.logits(PROMPT), tiny.model.logits(PROMPT))
    for old, new in [(b'"ByteLevel"', b'"Bytelevel"'), (b"m.content", b"m.contend")]:
        (tmp_path / "changed.tcx").write_bytes(content.replace(old, new))
        with pytest.raises(ArtifactError, match="checksum"):
            tc.llm.load(tmp_path / "changed.tcx")


@pytest.mark.parametrize(
    "settings", [{"weights": "q8_0"}, {"context": 9}, {"target": "cuda:sm_80"}, {"emulate": True}]
)
def test_a_saved_model_refuses_other_settings(tiny, settings):
    with pytest.raises(InputError, match="already compiled"):
        tc.llm.load(tiny.saved, **settings)


def flip_a_weight(content):
    table = json.loads(content[8 : 8 + (length := int.from_bytes(content[:8], "little"))])
    first = next(entry for name, entry in table.items() if name.startswith("weights/"))
    at = 8 + length + first["data_offsets"][0]
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_a_damaged_weight_is_refused_unless_the_caller_opts_out(tiny, tmp_path):
    (tmp_path / "m.tcx").write_bytes(flip_a_weight(tiny.saved.read_bytes()))
    with pytest.raises(ArtifactError, match="checksum"):
        tc.llm.load(tmp_path / "m.tcx")
    assert tc.llm.load(tmp_path / "m.tcx", verify_weights=False).context == CONTEXT


def test_a_used_model_pickles(tiny):
    wanted = tiny.model.logits(PROMPT), tiny.model.encode("Why?")
    twin = pickle.loads(pickle.dumps(tiny.model))
    np.testing.assert_equal((twin.logits(PROMPT), twin.encode("Why?")), wanted)


def test_another_program_is_no_language_model(tmp_path):
    tc.compile(lambda x: -x, np.ones(3, np.float32)).save(tmp_path / "other.tcx")
    with pytest.raises(ArtifactError, match="no language model"):
        tc.llm.load(tmp_path / "other.tcx")


def test_the_compilers_errors_reach_the_caller(tiny):
    with pytest.raises(tc.CompileError, match=f"at most {CONTEXT}, got 999"):
        tc.llm.load(tiny.folder, context=999)


def without(packages, *words):
    """tc-generate, in a process that cannot import the packages or start another."""
    script = (
        f"import sys, subprocess; sys.modules.update(dict.fromkeys({packages})); "
        "subprocess.Popen = None; from tensorc.tools.generate import main; sys.exit(main())"
    )
    run = [sys.executable, "-c", script, *map(str, words)]
    return subprocess.run(run, capture_output=True, text=True, check=False)


def test_a_second_start_and_a_saved_model_need_no_compiler(tiny):
    absent = ["mlir", "ziglang", "gguf", "safetensors", "huggingface_hub", "torch", "transformers"]
    for source in (tiny.folder, tiny.saved):
        done = without(absent, source, "Why?", "--max-tokens", 9)
        assert done.stdout == tiny.text(chat_ids(tiny.tokenizer, QUESTION), 9) + "\n", done.stderr
        assert "tokens/s" in done.stderr


@pytest.mark.parametrize("package", ["tokenizers", "jinja2"])
def test_a_missing_package_names_the_extra(tiny, package):
    done = without([package], tiny.saved, "Why?")
    assert done.returncode == 1 and "tensorc[llm]" in done.stderr and "Traceback" not in done.stderr


@pytest.fixture
def cached(tiny, tmp_path, monkeypatch):
    """A copy of the checkpoint, an empty cache, and a compiler that only copies the saved model."""
    folder, compiles = shutil.copytree(tiny.folder, tmp_path / "model"), []

    def compile_into(file, path, settings):
        compiles.append(settings)
        file.write(tiny.saved.read_bytes())
        file.flush()

    def compiles_again(**settings):
        before = len(compiles)
        logits = tc.llm.load(folder, threads=1, **settings).logits(PROMPT)
        np.testing.assert_array_equal(logits, tiny.model.logits(PROMPT))
        return len(compiles) > before

    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(compiler_process, "compile_into", compile_into)
    return SimpleNamespace(
        folder=folder,
        compiles=compiles_again,
        entries=lambda: sorted(tmp_path.glob("cache/models-*/*")),
    )


def test_the_cache_notices_files_settings_and_code(cached, tmp_path, monkeypatch):
    assert cached.compiles() and not cached.compiles()
    (cached.folder / "notes.json").write_text("{}")
    assert not cached.compiles()
    for name in ("model.safetensors", "config.json", "chat_template.jinja"):
        file = cached.folder / name
        status = file.stat()
        while file.stat().st_ctime_ns == status.st_ctime_ns:
            file.write_bytes(file.read_bytes())
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert cached.compiles() and not cached.compiles()
    sources = list(compiled_cache._sources())
    assert {"pipeline.py", "pool.c", "artifact.py"} <= {source.name for source in sources}
    monkeypatch.setattr(compiled_cache, "_sources", lambda: sources[1:])
    assert cached.compiles() and len(cached.entries()) == 1
    for settings in ({"weights": "q8_0"}, {"context": 9}, {"target": "cpu:x86-64"}):
        assert cached.compiles(**settings) and not cached.compiles(**settings)


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], flip_a_weight])
def test_a_damaged_entry_is_compiled_again(cached, damage):
    cached.compiles()
    [entry] = cached.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached.compiles() and not cached.compiles()


def test_the_least_recently_used_entries_go(cached, tiny, monkeypatch):
    monkeypatch.setattr(compiled_cache, "MAX_BYTES", 2 * tiny.saved.stat().st_size)
    compiled = [cached.compiles(context=context) for context in (1, 2, 1, 3, 1, 2)]
    assert compiled == [True, True, False, True, False, True]
    monkeypatch.setattr(compiled_cache, "MAX_BYTES", 1)
    assert cached.compiles() and not cached.compiles() and len(cached.entries()) == 1


def test_concurrent_writers_leave_one_entry(cached, monkeypatch):
    together, copy = threading.Barrier(3), compiler_process.compile_into

    def compile_into(*arguments):
        together.wait(60)
        copy(*arguments)

    monkeypatch.setattr(compiler_process, "compile_into", compile_into)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: cached.compiles(), range(3)))
    assert len(cached.entries()) == 1 and not cached.compiles()


def test_a_cache_that_is_off_unusable_or_full_costs_only_time(cached, monkeypatch):
    copy = compiler_process.compile_into

    def compile_into(file, *arguments):
        if isinstance(file.name, str):
            raise OSError(errno.ENOSPC, "No space left on device")
        copy(file, *arguments)

    monkeypatch.setattr(compiler_process, "compile_into", compile_into)
    for place in (os.environ[cache.VARIABLE], "off", str(cached.folder / "config.json")):
        monkeypatch.setenv(cache.VARIABLE, place)
        assert cached.compiles() and cached.entries() == []


def test_tc_generate_continues_a_raw_prompt_from_standard_input(tiny):
    flags = ["--raw", "--max-tokens", 9, "--temperature", 0.9, "--top-k", 20, "--seed", 3]
    done = tool("tc-generate", tiny.saved, *flags, "-", text="One\ntwo")
    wanted = tiny.model.generate("One\ntwo", 9, 0.9, top_k=20, seed=3)
    assert done.stdout == "".join(wanted) + "\n"


def test_tc_generate_chats_line_by_line(tiny):
    done = tool("tc-generate", tiny.saved, "--system=Hm", "--max-tokens=6", text="Why?\r\n\nWho?")
    chat = tiny.model.chat("Hm")
    assert done.stdout.splitlines() == ["".join(chat.send(x, 6)) for x in ("Why?", "Who?")]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["MODEL", "a", "--temperature=-1"], 2, "temperature"),
        (["MODEL", "--raw"], 2, "--raw"),
        (["MODEL", "a" * CONTEXT], 1, f"context length of {CONTEXT}"),
        (["absent.tcx", "a"], 1, "cannot read absent.tcx"),
    ],
)
def test_tc_generate_exit_statuses(tiny, words, status, message):
    words = [tiny.saved if word == "MODEL" else word for word in words]
    assert message in tool("tc-generate", *words, status=status).stderr


def test_tc_generate_is_quiet_on_a_closed_pipe(tiny):
    read, write = os.pipe()
    os.close(read)
    with open(write, "wb") as pipe:
        run = command("tc-generate", tiny.saved, "Why?")
        done = subprocess.run(run, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_chat_on_a_terminal_outlives_an_error_and_ends_cleanly(tiny, is_interrupted):
    with contextlib.ExitStack() as stack:
        keys, terminal = (stack.enter_context(open(x, "r+b", 0)) for x in pty.openpty())
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        run = command("tc-generate", tiny.saved, "--max-tokens=6")
        # A background job ignores SIGINT, and its children would too. A handler is not inherited.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, lambda *_: None))
        chat = stack.enter_context(subprocess.Popen(run, stdin=terminal, **pipes))
        stack.callback(chat.kill)
        keys.write(b"a" * CONTEXT + b"\nWhy?\n")
        assert "context length" in chat.stderr.readline()
        assert chat.stdout.readline() == tiny.text(chat_ids(tiny.tokenizer, QUESTION), 6) + "\n"
        assert "tokens/s" in chat.stderr.readline() and chat.stderr.read(2) == "> "
        chat.send_signal(signal.SIGINT) if is_interrupted else keys.write(b"\x04")
        assert chat.wait(60) == (130 if is_interrupted else 0)
        assert not chat.stderr.read().strip()


@pytest.mark.slow
def test_tc_compile_writes_what_load_would(tiny, tmp_path):
    flags = ["--weights", "q8_0", "--context", 64]
    tool("tc-compile", tiny.folder / "model.safetensors", "-o", tmp_path / "m.tcx", *flags)
    model = tc.llm.load(tmp_path / "m.tcx", "q8_0")
    assert model.context == 64 and [file.name for file in tmp_path.iterdir()] == ["m.tcx"]
    wanted = tc.llm.load(tiny.folder, "q8_0", context=64).logits(PROMPT)
    np.testing.assert_array_equal(model.logits(PROMPT), wanted)
    assert not np.array_equal(wanted, tiny.model.logits(PROMPT))
    assert "@decode" in tool("tc-compile", tiny.folder, "--emit=tc").stdout
    own = tiny.folder / "config.json"
    assert "part of the source" in tool("tc-compile", tiny.folder, "-o", own, status=1).stderr
    assert "--check" in tool("tc-compile", tiny.folder, "--check", status=2).stderr


@pytest.mark.slow
def test_a_checkpoint_with_no_tokenizer_takes_ids(tiny, ending, tmp_path):
    tiny.oracle.save_pretrained(tmp_path)
    model, ids = tc.llm.load(tmp_path), tiny.model.encode(ending)
    assert list(model.generate_ids(ids, 20)) == greedy(tiny.oracle, ids, 20)
    with pytest.raises(InputError, match="no tokenizer"):
        model.generate("Once")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cuda:sm_80", "rocm:gfx942"])
def test_an_emulated_gpu_generates(tiny, target):
    model = tc.llm.load(tiny.folder, target=target, context=32, emulate=True)
    assert_close(model.logits(PROMPT), logits_of(tiny.oracle, PROMPT), 1e-4)
    pair = [model.generate_ids(ids, 6, stop_at_eos=False) for ids in (PROMPT, PROMPT[:2])]
    wanted = [greedy(tiny.oracle, ids, 6, stop_at_eos=False) for ids in (PROMPT, PROMPT[:2])]
    assert np.transpose(list(zip(*pair, strict=True))).tolist() == wanted
