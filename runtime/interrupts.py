"""Whether Ctrl-C should end a call. `support/interrupts.c` does the rest."""

import importlib
import threading

# The module `signal` wraps these in enums, which takes longer than a tiny call.
_signal = importlib.import_module("_signal")


def ends_calls() -> bool:
    """A cancelled call cannot go on, so only where `KeyboardInterrupt` is sure to follow."""
    return (
        _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
        and threading.get_ident() == threading.main_thread().ident
    )
