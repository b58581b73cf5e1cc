#!/usr/bin/env python3
"""Make the tables of doc/performance.md.

    compare.py runtimes resnet50 minilm:16     graphopt beside other runtimes
    compare.py rules resnet50 minilm           what each family of rules is worth

A row is MODEL or MODEL:BATCH; with none, every model runs at batch 1. Models are public
architectures with seeded random weights, exported once into --folder. Everything is float32.

Needs numpy, onnx, onnxscript, onnxruntime, openvino, torch, torchvision and transformers.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

TORCHVISION = (
    "resnet18",
    "resnet34",
    "resnet50",
    "resnext50_32x4d",
    "mobilenet_v2",
    "densenet121",
    "convnext_base",
)
# For each: the class in `transformers`, and how its configuration differs from the default.
TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    "clip_vit_b32": ("CLIPVisionModelWithProjection", {}),
    "minilm": ("BertModel", {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}),
    "distilgpt2": ("GPT2Model", {"n_layer": 6, "use_cache": False}),
}
RUNTIMES = ("onnxruntime", "openvino", "eager", "torch.compile")


@dataclass(frozen=True)
class Row:
    """One model at one batch size, and how it is timed."""

    model: str
    batch: int
    folder: Path
    threads: int
    seconds: float

    @property
    def label(self) -> str:
        return self.model if self.batch == 1 else f"{self.model}, batch {self.batch}"

    @property
    def path(self) -> Path:
        return self.folder / f"{self.model}-{self.batch}" / "model.onnx"


def sample_input(row: Row) -> Any:
    import numpy as np

    random = np.random.default_rng(0)
    if row.model in ("minilm", "distilgpt2"):
        return random.integers(0, 1000, (row.batch, 128))
    return random.standard_normal((row.batch, 3, 224, 224), dtype=np.float32)


def torch_model(row: Row) -> Any:
    """The model as a module from one tensor to one tensor."""
    import torch

    torch.manual_seed(0)
    if row.model in TORCHVISION:
        import torchvision

        return torchvision.models.get_model(row.model).eval()

    import transformers

    class_name, changes = TRANSFORMERS[row.model]
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**changes)).eval()
    model.register_forward_hook(lambda _module, _inputs, results: results[0])
    return model


def export(row: Row) -> None:
    import torch

    unfinished = row.path.parent.with_suffix(".part")
    unfinished.mkdir(parents=True, exist_ok=True)
    sample = (torch.from_numpy(sample_input(row)),)
    torch.onnx.export(
        torch_model(row), sample, unfinished / row.path.name, input_names=["x"], verbose=False
    )
    unfinished.rename(row.path.parent)


def start_runtime(runtime: str, row: Row) -> Callable[[], object]:
    """A function that runs the model once."""
    x = sample_input(row)
    if runtime == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = row.threads
        session = onnxruntime.InferenceSession(row.path, options, ["CPUExecutionProvider"])
        return lambda: session.run(None, {"x": x})
    if runtime == "openvino":
        import openvino

        settings = {"INFERENCE_NUM_THREADS": row.threads, "INFERENCE_PRECISION_HINT": "f32"}
        compiled = openvino.Core().compile_model(row.path, "CPU", settings)
        request = compiled.create_infer_request()
        return lambda: request.infer([x], share_inputs=True, share_outputs=True)

    import torch

    torch.set_num_threads(row.threads)
    torch.set_grad_enabled(False)
    model, tensor = torch_model(row), torch.from_numpy(x)
    if runtime == "torch.compile":
        model = torch.compile(model, options={"freezing": True})
    return lambda: model(tensor)


def runtime_ms(runtime: str, row: Row) -> float:
    run = start_runtime(runtime, row)
    for _ in range(3):
        run()
    stamps = [time.perf_counter()]
    while len(stamps) <= 3 or stamps[-1] - stamps[0] < row.seconds:
        run()
        stamps.append(time.perf_counter())
    return 1e3 * statistics.median(b - a for a, b in zip(stamps, stamps[1:], strict=False))


def isolated(function: Callable[..., Result], *arguments: object) -> Result:
    """Call in a process that then ends, so that no runtime's threads spin beside another's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def ask_graphopt(program: str, *arguments: object) -> Any:
    command = [program, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def graphopt_ms(program: str, row: Row, *flags: str) -> float:
    timing = ("--threads", row.threads, "--seconds", row.seconds)
    return float(ask_graphopt(program, "bench", row.path, *timing, *flags)["rows"][0]["median_ms"])


def best_of(rounds: int, measure: Callable[[], list[float]]) -> list[float]:
    """Each contestant's best round. They take turns, so that drift falls on all alike."""
    return [min(times) for times in zip(*(measure() for _ in range(rounds)), strict=True)]


def print_line(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(cells: Sequence[str]) -> None:
    print_line(cells)
    print_line(["---"] + ["---:"] * (len(cells) - 1))


def compare_runtimes(rows: Sequence[Row], options: argparse.Namespace) -> None:
    runtimes = options.runtimes
    print_heading(["Model", "graphopt, ms", *runtimes, "Lead over the fastest"])
    leads = []
    for row in rows:

        def measure(row: Row = row) -> list[float]:
            others = [isolated(runtime_ms, runtime, row) for runtime in runtimes]
            return [graphopt_ms(options.graphopt, row), *others]

        times = best_of(options.rounds, measure)
        leads.append(min(times[1:]) / times[0])
        print_line([row.label, *(f"{ms:.1f}" for ms in times), f"{leads[-1]:.2f}"])
    blank = [""] * (1 + len(runtimes))
    print_line(["Geometric mean", *blank, f"{statistics.geometric_mean(leads):.2f}"])


def compare_rules(rows: Sequence[Row], options: argparse.Namespace) -> None:
    """A cell is how many times as long a run takes without that family."""
    rules = ask_graphopt(options.graphopt, "rules")["rules"]
    families = dict.fromkeys(rule["family"] for rule in rules)
    flags = {family: ["--disable", family] for family in families if family != "algorithm"}
    flags["Winograd"] = ["--disable", "winograd-2x2", "--disable", "winograd-4x4"]
    flags["all (`-O0`)"] = ["-O0"]
    columns = []
    for row in rows:

        def measure(row: Row = row) -> list[float]:
            return [graphopt_ms(options.graphopt, row, *each) for each in ([], *flags.values())]

        whole, *others = best_of(options.rounds, measure)
        columns.append([ms / whole for ms in others])
    print_heading(["Without", *(row.label for row in rows)])
    for name, ratios in zip(flags, zip(*columns, strict=True), strict=True):
        print_line([name, *(f"{ratio:.2f}" for ratio in ratios)])


def main() -> None:
    models = [*TORCHVISION, *TRANSFORMERS]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["runtimes", "rules"])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(models))
    parser.add_argument("--graphopt", default="build/tools/graphopt")
    parser.add_argument("--folder", type=Path, default=cache / "graphopt" / "models")
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=RUNTIMES)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=1.0, help="of each timing")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    rows = []
    for text in options.rows or models:
        model, _, batch = text.partition(":")
        if model not in models or not (batch or "1").isdecimal():
            parser.error(f"'{text}' is not MODEL or MODEL:BATCH; the models are {', '.join(models)}")
        rows.append(Row(model, int(batch or 1), options.folder, options.threads, options.seconds))
    for row in rows:
        if not row.path.exists():
            isolated(export, row)
    (compare_runtimes if options.table == "runtimes" else compare_rules)(rows, options)


if __name__ == "__main__":
    main()
