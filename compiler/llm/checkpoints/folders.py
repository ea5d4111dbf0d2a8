"""A model as transformers saves it: weights, with the config and the tokenizer beside them."""

from pathlib import Path
from typing import Any, cast

from tokenizers import AddedToken, Tokenizer

from tensorc.llm.checkpoints.checkpoint import Checkpoint, CheckpointError
from tensorc.llm.checkpoints.layout import read_json
from tensorc.llm.checkpoints.tensor_files import read_tensors
from tensorc.llm.text_config import TextConfig


def read_folder(entry: Path, files: tuple[Path, ...]) -> Checkpoint:
    folder = entry.parent
    config = read_json(folder / "config.json")
    if scheme := config.get("quantization_config"):
        method = scheme.get("quant_method", scheme) if isinstance(scheme, dict) else scheme
        raise CheckpointError(
            f"{folder} is quantised by {method}, which is not supported; use a GGUF file, or the "
            "original model with weights='q8_0' or 'q4_0'"
        )
    config["eos_token_id"] = _stop_ids(folder, config)
    tensors = read_tensors(entry)
    text = _read_text(folder, config) if (folder / "tokenizer.json").exists() else None
    if text:
        config["eos_token_id"] = list(text.stop_ids)
    return Checkpoint(config, tensors, files, text)


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _stop_ids(folder: Path, config: dict[str, Any]) -> list[int]:
    found = _optional_json(folder / "generation_config.json").get("eos_token_id")
    found = config.get("eos_token_id") if found is None else found
    ids = found if isinstance(found, list) else [] if found is None else [found]
    if not all(type(id_) is int for id_ in ids):
        raise CheckpointError(f"{folder}: eos_token_id should be integers, and is {found!r}")
    return ids


def _read_text(folder: Path, config: dict[str, Any]) -> TextConfig:
    path = folder / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_buffer(path.read_bytes())
    except ValueError as problem:
        raise CheckpointError(f"{path} is not a valid tokenizer: {problem}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    path = folder / "tokenizer_config.json"
    settings = _optional_json(path)
    try:
        _add_listed_tokens(tokenizer, settings.get("added_tokens_decoder") or {})
        special = _named_tokens(_optional_json(folder / "special_tokens_map.json"))
        special |= _named_tokens(settings)
        template = _chat_template(folder, settings.get("chat_template"))
    except (KeyError, TypeError, ValueError, AttributeError) as problem:
        raise CheckpointError(f"{path} is malformed: {problem!r}") from None
    stop_ids = config["eos_token_id"]
    # GPT-2's files leave these to the defaults of a class in transformers.
    for name, id_ in {"bos": config.get("bos_token_id"), "eos": next(iter(stop_ids), None)}.items():
        is_known = isinstance(id_, int) and 0 <= id_ < tokenizer.get_vocab_size()
        token = tokenizer.id_to_token(cast(int, id_)) if is_known else None
        if token is not None and f"{name}_token" not in settings:
            special.setdefault(f"{name}_token", token)
    # A chat model's config often still has the base model's end of text, and not the end of a turn.
    if (end := tokenizer.token_to_id(special.get("eos_token", ""))) is not None:
        stop_ids = [*stop_ids, end]
    return TextConfig(tokenizer.to_str(), template, special, tuple(dict.fromkeys(stop_ids)))


def _add_listed_tokens(tokenizer: Tokenizer, listed: dict[str, dict[str, Any]]) -> None:
    """Some models list a token in the config alone, and transformers adds it."""
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    present = tokenizer.get_added_tokens_decoder()
    for id_ in sorted(map(int, listed)):
        if id_ not in present:
            token = listed[str(id_)]
            options = {flag: token[flag] for flag in flags if flag in token}
            tokenizer.add_tokens([AddedToken(token["content"], **options)])
            if tokenizer.token_to_id(token["content"]) != id_:
                raise ValueError(f"{token['content']} cannot have id {id_} in tokenizer.json")


def _named_tokens(settings: dict[str, Any]) -> dict[str, str]:
    tokens = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in settings.items()
        if name.endswith("_token")
    }
    return {name: token for name, token in tokens.items() if isinstance(token, str)}


def _chat_template(folder: Path, configured: Any) -> str | None:
    path = folder / "chat_template.jinja"
    if path.exists():
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as problem:
            raise CheckpointError(f"{path} is not UTF-8: {problem}") from None
    if configured is None or isinstance(configured, str):
        return configured
    named: dict[str, str] = {template["name"]: template["template"] for template in configured}
    return named.get("default")
