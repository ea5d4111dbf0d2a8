"""Folders of safetensors and .npz files."""

import json
import mmap
import random
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from checkpoint_support import CONFIG, shard, some_tensors, write_folder, write_gguf
from tokenizers import Tokenizer, models

from tensorc.llm.checkpoints import CheckpointError, files, locate, read

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "my model [é]")


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape)
        assert found[name].tobytes() == tensor.tobytes()


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def refusal(path):
    with pytest.raises(CheckpointError) as caught:
        read(locate(path))
    return str(caught.value)


def add_tokenizer(folder, **settings):
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "<s>": 1, "</s>": 2, "<end>": 3}, "a"))
    tokenizer.enable_truncation(1)
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_safetensors_are_mapped_in_their_own_dtype(tmp_path, dtype, is_sharded):
    tensors = some_tensors(dtype) | {"mask": np.ones(3, bool), "empty": np.ones((0, 2), "f4")}
    folder = write_folder(tmp_path, tensors)
    checkpoint = read(locate(shard(folder) if is_sharded else folder))
    assert_same(checkpoint.tensors, tensors)
    assert all(is_mapped(x) and not x.flags.writeable for x in checkpoint.tensors.values())
    assert set(checkpoint.files) == set(files(folder)) == set(folder.iterdir())
    assert checkpoint.config == CONFIG | {"eos_token_id": [2]}
    assert checkpoint.text is None


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("dtype", DTYPES)
def test_npz(folder, save, dtype):
    (folder / "model.safetensors").unlink()
    save(folder / "weights.npz", **some_tensors(dtype))
    assert_same(read(locate(folder)).tensors, some_tensors(dtype))


def test_any_of_its_files_names_the_model(folder, monkeypatch):
    shard(folder)
    (folder / "._model.safetensors").write_bytes(b"\0")
    (folder / "pytorch_model.bin").write_bytes(b"\0")
    index = folder / "model.safetensors.index.json"
    for name in ("", "config.json", index.name, "model-00002-of-00003.safetensors"):
        assert locate(str(folder / name)) == index
    monkeypatch.setenv("HOME", str(folder.parent))
    assert locate(f"~/{folder.name}") == index
    monkeypatch.chdir(folder)
    assert locate(".").resolve() == locate("config.json").resolve() == index


def test_text_settings(folder):
    added = {"4": {"content": "<tool>", "special": False}}
    templates = [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]
    add_tokenizer(
        folder,
        eos_token={"content": "<end>"},
        pad_token=None,
        add_bos_token=False,
        chat_template=templates,
        added_tokens_decoder=added,
    )
    (folder / "special_tokens_map.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    (folder / "generation_config.json").write_text('\ufeff{\r\n"eos_token_id": [2, 0]}')
    checkpoint = read(folder)
    assert checkpoint.text.special_tokens == {"bos_token": "<s>", "eos_token": "<end>"}
    assert list(checkpoint.text.stop_ids) == checkpoint.config["eos_token_id"] == [2, 0, 3]
    assert checkpoint.text.chat_template == "D"
    assert Tokenizer.from_str(checkpoint.text.tokenizer_json).encode("a<tool>").ids == [0, 4]

    (folder / "chat_template.jinja").write_bytes("\ufeffé\r\nb".encode())
    assert read(folder).text.chat_template == "é\nb"
    assert set(files(folder)) == set(folder.iterdir())


def test_special_tokens_that_only_the_config_has(folder):
    add_tokenizer(write_folder(folder, bos_token_id=1))
    assert read(folder).text.special_tokens == {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "no config.json beside"),
        ("config.json", b'{"a": ', "config.json is not valid JSON"),
        ("config.json", b"[" * 100_000, "config.json is not valid JSON"),
        ("config.json", b"[]", "should hold a JSON object"),
        ("config.json", b'{"quantization_config": {"quant_method": "gptq"}}', "quantised by gptq"),
        ("generation_config.json", b'{"eos_token_id": "2"}', "eos_token_id should be integers"),
        ("tokenizer.json", b"{}", "tokenizer.json is not a valid tokenizer"),
        ("tokenizer_config.json", b'{"chat_template": 3}', "tokenizer_config.json is malformed"),
        ("tokenizer_config.json", b'{"added_tokens_decoder": {"9": {"content": "z"}}}', "id 9"),
        ("chat_template.jinja", b"\xff", "is not UTF-8"),
        ("model.safetensors", None, "holds no model"),
        ("model.safetensors", b"", "truncated or damaged"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named(folder, name, content, message):
    add_tokenizer(folder)
    if content is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(content)
    assert message in refusal(folder)


def test_shards_that_are_missing_or_wrong(folder):
    index = shard(folder) / "model.safetensors.index.json"
    places = json.loads(index.read_text())["weight_map"]
    second = "model-00002-of-00003.safetensors"
    index.write_text(json.dumps({"weight_map": places | {"extra": second}}))
    assert f"places tensor 'extra' in {second}, which lacks it" in refusal(folder)
    index.write_text(json.dumps({"weight_map": {"x": "../other.safetensors"}}))
    assert "no file beside it" in refusal(folder)
    index.write_text(json.dumps({"weight_map": places}))
    (folder / second).unlink()
    assert f"lacks 1 of the model's 3 shards: {second}" in refusal(folder)
    index.unlink()
    assert "model.safetensors.index.json: No such file" in refusal(folder)


def test_pickles_are_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "only as a pickle (pytorch_model.bin)" in refusal(folder)
    assert "only as a pickle" in refusal(folder / "pytorch_model.bin")
    np.savez(folder / "model.npz", x=np.array([{}]))
    assert "holds a pickle" in refusal(folder)


def test_other_dtypes_are_named(folder):
    safetensors.numpy.save_file({"w": np.ones(2, np.int8)}, folder / "model.safetensors")
    assert "tensor 'w' is I8" in refusal(folder)
    np.savez(folder / "model.npz", w=np.ones(2))
    assert "tensor 'w' is float64" in refusal(folder / "model.npz")


def test_several_models_in_a_folder(tmp_path):
    for name in ("b-q4.gguf", "a-q8.gguf"):
        write_gguf(tmp_path / name)
    assert "several models" in refusal(tmp_path)
    assert "a-q8.gguf, b-q4.gguf" in refusal(tmp_path)


@pytest.mark.parametrize("source", ["", "./nowhere", "/no/where", "model.gguf", "models/a.tcx"])
def test_what_can_only_be_a_path_is_not_sought_on_the_hub(source, monkeypatch):
    monkeypatch.setattr("tensorc.llm.checkpoints.hub.download", pytest.fail)
    assert refusal(source) == f"there is no file or folder {source!r}"


@pytest.mark.parametrize("name", ["model.safetensors", "model.npz"])
def test_damage_gives_an_error_or_a_checkpoint(folder, name):
    np.savez_compressed(folder / "model.npz", x=np.ones(3, "f4"), y=np.zeros(9, "f4"))
    path, draw = folder / name, random.Random(0)
    content = path.read_bytes()
    for length in (0, 7, 8, 50, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        assert "truncated" in refusal(path)
    refused = 0
    for _ in range(200):
        damaged = bytearray(content)
        damaged[draw.randrange(min(400, len(content)))] = draw.randrange(256)
        path.write_bytes(damaged)
        try:
            read(path)
        except CheckpointError:
            refused += 1
    assert refused > 50


def test_finding_a_model_imports_no_parser(folder):
    script = f"""
import sys
from tensorc.llm.checkpoints import files, locate
assert len(files(locate({str(folder)!r}))) == 2
assert not {{"mlir", "gguf", "tokenizers", "huggingface_hub", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
