"""The race's models and contestants, and the process that compiles and times some of them."""

import ctypes
import importlib
import os
import signal
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Inputs = tuple[Tensor, ...]
Record = dict[str, Any]

WARM_UPS = 3  # Inductor records its CUDA Graph at the second call.


class Precision(NamedTuple):
    dtype: torch.dtype
    tolerance: float  # Of the largest output.
    tf32: bool = False
    autocast: bool = False


PRECISIONS = {
    "float32": Precision(torch.float32, 2e-4),
    "tf32": Precision(torch.float32, 1e-2, tf32=True),
    "float16": Precision(torch.float16, 1e-2),
    "bfloat16": Precision(torch.bfloat16, 8e-2),
    "autocast": Precision(torch.float16, 1e-2, autocast=True),
}


class Case(NamedTuple):
    model: str
    batch: int
    precision: str

    def __str__(self) -> str:
        return f"{self.model}-{self.batch}-{self.precision}"


@dataclass(frozen=True)
class Conditions:
    """What all workers share."""

    device: str
    tiny: bool
    freezing: bool
    options: dict[str, Any]  # graphopt's.
    models_folder: Path | None  # Where graphopt's graphs are written, as ONNX.
    compile_threads: int
    deadline: float  # Of compiling, on the monotonic clock.


class OneOutput(nn.Module):
    def __init__(self, inner: nn.Module, field: str) -> None:
        super().__init__()
        self.inner, self.field = inner, field

    def forward(self, *inputs: Tensor) -> Any:
        return getattr(self.inner(*inputs), self.field)


def images(batch: int, tiny: bool) -> Inputs:
    side = 64 if tiny else 224
    return (torch.randn(batch, 3, side, side),)


def resnet34(library: Any, batch: int, tiny: bool) -> tuple[nn.Module, Inputs]:
    model = library.ResNet(library.BasicBlock, [1] * 4) if tiny else library.resnet34()
    return model, images(batch, tiny)


def resnext50(library: Any, batch: int, tiny: bool) -> tuple[nn.Module, Inputs]:
    if tiny:
        model = library.ResNet(library.Bottleneck, [1] * 4, groups=4, width_per_group=4)
    else:
        model = library.resnext50_32x4d()
    return model, images(batch, tiny)


def clip_vit_b32(library: Any, batch: int, tiny: bool) -> tuple[nn.Module, Inputs]:
    """The default configuration is that of ViT-B/32."""
    small = {"hidden_size": 96, "intermediate_size": 128, "num_hidden_layers": 2, "image_size": 64}
    tower = library.CLIPVisionModelWithProjection(library.CLIPVisionConfig(**small if tiny else {}))
    return OneOutput(tower, "image_embeds"), images(batch, tiny)


def unet(library: Any, batch: int, tiny: bool) -> tuple[nn.Module, Inputs]:
    side, context = (8, 32) if tiny else (32, 768)
    shape: dict[str, Any] = {"block_out_channels": (128, 256, 512, 512)}
    if tiny:
        shape = {
            "block_out_channels": (32, 64),
            "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
            "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
        }
    model = library.UNet2DConditionModel(
        sample_size=side, layers_per_block=1, cross_attention_dim=context, **shape
    )
    latents, text = torch.randn(batch, 4, side, side), torch.randn(batch, 77, context)
    return OneOutput(model, "sample"), (latents, torch.randint(1000, (batch,)), text)


class Model(NamedTuple):
    library: str
    make: Callable[[Any, int, bool], tuple[nn.Module, Inputs]]
    channels_last: bool


MODELS = {
    "resnet34": Model("torchvision.models.resnet", resnet34, True),
    "resnext50": Model("torchvision.models.resnet", resnext50, True),
    "clip_vit_b32": Model("transformers.models.clip.modeling_clip", clip_vit_b32, False),
    "unet": Model("diffusers.models.unets.unet_2d_condition", unet, True),
}

# Those of one team share a process. The second of Inductor's modes reuses the first's kernels.
TEAMS = (("graphopt",), ("eager", "default", "reduce-overhead"), ("max-autotune",))
CONTESTANTS = [name for team in TEAMS for name in team]


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def unsettle_norms(model: nn.Module) -> None:
    """A new norm scales by 1 and shifts by 0, which a compiler could leave out."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.LayerNorm | nn.GroupNorm):
            module.weight.uniform_(0.5, 1.0)
            module.bias.normal_(0, 0.1)
        if isinstance(module, nn.BatchNorm2d):
            module.get_buffer("running_mean").normal_(0, 0.1)
            module.get_buffer("running_var").uniform_(0.5, 1.5)


@torch.no_grad()
def build(case: Case, device: str, tiny: bool) -> tuple[nn.Module, Inputs, Tensor]:
    """The model and its inputs as they are raced, and eager's answer in plain float32."""
    entry, precision = MODELS[case.model], PRECISIONS[case.precision]
    library = importlib.import_module(entry.library)
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = entry.make(library, case.batch, tiny)
    unsettle_norms(model.to(device).eval())
    allow_tf32(False)
    reference = model(*inputs)
    allow_tf32(precision.tf32)
    if not precision.autocast:
        model.to(precision.dtype)
        inputs = tuple(x.to(precision.dtype) if x.is_floating_point() else x for x in inputs)
    if entry.channels_last:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs = (inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:])
    return model, inputs, reference


