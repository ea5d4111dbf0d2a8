"""tc-generate: stream a language model's text. A `.tcx` file needs nothing of the compiler."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Callable, Sequence

from tensorc import llm
from tensorc.llm.engine import Usage
from tensorc.llm.sampling import Sampler
from tensorc.llm.settings import DEFAULT_CONTEXT, WEIGHTS, whole_number
from tensorc.llm.writer import DEFAULT_MAX_TOKENS, Stream
from tensorc.runtime import InputError
from tensorc.runtime.program import checked_threads
from tensorc.tools import process

_TOOL = "tc-generate"
_STANDARD_INPUT = "-"
_PIPE_CLOSED = 128 + signal.SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    if options.raw and (options.prompt is None or options.system is not None):
        parser.error("--raw continues a prompt, so it needs one, and takes no --system")
    if "" in options.stop:
        parser.error("--stop needs some text")
    try:
        Sampler(options.temperature, options.top_k, options.top_p, options.seed)
        checked_threads(options.threads)
        whole_number("--max-tokens", options.max_tokens, 0)
        if options.context is not None:
            whole_number("--context", options.context, 1)
    except InputError as problem:
        parser.error(str(problem))
    return process.run(_TOOL, lambda: _run(options))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_TOOL, description="Stream a language model's answer.", allow_abbrev=False
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a hub id, a folder, or a .gguf, .safetensors or .tcx file")
    add("prompt", metavar="PROMPT", nargs="?", help="- reads standard input; with none, a chat")
    add("--system", metavar="TEXT", help="the chat's system message")
    add("--raw", action="store_true", help="continue the prompt, without the chat template")

    add = parser.add_argument_group("sampling").add_argument
    most = DEFAULT_MAX_TOKENS
    add("--max-tokens", type=int, default=most, metavar="N", help=f"default: {most}")
    add("--temperature", type=float, default=0.0, metavar="T", help="default: 0, which is greedy")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, default=1.0, metavar="P", help="and from the likeliest that hold P")
    add("--seed", type=int, metavar="N", help="make the draws repeatable")
    add("--stop", action="append", default=[], metavar="TEXT", help="end before this; repeatable")

    add = parser.add_argument_group("compiling and running").add_argument
    add("--weights", choices=WEIGHTS, help="default: as the checkpoint has them")
    add("--context", type=int, metavar="N", help=f"default: the model's, up to {DEFAULT_CONTEXT}")
    add("--target", default="cpu", help="such as cuda:sm_80; default: cpu")
    add("--threads", type=int, metavar="N")
    return parser


def _run(options: argparse.Namespace) -> int | None:
    try:
        _generate(options)
    except BrokenPipeError:
        process.abandon_stdout()
        return _PIPE_CLOSED
    except UnicodeDecodeError as problem:
        raise InputError(f"standard input is not text: {problem}") from None
    return None


def _generate(options: argparse.Namespace) -> None:
    prompt = options.prompt
    if prompt == _STANDARD_INPUT:
        prompt = sys.stdin.read() if sys.stdin else ""
    model = llm.load(
        options.model, options.weights, options.target, options.threads, context=options.context
    )
    is_chat = model._description.chat_template is not None and not options.raw
    is_chat = is_chat or prompt is None or options.system is not None
    start: Callable[..., Stream] = model.chat(options.system).send if is_chat else model.generate
    flags = ("max_tokens", "temperature", "top_k", "top_p", "seed", "stop")
    sampling = {name: getattr(options, name) for name in flags}

    def answer(text: str) -> None:
        _show(start(text, **sampling))

    if prompt is not None:
        answer(prompt)
    elif sys.stdin and sys.stdin.isatty():
        _converse(answer)
    else:
        for line in filter(str.strip, sys.stdin or ()):
            answer(line.rstrip("\r\n"))


def _converse(answer: Callable[[str], None]) -> None:
    """Ctrl-C ends a reply, and the chat only if there is none. An error ends neither."""
    is_shown = sys.stdout is not None and sys.stdout.isatty()
    if is_shown:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  # It gives `input` editing and history.
    while True:
        try:
            if not is_shown:
                print("> ", end="", file=sys.stderr, flush=True)
            line = input("> " if is_shown else "")
        except EOFError:
            print(file=sys.stderr)
            return
        try:
            if line.strip():
                answer(line)
        except InputError as problem:
            process.report(_TOOL, problem)
        except KeyboardInterrupt:
            pass


def _show(stream: Stream) -> None:
    try:
        for piece in stream:
            print(piece, end="", flush=True)
    finally:
        stream.close()
        print(flush=True)
    print(_rates(stream._usage), file=sys.stderr)


def _rates(usage: Usage) -> str:
    def rate(tokens: int, seconds: float) -> str:
        return f", {tokens / seconds:.1f} tokens/s" if seconds else ""

    return (
        f"prompt: {usage.prompt_tokens} tokens{rate(usage.prompt_tokens, usage.prompt_seconds)}; "
        f"generated: {usage.new_tokens} tokens{rate(usage.new_tokens - 1, usage.decode_seconds)}"
        f"{'; stopped by --max-tokens' if usage.is_cut_short else ''}"
    )


if __name__ == "__main__":
    sys.exit(main())
