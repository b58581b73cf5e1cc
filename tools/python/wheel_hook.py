"""Puts libgraphopt, and the libraries that it needs, into the wheel.

It is compiled from this tree, unless GRAPHOPT_LIBRARY names one that is already built.
"""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PART_OF_EVERY_SYSTEM = re.compile(r"(ld-.*|lib(c|m|dl|rt|pthread|gcc_s))\.so")


def compile_library(source: Path, folder: Path) -> Path:
    if not (source / "configure").exists():
        if not shutil.which("autoreconf"):
            raise RuntimeError("autoreconf is missing; run './bootstrap deps' in the source tree")
        subprocess.run(["autoreconf", "--install"], cwd=source, check=True)
    configure = [str(source / "configure"), "--quiet", "--disable-static"]
    environment = {"CFLAGS": "-O2", **os.environ}
    subprocess.run(configure, cwd=folder, env=environment, check=True)
    # Automake makes the generated sources first only for its own targets, which build much more.
    rule = b"library: $(BUILT_SOURCES); $(MAKE) lib/libgraphopt.la\n"
    make = ["make", "-s", f"-j{os.cpu_count() or 1}", "-f", "Makefile", "-f", "-", "library"]
    subprocess.run(make, input=rule, cwd=folder, check=True)
    return folder / "lib/.libs/libgraphopt.so"


def compile_openmp_glue(folder: Path) -> Path:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    source, glue = Path(__file__).with_name("openmp.c"), folder / "openmp.so"
    subprocess.run([*compiler, "-O2", "-shared", "-fPIC", "-o", glue, source], check=True)
    return glue


def dependencies(library: Path) -> list[Path]:
    """What must be loaded before the library, in order."""
    listing = subprocess.run(["ldd", library], capture_output=True, text=True, check=True).stdout
    if "not found" in listing:
        raise RuntimeError(f"{library} needs a library that is missing:\n{listing}")
    paths = map(Path, re.findall(r"=> (/.*) \(0x", listing))
    return [path for path in paths if not PART_OF_EVERY_SYSTEM.match(path.name)][::-1]


def licence_of(library: Path) -> Path | None:
    if not shutil.which("dpkg-query"):
        return None
    query = ["dpkg-query", "--search", f"*/{library.name}"]
    package = subprocess.run(query, capture_output=True, text=True).stdout.partition(":")[0]
    licence = Path("/usr/share/doc", package, "copyright")
    return licence if package and licence.exists() else None


class LibraryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("to work in the tree, set PYTHONPATH and GRAPHOPT_LIBRARY instead")
        self.folder = tempfile.TemporaryDirectory(prefix="graphopt-wheel-")
        folder = Path(self.folder.name)
        built = os.environ.get("GRAPHOPT_LIBRARY")
        library = Path(built) if built else compile_library(Path(self.root), folder)
        files = build_data["force_include"]
        files[str(compile_openmp_glue(folder))] = "graphopt/torch/openmp.so"
        for place, path in enumerate([*dependencies(library), library]):
            files[str(path.resolve())] = f"graphopt/libraries/{place:02}-{path.name}"
            if path != library and (licence := licence_of(path)):
                copy = shutil.copy(licence, folder / f"{path.name}.txt")
                files[str(copy)] = f"graphopt/libraries/licences/{path.name}.txt"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub(r"\W", "_", sysconfig.get_platform())

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