class OutOfTime(BaseException):
    """Not an Exception, which PyTorch's compilers would catch."""


class Worker:
    def __init__(self, case: Case, conditions: Conditions) -> None:
        self.case, self.conditions = case, conditions
        self.on_gpu = conditions.device != "cpu"
        if self.on_gpu:
            torch.cuda.set_device(torch.device(conditions.device).index or 0)
        self.wait = torch._C._cuda_synchronize if self.on_gpu else lambda: None
        self.model, self.inputs, self.reference = build(case, conditions.device, conditions.tiny)
        self.ready: dict[str, Callable[..., Any]] = {}
        torch.backends.cudnn.benchmark = True

    def contestant(self, name: str) -> Callable[..., Any]:
        if name == "eager":
            return self.model
        if name != "graphopt":
            from torch._inductor import config

            config.freezing = self.conditions.freezing
            config.compile_threads = self.conditions.compile_threads
            return torch.compile(self.model, mode=name, dynamic=False)
        import graphopt.torch

        warnings.simplefilter("error", graphopt.FallbackWarning)
        # The backend's own check times both sides, which others' compiling would disturb.
        options = {**self.conditions.options, "strict": True, "check": False}
        if self.conditions.models_folder:
            options["save"] = self.conditions.models_folder / str(self.case)
        backend = graphopt.torch.backend
        return torch.compile(
            self.model, backend=backend, options=options, dynamic=False, fullgraph=True
        )

    def error(self, run: Callable[..., Any]) -> float:
        difference = run(*self.inputs).float() - self.reference
        return float(difference.abs().max() / self.reference.abs().max())

    def compile(self, name: str) -> Record:
        start = time.perf_counter()
        run = self.contestant(name)
        for _ in range(WARM_UPS):
            run(*self.inputs)
            self.wait()
        record: Record = {"compile_s": time.perf_counter() - start, "error": self.error(run)}
        if name == "graphopt":
            rows = sys.modules["graphopt.torch"].report()
            if [row.executor for row in rows] != ["graphopt"]:
                raise RuntimeError(f"graphopt did not take the model whole:\n{rows}")
            record["predicted_ms"] = rows[0].predicted_ms
        elif name != "eager" and torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
            record["remark"] = "Inductor declined to use a CUDA Graph"
        if self.on_gpu:
            torch.cuda.empty_cache()  # Dozens of processes share the GPU's memory.
        self.ready[name] = run
        return record

    def round(self, name: str, seconds: float) -> Record:
        """`ms` is a call and the wait for it, of which the call is `host_ms`. `queued_ms` is the
        time per call when they follow each other with no wait."""
        run, inputs, wait, now = self.ready[name], self.inputs, self.wait, time.perf_counter
        for _ in range(WARM_UPS):
            run(*inputs)
        wait()
        whole: list[float] = []
        host: list[float] = []
        end = now() + seconds
        while now() < end or len(whole) < 3:
            start = now()
            run(*inputs)
            returned = now()
            wait()
            whole.append(now() - start)
            host.append(returned - start)
        start = now()
        for _ in whole:
            run(*inputs)
        wait()
        return {
            "ms": 1e3 * statistics.median(whole),
            "host_ms": 1e3 * statistics.median(host),
            "queued_ms": 1e3 * (now() - start) / len(whole),
            "error": self.error(run),
        }


def failure(error: Exception) -> Record:
    traceback.print_exception(error)
    return {"failed": f"{type(error).__name__}: {str(error).strip()[:300]}"}


def out_of_time(*_: object) -> None:
    raise OutOfTime


def serve(pipe: Connection, case: Case, names: Sequence[str], conditions: Conditions) -> None:
    """Sends (name, record) for each contestant that it compiles, and then None. After that, it
    answers each (name, seconds) with the record of a round."""
    os.setpgid(0, 0)  # So that one signal reaches the compilers that it starts, too.
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    worker, precision = Worker(case, conditions), PRECISIONS[case.precision]
    kind = torch.device(conditions.device).type
    with torch.inference_mode(), torch.autocast(kind, precision.dtype, precision.autocast):
        signal.signal(signal.SIGALRM, out_of_time)
        try:
            signal.setitimer(signal.ITIMER_REAL, max(conditions.deadline - time.monotonic(), 1e-3))
            for name in names:
                try:
                    pipe.send((name, worker.compile(name)))
                except Exception as error:
                    pipe.send((name, failure(error)))
            signal.setitimer(signal.ITIMER_REAL, 0)
        except OutOfTime:
            pass
        pipe.send(None)
        while True:
            request = pipe.recv()
            try:
                pipe.send(worker.round(*request))
            except Exception as error:
                pipe.send(failure(error))
