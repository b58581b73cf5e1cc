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

    @contextmanager
    def session(self, stream: int | None = None) -> Iterator[Handle]:
        """Lends an idle session. One that queued work on a GPU's stream serves only that stream."""
        idle = self._idle[stream]
        try:
            session = idle.pop()
        except IndexError:
            session = Handle("session", c.graphopt_session_new, self._handle)
        try:
            yield session
        finally:
            idle.append(session)
