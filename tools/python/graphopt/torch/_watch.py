"""Noticing that weights have changed since the library packed them."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

SAMPLES = 8  # From each weight. Each is a cache miss at every call.


def _sampled_addresses(weight: Tensor) -> list[int]:
    """The first element, the last, and others at places that follow no row or column."""
    last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
    places: Sequence[int] = range(last + 1)
    if last >= SAMPLES:
        places = [last, *(int(i * 0.6180339887 % 1 * last) for i in range(SAMPLES - 1))]
    return [weight.data_ptr() + place * weight.element_size() for place in places]


class _Samples:
    """Elements of one size, from anywhere in memory, which NumPy reads in one call."""

    def __init__(self, size_bytes: int, owned_addresses: Sequence[tuple[int, int]]) -> None:
        self.owners, addresses = np.array(owned_addresses, np.intp).T
        start = int(addresses.min())
        self._places = addresses - start
        # The array spans memory that is not ours, or not even mapped; only `_places` are read.
        self.__array_interface__ = {
            "data": (start, True),
            "shape": (int(self._places.max()) + 1,),
            "strides": (1,),
            "typestr": f"=u{size_bytes}",
            "version": 3,
        }
        self._memory = np.asarray(self)
        self._before = self._memory[self._places]

    def changed(self) -> NDArray[Any]:
        owners: NDArray[Any] = self.owners[self._memory[self._places] != self._before]
        return owners


class _Sampled:
    """Remembers where each weight lies, its version counter, and a few of its elements.

    The elements catch writes that leave the counter alone, as those through `.data` do.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._addresses = list(map(Tensor.data_ptr, weights))
        # One made in inference mode has no counter.
        self._counted = [i for i, weight in enumerate(weights) if not weight.is_inference()]
        self._versions = [weights[i]._version for i in self._counted]
        by_size: dict[int, list[tuple[int, int]]] = {}
        for i, weight in enumerate(weights):
            if weight.numel():
                samples = by_size.setdefault(weight.element_size(), [])
                samples += [(i, address) for address in _sampled_addresses(weight)]
        self._samples = [_Samples(*each) for each in by_size.items()]

    def changed(self, weights: Sequence[Tensor]) -> set[int]:
        addresses = list(map(Tensor.data_ptr, weights))
        if addresses != self._addresses:  # Then the sampled memory may be gone.
            return {i for i, address in enumerate(addresses) if address != self._addresses[i]}
        found = {i for samples in self._samples for i in samples.changed().tolist()}
        versions = [weights[i]._version for i in self._counted]
        if versions != self._versions:
            compared = zip(self._counted, versions, self._versions, strict=True)
            found.update(i for i, now, before in compared if now != before)
        return found


_is_marked: Callable[[Tensor], bool] = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_memory: Callable[[Tensor], int] = torch._C._data_address  # type: ignore[attr-defined]


class _Marked:
    """Marks each weight's memory as copy-on-write, with no copy left to share it. Whatever asks
    PyTorch for a pointer to write through then clears the mark, and moves nothing."""

    _all: "weakref.WeakSet[_Marked]" = weakref.WeakSet()
    _marking = threading.Lock()

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._memories: list[int] = []
        self._offsets: list[Any] = []
        self._wiped: set[int] = set()  # Memories whose cleared mark has been made again.
        with self._marking:
            self._all.add(self)
        self.unmarkable = self._mark(weights)[1]

    def _mark(self, weights: Sequence[Tensor]) -> tuple[set[int], set[int]]:
        """The places that may have changed since the last marking, and those left unmarked."""
        with self._marking:
            memories = list(map(_memory, weights))
            offsets = list(map(Tensor.storage_offset, weights))
            cleared = [i for i, weight in enumerate(weights) if not _is_marked(weight)]
            for each in self._all:  # Other graphs may hold these weights, and must still find out.
                each._wiped |= {memories[i] for i in cleared}.intersection(each._memories)
            unmarkable = set()
            for i in cleared:
                try:
                    torch._lazy_clone(weights[i].detach())
                except RuntimeError:  # The memory is not from PyTorch's allocator.
                    unmarkable.add(i)
            suspects = {
                i
                for i, before in enumerate(zip(self._memories, self._offsets, strict=True))
                if before != (memories[i], offsets[i]) or memories[i] in self._wiped
            }
            self._memories, self._offsets, self._wiped = memories, offsets, set()
        return suspects, unmarkable

    def suspects(self, weights: Sequence[Tensor]) -> set[int]:
        if (
            all(map(_is_marked, weights))
            and not self._wiped
            and list(map(_memory, weights)) == self._memories
            and list(map(Tensor.storage_offset, weights)) == self._offsets
        ):
            return set()
        return self._mark(weights)[0]


def is_remote(tensor: Tensor) -> bool:
    """Whether the host cannot read its elements where they lie."""
    return not tensor.is_cpu


class Watch:
    """Samples weights on the CPU, and marks those on a GPU. Make it before they are read."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._near = [i for i, weight in enumerate(weights) if not is_remote(weight)]
        self._far = [i for i, weight in enumerate(weights) if is_remote(weight)]
        self._sampled = _Sampled([weights[i] for i in self._near])
        self._marked = _Marked([weights[i] for i in self._far])
        self.unwatchable = {self._far[i] for i in self._marked.unmarkable}

    def changed(self, weights: Sequence[Tensor], is_intact: Callable[[int], bool]) -> set[int]:
        """The places in `weights`, which are the same objects as at first, that have changed.

        Some kernels clear a mark and only read, so `is_intact(place)` has the last word.
        """
        found = set()
        if self._near:
            near = [weights[i] for i in self._near] if self._far else weights
            found = {self._near[i] for i in self._sampled.changed(near)}
        if self._far:
            far = [weights[i] for i in self._far] if self._near else weights
            found |= {
                self._far[i] for i in self._marked.suspects(far) if not is_intact(self._far[i])
            }
        return found
