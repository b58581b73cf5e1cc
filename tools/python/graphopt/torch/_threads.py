"""Running on PyTorch's own threads; openmp.c says why."""

import ctypes
import functools
from pathlib import Path

import torch

from graphopt._library import HOST, Host, logger, new_host


@functools.cache
def _parallel() -> tuple[ctypes.c_void_p, ctypes.c_void_p] | None:
    """The function for the host, and the entry to the OpenMP runtime that PyTorch has loaded."""
    try:
        glue = ctypes.CDLL(str(Path(__file__).with_name("openmp.so"))).parallel_in_openmp
        runtime = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError) as error:
        logger.warning("graphopt: using its own threads, not PyTorch's: %s", str(error))
        return None
    return ctypes.cast(glue, ctypes.c_void_p), ctypes.cast(runtime, ctypes.c_void_p)


def host_for(threads: object) -> Host:
    """A number of threads that is not PyTorch's needs threads of the library's own."""
    if threads != torch.get_num_threads() or threads == 1 or not (found := _parallel()):
        return HOST
    return new_host(parallel=found[0], user=ctypes.addressof(found[1]))
