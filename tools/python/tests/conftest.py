import weakref

import pytest
import torch

from graphopt.torch._executor import Executor


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The library measures the machine once, and must not touch the user's own profile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def executors(monkeypatch):
    """A weak reference to each one made: that is, to each packing of the weights."""
    made, make = [], Executor.__init__

    def record(self, *arguments):
        made.append(weakref.ref(self))
        make(self, *arguments)

    monkeypatch.setattr(Executor, "__init__", record)
    return made
