"""Letting Ctrl-C, or any signal whose handler raises, end a call into the library.

Python runs a handler at its next instruction, and the library's progress callback provides one.
In a function that would be the very first, before any `try`, and ctypes would discard the
exception. So the callback resumes a generator that is waiting inside a `try`.
"""

import ctypes
import threading
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from operator import methodcaller

# Each callback waits for the GIL, so a shorter call into the library makes none.
INTERVAL_MS = 250

Progress = ctypes.CFUNCTYPE(ctypes.c_bool)  # It ignores the arguments that it is given.


def _go_on_until_raised(caught: list[BaseException]) -> Iterator[bool]:
    try:
        for _ in repeat(None):
            yield True
    except GeneratorExit:
        raise
    except BaseException as exception:
        caught.append(exception)


class _Watch(threading.local):
    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self.caught: list[BaseException] = []
        self.go_on = chain(_go_on_until_raised(self.caught), repeat(False)).__next__
        self.go_on()


watch = _Watch()
progress = Progress(partial(methodcaller("go_on"), watch))


def take_exception() -> BaseException:
    """What made this thread's latest call stop. A second interrupt can displace the first."""
    exception = watch.caught.pop() if watch.caught else KeyboardInterrupt()
    watch.start()
    return exception
