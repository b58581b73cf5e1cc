"""Races graphopt against PyTorch eager and torch.compile, on seeded weights.

Every run is timed from an input in the host's memory to an output there, in the same arithmetic.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torchvision

TOLERANCE = {"float32": 2e-4, "tf32": 2e-2}  # Of the largest output.


class ImageTower(torch.nn.Module):
    """CLIP ViT-B/32, which is what the default configuration describes."""

    def __init__(self):
        import transformers

        super().__init__()
        self.clip = transformers.CLIPVisionModelWithProjection(transformers.CLIPVisionConfig())

    def forward(self, image):
        return self.clip(pixel_values=image).image_embeds


MODELS = {"resnet50": torchvision.models.resnet50, "clip_vit_b32": ImageTower}


def torch_ms(model, image, options):
    times = []
    for _ in range(3 + options.runs):
        start = time.perf_counter()
        model(image.to(options.device)).cpu()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[3:])


def compiled_ms(model, image, options):
    """The better of torch.compile's default mode and the one that replays CUDA Graphs."""
    times = []
    for mode in ("default", "reduce-overhead"):
        torch.compiler.reset()
        try:
            times.append(torch_ms(torch.compile(model, mode=mode, dynamic=False), image, options))
        except Exception as error:  # It needs a compiler and Triton, which may be missing.
            print(f"torch.compile, mode {mode}: {str(error)[:200]}", file=sys.stderr)
    return min(times, default=None)


def graphopt_ms_and_error(path, image, want, math, options):
    feed = options.folder / "image.npy"
    np.save(feed, image.numpy())
    flags = [path, "--input", f"image={feed}", "--device", options.device, "--math", math]
    flags += ["--target", options.target] if options.target else []
    flags += [] if options.no_tune else ["--tune"]
    subprocess.check_output([*options.graphopt, "run", *flags, "--output-dir", options.folder])
    error = np.abs(np.load(options.folder / "output_0.npy") - want).max() / np.abs(want).max()
    bench = [*options.graphopt, "bench", *flags, "--runs", str(options.runs), "--json"]
    return json.loads(subprocess.check_output(bench))["rows"][0]["median_ms"], error


def beside(ms, our_ms):
    return "not run" if ms is None else f"{ms:.3f} ms ({ms / our_ms:.2f} times as long)"


def race(name, batch, options):
    """Prints a line for each arithmetic, and returns whether graphopt's answers were right."""
    torch.manual_seed(0)
    model, image = MODELS[name]().eval(), torch.randn(batch, 3, 224, 224)
    path = options.folder / f"{name}.onnx"
    torch.onnx.export(model, (image,), path, input_names=["image"], dynamo=False)
    want = model(image).numpy()
    model.to(options.device)
    right = True
    for math in options.math:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = math == "tf32"
        ours, error = graphopt_ms_and_error(path, image, want, math, options)
        eager = torch_ms(model, image, options)
        compiled = None if options.no_compile else compiled_ms(model, image, options)
        agrees = error <= TOLERANCE[math]
        right &= agrees
        print(
            f"{name}, batch {batch}, {math}: graphopt {ours:.3f} ms, off by {error:.1e}"
            f"{'' if agrees else ' (WRONG)'}; eager {beside(eager, ours)}; "
            f"torch.compile {beside(compiled, ours)}",
            flush=True,
        )
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphopt", nargs="+", help="the command that starts graphopt")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--target", help="graphopt's machine profile")
    parser.add_argument("--folder", type=Path, default=Path(), help="where models are written")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--math", nargs="+", choices=TOLERANCE, default=list(TOLERANCE))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--no-tune", action="store_true")
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        print("skipped, because this PyTorch sees no GPU")
        return
    if "clip_vit_b32" in options.models and not importlib.util.find_spec("transformers"):
        print("clip_vit_b32: skipped, because transformers is not installed")
        options.models.remove("clip_vit_b32")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    right = [race(name, batch, options) for name in options.models for batch in options.batches]
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
