"""Following PyTorch's flags for the precision of float32 products."""

from collections.abc import Collection, Mapping

import torch

_EPSILONS = {"tf32": 2.0**-10, "bf16": 2.0**-7}
_flag = torch._C._get_fp32_precision_getter  # The older flags and the newer all show in it.
_cudnn_enabled = torch._C._get_cudnn_enabled


class Precision:
    """`products` are the kinds that a graph has in float32, of "conv" and "matmul"."""

    def __init__(
        self, device: torch.device, products: Collection[str], options: Mapping[str, object]
    ) -> None:
        self._on_gpu, self._products = device.type == "cuda", products
        self._chosen = None if options.get("tf32") is None else _text(options["tf32"])
        self._bf16 = _text(options.get("bf16")) == "1"

    def _eager(self, kind: str) -> str:
        if not self._on_gpu:
            return _flag("mkldnn", kind)
        return _flag("cuda", kind if _cudnn_enabled() else "matmul")

    def tf32(self) -> str:
        """The library's option of that name, for a call that is made now."""
        if self._chosen is not None:
            return self._chosen
        if not self._on_gpu:
            return "0"
        kinds = [kind for kind in self._products if self._eager(kind) == "tf32"]
        return "1" if len(kinds) > 1 else kinds[0] if kinds else "0"

    def epsilon(self) -> float:
        """Of the coarsest type that either side may round a float32 operand to."""
        types = [self._eager(kind) for kind in self._products]
        if self._on_gpu:
            types += ["tf32" for kind in self._products if self.tf32() in ("1", kind)]
            types += ["bf16" for _ in self._products if self._bf16]
        return max((_EPSILONS.get(each, 0.0) for each in types), default=0.0)


def _text(option: object) -> str:
    """A list repeats an option, and the last one counts."""
    if isinstance(option, list | tuple) and option:
        option = option[-1]
    return str(int(option) if isinstance(option, bool) else option)
