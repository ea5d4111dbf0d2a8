"""Text from a stream of ids, in pieces that are final: whole characters, and no stop string."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Sequence

_REPLACEMENT = "\ufffd"
"""What a tokenizer writes for the first bytes of a character."""


def decoded(
    decode: Callable[[list[int]], str], ids: Iterable[int], preceding: Sequence[int] = ()
) -> Generator[str, None, None]:
    """What `ids` add to the text of `preceding`. A character that they leave unfinished is dropped.

    A token's text can depend on the one before, so each is decoded after those of the last piece.
    (`tokenizers.DecodeStream` raises on stray bytes, which a model is free to produce.)
    """
    window = list(preceding)
    read, shown = len(window), len(decode(window))
    for token in ids:
        window.append(token)
        text = decode(window)
        if len(text) > shown and not text.endswith(_REPLACEMENT):
            yield text[shown:]
            del window[:read]
            read, shown = len(window), len(decode(window))
    # Byte-fallback decoders spoil a whole run of bytes if its end is unfinished, so back off.
    endings = (decode(window[:end]) for end in range(len(window), max(read, len(window) - 4), -1))
    if rest := max((text.rstrip(_REPLACEMENT) for text in endings), key=len, default="")[shown:]:
        yield rest


def until(stops: Sequence[str], pieces: Generator[str, None, None]) -> Generator[str, None, None]:
    """The text before the first of `stops`. What may be the start of one is held back."""
    held = ""
    with contextlib.closing(pieces):
        for piece in pieces:
            held += piece
            if found := [(held.index(x) + len(x), held.index(x)) for x in stops if x in held]:
                held = held[: min(found)[1]]
                break
            starts = (n for n in range(len(held)) if any(x.startswith(held[n:]) for x in stops))
            if final := next(starts, len(held)):
                yield held[:final]
                held = held[final:]
    if held:
        yield held
