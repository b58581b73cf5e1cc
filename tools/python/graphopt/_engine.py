"""An engine that any number of threads may run at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from graphopt._library import Handle, c, c_options


class Engine:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._idle: defaultdict[int | None, list[Handle]] = defaultdict(list)

    @classmethod
    def of_model(cls, model: Handle, options: Mapping[str, object]) -> "Engine":
        return cls(Handle("engine", c.graphopt_engine_new, model, c_options(options)))

    def borrow(self, stream: int | None) -> Handle:
        """An idle session. One that queued work on a GPU's stream serves only that stream."""
        try:
            return self._idle[stream].pop()
        except IndexError:
            return Handle("session", c.graphopt_session_new, self._handle)

    def give_back(self, session: Handle, stream: int | None) -> None:
        self._idle[stream].append(session)

    @contextmanager
    def session(self, stream: int | None = None) -> Iterator[Handle]:
        session = self.borrow(stream)
        try:
            yield session
        finally:
            self.give_back(session, stream)
