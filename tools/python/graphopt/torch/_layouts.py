"""Operators whose CPU kernels lay out their result otherwise than their shape functions say."""

from typing import Any

from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format

# Images or volumes with their channels last keep them so. Any other result is contiguous.
_BY_FORMAT = {
    f"aten::{name}"
    for name in "batch_norm native_batch_norm channel_shuffle reflection_pad2d reflection_pad3d "
    "replication_pad2d replication_pad3d upsample_nearest1d upsample_nearest3d "
    "_upsample_nearest_exact1d _upsample_nearest_exact3d".split()
}


def as_in_eager(op: OpOverload, args: Any, result: Any) -> Any:
    is_such_a_pad = op._schema.name == "aten::pad" and args[2:3] in (("reflect",), ("replicate",))
    if not (op._schema.name in _BY_FORMAT or is_such_a_pad) or not args[0].is_cpu:
        return result
    wanted = suggest_memory_format(args[0])
    if isinstance(result, Tensor):
        return result.contiguous(memory_format=wanted)
    return result[0].contiguous(memory_format=wanted), *result[1:]
