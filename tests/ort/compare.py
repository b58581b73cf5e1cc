#!/usr/bin/env python3
"""Compares the plug-in with plain ONNX Runtime for answers, and with `graphopt bench` for speed.

Fallback is off, so the plug-in must claim the whole of each model. It needs numpy and onnxruntime.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

MOST_ERROR = 1e-4  # As a share of an output's largest value.
MOST_SLOWDOWN = 1.05
DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(int32)": np.int32}

Feeds = dict[str, np.ndarray]


def open_session(model: Path, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    devices = [device for device in ort.get_ep_devices() if device.ep_name == "graphopt"]
    options.add_provider_for_devices(devices, {"threads": str(threads)})
    return ort.InferenceSession(model, options)


def seeded_feeds(session: ort.InferenceSession) -> Feeds:
    """An open size is 1 on the first axis, 224 for an image's sides, and otherwise 128."""
    generator = np.random.default_rng(0)
    feeds = {}
    for port in session.get_inputs():
        usual = 224 if len(port.shape) == 4 else 128
        shape = [n if isinstance(n, int) else usual if i else 1 for i, n in enumerate(port.shape)]
        dtype = DTYPES[port.type]
        values = generator.normal(size=shape) if dtype is np.float32 else np.ones(shape)
        feeds[port.name] = values.astype(dtype)
    return feeds


def median_ms(session: ort.InferenceSession, feeds: Feeds, runs: int) -> float:
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def compare(model: Path, arguments: argparse.Namespace, folder: Path) -> bool:
    ours = open_session(model, arguments.threads)
    feeds = seeded_feeds(ours)
    wanted = ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
    error = max(
        float(np.abs(got - want).max() / np.abs(want).max())
        for got, want in zip(ours.run(None, feeds), wanted, strict=True)
    )

    bench = [arguments.command, "bench", model, "--json", f"--threads={arguments.threads}"]
    bench.append(f"--runs={arguments.runs}")
    for i, (name, values) in enumerate(feeds.items()):
        np.save(folder / f"{i}.npy", values)
        bench += ["--input", f"{name}={folder}/{i}.npy"]
    # The two take turns, so that a machine whose speed drifts treats them alike.
    plugin_ms, bench_ms = [], []
    for _ in range(arguments.rounds):
        plugin_ms.append(median_ms(ours, feeds, arguments.runs))
        bench_ms.append(json.loads(subprocess.check_output(bench))["rows"][0]["median_ms"])
    ratio = min(plugin_ms) / min(bench_ms)
    print(
        f"{model.name}: error {error:.1e}, plug-in {min(plugin_ms):.2f} ms,"
        f" graphopt bench {min(bench_ms):.2f} ms, ratio {ratio:.3f}"
    )
    return error <= MOST_ERROR and ratio <= MOST_SLOWDOWN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--plugin", type=Path, default="build/tools/ort/.libs/libgraphopt_ort.so")
    parser.add_argument("--command", default="build/tools/graphopt")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    ort.register_execution_provider_library("graphopt", str(arguments.plugin.resolve()))
    with tempfile.TemporaryDirectory() as folder:
        held = [compare(model, arguments, Path(folder)) for model in arguments.models]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
