"""Races graphopt's torch.compile backend against eager PyTorch and Inductor, on seeded weights.

Workers compile side by side. Once all of a case's contestants are ready, every other worker is
stopped, and they are timed in turns, from inputs on the device to an output there. The exit
status is 1 if graphopt failed, was wrong or was not ready in any case.
"""

import argparse
import contextlib
import importlib
import json
import math
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
from entrants import CONTESTANTS, MODELS, PRECISIONS, TEAMS, Case, Conditions, Record, serve

KIT = Path(__file__).resolve().parent
GRACE_S = 3  # For a worker to give up at the deadline, and keep those that it has compiled.
LONGEST_ROUND_S = 30
TIMES = ("ms", "host_ms", "queued_ms")


class Team:
    """A worker, as the race sees it."""

    def __init__(self, case: Case, names: Sequence[str]) -> None:
        self.case, self.names = case, names
        self.records: dict[str, Record] = {}
        self.process: Any = None
        self.settled = False  # It compiles no more.

    def start(self, context: Any, conditions: Conditions) -> None:
        self.pipe, theirs = context.Pipe()
        sys.stdout.flush()
        self.process = context.Process(
            target=serve, args=(theirs, self.case, self.names, conditions)
        )
        self.process.start()
        theirs.close()

    def signal(self, number: int) -> None:
        if self.process:
            try:
                os.killpg(self.process.pid, number)
            except ProcessLookupError:  # It has no group yet, or has ended.
                if self.process.is_alive():
                    os.kill(self.process.pid, number)

    def settle(self, rest: Record) -> None:
        self.settled = True
        self.records = {name: self.records.get(name, dict(rest)) for name in self.names}

    def end(self, rest: Record) -> None:
        """Those that have not been timed get `rest`."""
        self.signal(signal.SIGKILL)
        if self.process:
            self.process.join()
        self.process = None
        self.settle(rest)
        for name in self.timeable():
            self.records[name].update({} if "ms" in self.records[name] else rest)

    def timeable(self) -> list[str]:
        return [name for name, each in self.records.items() if not {"failed", "not_run"} & {*each}]

    def listen(self) -> None:
        try:
            while not self.settled and self.pipe.poll():
                if message := self.pipe.recv():
                    self.records[message[0]] = message[1]
                else:
                    self.settle({"not_run": "not ready by the deadline"})
            if self.settled or self.process.is_alive():
                return
        except (EOFError, OSError):
            self.process.join(1)
        self.end({"failed": f"its worker ended with status {self.process.exitcode}"})

    def round(self, name: str, seconds: float) -> Record:
        with contextlib.suppress(EOFError, OSError):
            self.pipe.send((name, seconds))
            if self.pipe.poll(LONGEST_ROUND_S):
                return dict(self.pipe.recv())
        lost = {"failed": "its worker ended or hung while it was timed"}
        self.end(lost)
        return lost


@contextlib.contextmanager
def stopped(teams: Sequence[Team]) -> Iterator[None]:
    for team in teams:
        team.signal(signal.SIGSTOP)
    try:
        time.sleep(0.1)  # What they have queued on the GPU drains.
        yield
    finally:
        for team in teams:
            team.signal(signal.SIGCONT)


def time_in_turns(teams: Sequence[Team], options: argparse.Namespace) -> None:
    rounds: dict[str, list[Record]] = {}
    for _ in range(options.rounds):
        for team, name in [(each, name) for each in teams for name in each.timeable()]:
            record = team.round(name, options.round_ms / 1e3)
            if "failed" in record:
                team.records[name].update(record)
            else:
                rounds.setdefault(name, []).append(record)
    for team in teams:
        for name in team.timeable():
            record = team.records[name]
            record.update({key: statistics.median(r[key] for r in rounds[name]) for key in TIMES})
            record["rounds_ms"] = [each["ms"] for each in rounds[name]]
            errors = [each["error"] for each in (record, *rounds[name])]
            record["error"] = max(errors) if all(map(math.isfinite, errors)) else None
            tolerance = PRECISIONS[team.case.precision].tolerance
            record["right"] = record["error"] is not None and record["error"] <= tolerance


def line(name: str, record: Record) -> str:
    if "failed" in record:
        return f"  {name:16} FAILED: {record['failed']}"
    if "not_run" in record:
        return f"  {name:16} not run: {record['not_run']}"
    error = "NaN" if record["error"] is None else f"{record['error']:.1e}"
    remarks = [
        f"host {record['host_ms']:.3f}, queued {record['queued_ms']:.3f}",
        f"off by {error}{'' if record['right'] else ' (WRONG)'}",
        f"compiled in {record['compile_s']:.0f} s",
        record.get("predicted_ms") and f"predicted {record['predicted_ms']:.3f}",
        record.get("remark"),
    ]
    return f"  {name:16} {record['ms']:8.3f} ms  {'; '.join(filter(None, remarks))}"


