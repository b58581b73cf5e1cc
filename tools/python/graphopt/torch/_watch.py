"""Noticing that weights have changed since the library packed them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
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


class Watch:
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
            if weight.device.type == "cpu" and weight.numel():
                samples = by_size.setdefault(weight.element_size(), [])
                samples += [(i, address) for address in _sampled_addresses(weight)]
        self._samples = [_Samples(*each) for each in by_size.items()]

    def changed(self, weights: Sequence[Tensor]) -> set[int]:
        """The places in `weights`, which are the same objects as at first, that have changed."""
        addresses = list(map(Tensor.data_ptr, weights))
        if addresses != self._addresses:  # Then the sampled memory may be gone.
            return {i for i, address in enumerate(addresses) if address != self._addresses[i]}
        found = {i for samples in self._samples for i in samples.changed().tolist()}
        versions = [weights[i]._version for i in self._counted]
        if versions != self._versions:
            compared = zip(self._counted, versions, self._versions, strict=True)
            found.update(i for i, now, before in compared if now != before)
        return found
