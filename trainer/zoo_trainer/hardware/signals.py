"""Signals that ask a run to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]


@contextmanager
def on_stop_signals(action: Callable[[int], None]) -> Iterator[None]:
    """Call `action` with the signal's number instead of ending. A second Ctrl-C does not wait."""
    received: set[int] = set()

    def handle(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.add(number)
        action(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handle) for number in STOP_SIGNALS if in_main_thread}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