class Results:
    """Printed and written as they come, so that a race that is cut short leaves what it had."""

    def __init__(self, path: Path, heading: Record) -> None:
        self.path, self.heading, self.start = path, heading, time.monotonic()
        self.cases: list[Record] = []

    def add(self, case: Case, records: dict[str, Record]) -> None:
        times = {name: record["ms"] for name, record in records.items() if record.get("right")}
        ours = times.pop("graphopt", None)
        gain = min(times.values()) / ours if ours and times else None
        self.cases.append({**case._asdict(), "gain": gain, "contestants": records})
        self.path.write_text(json.dumps({**self.heading, "cases": self.cases}, indent=1) + "\n")
        verdict = f": {gain:.2f} times the fastest peer's speed" if gain else ""
        print(f"{case}, at {time.monotonic() - self.start:.0f} s{verdict}")
        print("\n".join(line(*each) for each in records.items()), flush=True)

    def conclude(self) -> bool:
        if gains := [each["gain"] for each in self.cases if each["gain"]]:
            print(f"Geometric mean of {len(gains)} gains: {statistics.geometric_mean(gains):.2f}")
        ours = [each["contestants"].get("graphopt", {"right": True}) for each in self.cases]
        if bad := sum(not each.get("right") for each in ours):
            print(f"FAILED: graphopt has no right answer in {bad} of {len(ours)} cases")
        return not bad


def device_name(device: str, pipe: Any) -> None:
    torch.ones(1, device=device)
    pipe.send("cpu" if device == "cpu" else torch.cuda.get_device_name(device))


def open_context(options: argparse.Namespace) -> tuple[Any, str]:
    """A forked worker need not import anything, but cannot use CUDA if an import has started it."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    for name in list(options.models):
        try:
            importlib.import_module(MODELS[name].library)
        except ImportError as error:
            print(f"{name}: not run, because of {error!r}")
            options.models.remove(name)
    importlib.import_module("torch._inductor.compile_fx")
    if "graphopt" in options.contestants:
        importlib.import_module("graphopt.torch")
    for method in ("fork", "spawn"):
        context: Any = multiprocessing.get_context(method)
        ours, theirs = context.Pipe()
        probe = context.Process(target=device_name, args=(options.device, theirs))
        probe.start()
        probe.join()
        if ours.poll():
            return context, ours.recv()
    sys.exit(f"PyTorch cannot use the device {options.device}")


def run(
    teams: list[Team], context: Any, conditions: Conditions, results: Results, options: Any
) -> None:
    while teams:
        late_s = time.monotonic() - conditions.deadline
        for team in teams:
            busy = sum(bool(each.process) and not each.settled for each in teams)
            if not team.settled and late_s > (GRACE_S if team.process else 0):
                team.end({"not_run": "not ready by the deadline"})
            elif not team.settled and not team.process and busy < options.jobs:
                team.start(context, conditions)
        compiling = [team for team in teams if team.process and not team.settled]
        wait([team.pipe for team in compiling], 0.2)
        for team in compiling:
            team.listen()
        for case in dict.fromkeys(team.case for team in teams):
            rivals = [team for team in teams if team.case == case]
            if all(team.settled for team in rivals):
                with stopped([team for team in teams if team.case != case]):
                    time_in_turns(rivals, options)
                    for team in rivals:  # Freeing a context disturbs the GPU, so it ends here.
                        team.end({})
                        teams.remove(team)
                results.add(case, {k: v for team in rivals for k, v in team.records.items()})


def command_flags(case: Case, session: dict[str, Any]) -> list[str]:
    """The session's options, as the command spells them."""
    flags = ["--math", "tf32"] if PRECISIONS[case.precision].tf32 else []
    switches = {"tune=1": "--tune", "exact=1": "--exact", "search=0": "-O0"}
    switches |= {"tf32=1": "--math=tf32", "bf16=1": "--math=bf16"}
    for setting in [f"{key}={value}" for key, values in session.items() for value in values]:
        flags.append(switches.get(setting, f"--{setting}"))
    return flags


