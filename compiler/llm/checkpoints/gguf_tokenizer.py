"""The tokenizer that a GGUF file describes, built with the `tokenizers` library.

GGUF keeps the vocabulary and merges, but only a name for how text is cut into words before merging.
Another cut gives other ids and no error, so an unknown name is refused.
"""

from dataclasses import dataclass

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE
from tokenizers.processors import TemplateProcessing

from tensorc.llm.checkpoints.gguf_file import GgufFile
from tensorc.llm.text_config import TextConfig


@dataclass(frozen=True)
class _Words:
    patterns: tuple[str, ...]
    """Each in turn cuts every piece around its matches."""
    takes_whole_words: bool = False
    """A word that is in the vocabulary is one token, whatever the merges would give."""
    adds_bos: bool = False
    """Unless the file says."""


_CONTRACTION = r"'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = rf"{_CONTRACTION}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|{_SPACES}"


def _like_gpt4(number: str) -> str:
    signs = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
    return rf"(?i:{_CONTRACTION})|{_LEAD}\p{{L}}+|{number}|{signs}|\s*[\r\n]+|{_SPACES}"


def _cut_at_capitals(ending: str, number: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|{_SPACES}"


_CJK = r"[\x{4e00}-\x{9fa5}\x{800}-\x{4e00}\x{ac00}-\x{d7ff}]+"
_FAMILIES = {
    "gpt-2 phi-2 mpt olmo jais mellum trillion": _Words((_GPT2,)),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": _Words((_DIGIT, _GPT2)),
    "llama-bpe llama3 llama-v3 falcon3": _Words((_like_gpt4(_THREE_DIGITS),), True, True),
    "dbrx smaug-bpe": _Words((_like_gpt4(_THREE_DIGITS),)),
    "qwen2 deepseek-r1-qwen stablelm2 megrez": _Words((_like_gpt4(_DIGIT),)),
    "tekken pixtral": _Words((_cut_at_capitals("", _DIGIT),), True, True),
    "gpt-4o llama4": _Words((_cut_at_capitals(f"(?i:{_CONTRACTION})?", _THREE_DIGITS),)),
    "deepseek-coder": _Words((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, _DIGIT)),
}
PRE_TOKENIZERS = {name: words for names, words in _FAMILIES.items() for name in names.split()}

_NAMED_TOKENS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_ENDS = {
    *("<|endoftext|>", "<|end_of_text|>", "</s>", "<|im_end|>", "<|end|>"),
    *("<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<EOT>"),
}
"""A file names one end, but a chat model has several. llama.cpp also stops at these."""
_SPECIAL = (TokenType.CONTROL, TokenType.UNKNOWN)
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def read_text(file: GgufFile) -> TextConfig | None:
    model = file.get("tokenizer.ggml.model", str)
    if model in (None, "none", "no_vocab"):
        return None
    if model not in ("gpt2", "llama"):
        raise file.error(f"unknown tokenizer {model!r}; supported are gpt2 and llama")
    tokens, types = _vocabulary(file)
    ids = _named_ids(file, len(tokens))
    if model == "gpt2":
        words = _words(file)
        tokenizer, adds_bos = _byte_level(file, tokens, words), words.adds_bos
    else:
        ids = {"unknown": 0, "bos": 1, "eos": 2} | ids
        tokenizer, adds_bos = _sentencepiece(file, tokens, types, ids["unknown"]), True
    added = {i: x for i, x in enumerate(types) if x in (*_SPECIAL, TokenType.USER_DEFINED)}
    tokenizer.add_tokens(
        [AddedToken(tokens[i], special=x in _SPECIAL, normalized=False) for i, x in added.items()]
    )
    tokenizer.post_processor = _framing(file, tokens, ids, adds_bos)
    stop_ids = [ids[name] for name in ("eos", "eot", "eom") if name in ids]
    stop_ids += [id_ for id_ in added if tokens[id_] in _ENDS]
    return TextConfig(
        tokenizer.to_str(),
        file.get("tokenizer.chat_template", str),
        {f"{name}_token": tokens[ids[key]] for name, key in _NAMED_TOKENS.items() if key in ids},
        tuple(dict.fromkeys(stop_ids)),
    )


def _vocabulary(file: GgufFile) -> tuple[list[str], list[int]]:
    listed = file.get_list("tokenizer.ggml.tokens", str) or []
    tokens = [token or f"[EMPTY_{id_}]" for id_, token in enumerate(listed)]
    types = file.get_list("tokenizer.ggml.token_type", int) or [TokenType.NORMAL] * len(tokens)
    if len(tokens) < 3 or len(set(tokens)) != len(tokens) or len(types) != len(tokens):
        raise file.error("its vocabulary is missing, repeats a token or lacks their types")
    return tokens, list(types)


def _named_ids(file: GgufFile, vocabulary_size: int) -> dict[str, int]:
    ids = {}
    for name in (*_NAMED_TOKENS.values(), "eot", "eom"):
        id_ = file.get(f"tokenizer.ggml.{name}_token_id", int)
        # Converters write -1, as 2^32 - 1, for a token that the model lacks.
        if id_ is not None and 0 <= id_ < vocabulary_size:
            ids[name] = id_
    return ids


def _words(file: GgufFile) -> _Words:
    name = file.get("tokenizer.ggml.pre", str)
    if name in (None, "default"):
        raise file.error(
            "it does not name its pre-tokenizer (tokenizer.ggml.pre), so its ids would be a guess; "
            "convert the model again with a current llama.cpp"
        )
    if name not in PRE_TOKENIZERS:
        raise file.error(
            f"unknown pre-tokenizer {name!r} (tokenizer.ggml.pre); use the model's safetensors. "
            f"Supported are {', '.join(sorted(PRE_TOKENIZERS))}"
        )
    return PRE_TOKENIZERS[name]


def _byte_level(file: GgufFile, tokens: list[str], words: _Words) -> Tokenizer:
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    if not file.has("tokenizer.ggml.merges"):
        raise file.error("it has no tokenizer.ggml.merges")
    merges = []
    for merge in file.get_list("tokenizer.ggml.merges", str) or []:
        left, _, right = merge.partition(" ")
        if not all(token in vocabulary for token in (left, right, left + right)):
            raise file.error(f"the merge {merge!r} is not of tokens in its vocabulary")
        merges.append((left, right))
    tokenizer = Tokenizer(BPE(vocabulary, merges, ignore_merges=words.takes_whole_words))
    if file.get("tokenizer.ggml.normalizer.nfc", bool):
        tokenizer.normalizer = normalizers.NFC()
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in words.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(file: GgufFile, tokens: list[str], types: list[int], unknown: int) -> Tokenizer:
    """SentencePiece joins the neighbours that make the token with the best score: BPE by rank."""
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    scores = file.get_list("tokenizer.ggml.scores", float, int) or []
    if len(scores) != len(tokens):
        raise file.error("tokenizer.ggml.scores should have a score for each token")
    if len(set(scores)) == 1:
        # A file made from tokenizer.json alone has none. SentencePiece's ids are in rank order.
        scores = [-id_ for id_ in range(len(tokens))]
    # Among equal scores, as runs of spaces have, the leftmost pair wins, and so keeps growing.
    ranked = sorted(
        (-scores[id_], -cut, -len(token), token[:cut], token[cut:])
        for id_, token in enumerate(tokens)
        if types[id_] == TokenType.NORMAL
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    )
    merges = [(left, right) for *_, left, right in ranked]
    tokenizer = Tokenizer(
        BPE(vocabulary, merges, unk_token=tokens[unknown], fuse_unk=True, byte_fallback=True)
    )
    before: list[normalizers.Normalizer] = [normalizers.Replace(" ", _SPACE)]
    after = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if file.get("tokenizer.ggml.add_space_prefix", bool) is not False:
        before.append(normalizers.Prepend(_SPACE))
        after.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(before)
    tokenizer.decoder = decoders.Sequence(after)
    return tokenizer


def _framing(
    file: GgufFile, tokens: list[str], ids: dict[str, int], adds_bos: bool
) -> TemplateProcessing:
    """Puts the BOS and EOS tokens around a text, if the model wants them."""
    wanted = []
    for name, default in (("bos", adds_bos), ("eos", False)):
        stated = file.get(f"tokenizer.ggml.add_{name}_token", bool)
        if default if stated is None else stated:
            if name not in ids:
                raise file.error(f"it adds a token to each text, but has no {name}_token_id")
            wanted.append(name)
    return TemplateProcessing(
        single=[piece for piece in ("bos", "$A", "eos") if piece in (*wanted, "$A")],
        special_tokens=[{"id": x, "ids": [ids[x]], "tokens": [tokens[ids[x]]]} for x in wanted],
    )