def profile(case: Case, session: dict[str, Any], options: argparse.Namespace) -> bool:
    """Has the command plan the backend's graph again, and time each kernel."""
    model = options.folder / "models" / str(case) / "graph-0.onnx"
    if not model.exists():
        return False
    command, environment = options.command, dict(os.environ)
    if not command:
        command = [KIT / "graphopt"]
        paths = [str(KIT / "lib"), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))
    flags = ["--device", options.device, "--runs", "30", "--json", *command_flags(case, session)]
    done = subprocess.run(
        [*command, "profile", model, *flags], stdout=subprocess.PIPE, env=environment
    )
    if not options.keep_models:
        model.unlink()
    if done.returncode:
        print(f"{case}: the profile FAILED with status {done.returncode}", flush=True)
        return False
    (options.folder / f"profile-{case}.json").write_bytes(done.stdout)
    report = json.loads(done.stdout)
    total = f"predicted {report['predicted_ms']:.3f} ms, measured {report['measured_ms']:.3f} ms"
    lines = [total, "predicted us  measured us  kind, algorithm, shape"]
    for kernel in report["kernels"]:
        times = f"{1e3 * kernel['predicted_ms']:12.1f} {1e3 * kernel['measured_ms']:12.1f}"
        lines.append(f"{times}  {kernel['kind']}, {kernel['algorithm']}, {kernel['shape']}")
    (options.folder / f"profile-{case}.txt").write_text("\n".join(lines) + "\n")
    print(f"{case}: {len(report['kernels'])} kernels, {total}", flush=True)
    return True


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("command", nargs="*", help="how to start graphopt, for --profile (default: the kit's)")
    add("--device", default="cuda:0")
    add("--folder", type=Path, default=Path(), help="where race.json and the profiles go")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--batches", nargs="+", type=int, default=[1, 16])
    add("--precisions", nargs="+", choices=PRECISIONS, default=["tf32", "float16"])
    add("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    add("--tiny", action="store_true", help="small variants of the models, to try the race itself")
    add("--freezing", action="store_true", help="let Inductor treat the weights as constants")
    add("--option", action="append", default=[], metavar="KEY=VALUE", help="one of graphopt.h's")
    add("--target", help="short for --option target=TARGET")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="workers compiling at once")
    add("--deadline", type=float, default=450, help="seconds until compiling is given up")
    add("--rounds", type=int, default=7)
    add("--round-ms", type=float, default=20, help="how long each contestant's turn is")
    add("--profile", action="store_true", help="after the race, time each of graphopt's kernels")
    add("--profile-jobs", type=int, default=1, help="more than 1 is sooner done, but noisier")
    add("--keep-models", action="store_true", help="leave graphopt's graphs in FOLDER/models")
    options = parser.parse_args()
    if not all("=" in each for each in options.option):
        parser.error("--option takes KEY=VALUE")
    if min(options.jobs, options.rounds, options.profile_jobs, *options.batches) < 1:
        parser.error("jobs, rounds and batches must be at least 1")
    if options.profile and "graphopt" not in options.contestants:
        parser.error("--profile needs the contestant graphopt")
    return options


def main() -> None:
    start, options = time.monotonic(), parse()
    sys.path.insert(0, str(KIT / "python"))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The race was told to end."))
    session: dict[str, Any] = {"target": [options.target]} if options.target else {}
    for key, _, value in (each.partition("=") for each in options.option):
        session.setdefault(key, []).append(value)
    context, card = open_context(options)
    cases = [
        Case(model, batch, precision)
        for model in options.models
        for batch in options.batches
        for precision in options.precisions
    ]
    if not cases:
        sys.exit("There is no model to race.")
    chosen = [[name for name in team if name in options.contestants] for team in TEAMS]
    teams = [Team(case, names) for names in chosen if names for case in cases]
    conditions = Conditions(
        device=options.device,
        tiny=options.tiny,
        freezing=options.freezing,
        options=session,
        models_folder=options.folder / "models" if options.profile or options.keep_models else None,
        compile_threads=max(options.jobs // len(cases), 1),
        deadline=start + options.deadline,
    )
    options.folder.mkdir(parents=True, exist_ok=True)
    heading = {"device": card, "torch": torch.__version__, "arguments": sys.argv[1:]}
    print(f"{card}, PyTorch {torch.__version__}: {len(cases)} cases", flush=True)
    results = Results(options.folder / "race.json", heading)
    try:
        run(teams, context, conditions, results, options)
    finally:
        for team in teams:
            team.end({})
    passed = results.conclude()
    if options.profile:
        with ThreadPoolExecutor(options.profile_jobs) as pool:
            passed &= all(list(pool.map(lambda case: profile(case, session, options), cases)))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
