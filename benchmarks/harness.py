"""What the benchmarks share: their options, workloads on disk, timing and the table of results."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import WORKLOADS

# The first would pin OpenBLAS to an old CPU. The second would compile our source again on every run.
_LEFT_OUT = ("OPENBLAS_", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_LEFT_OUT)}


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes / 1e6:,.0f} MB"


def parser(description: str, cases: Sequence[str]) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("cases", nargs="*", default=list(cases), help=f"of {', '.join(cases)} (default: all)")
    result.add_argument("--directory", type=Path, default=Path("workloads"), help="inputs are kept here")
    result.add_argument(
        "--results", type=Path, help="outputs go here, such as /dev/shm (default: --directory)"
    )
    result.add_argument("--threads", type=int, default=2)
    result.add_argument("--scale", type=float, default=1.0, help="multiplies the variant counts")
    result.add_argument("--repeats", type=int, default=3, help="of each command that takes under 20 s")
    result.add_argument("--plink2", default="plink2", help="another build of PLINK 2")
    return result


def warm(prefix: Path) -> None:
    """Bring a workload's files into the page cache."""
    for path in prefix.parent.glob(f"{prefix.name}.*"):
        with path.open("rb", buffering=0) as stream:
            while stream.read(2**24):
                pass


def workload(name: str, directory: Path, scale: float = 1.0) -> Path:
    """The prefix of PREFIX.bed, .bim, .fam, .pheno.tsv and .covar.tsv, which are written once."""
    assert name in WORKLOADS, name
    prefix = directory / (name if scale == 1 else f"{name}-x{scale:g}".replace(".", "_"))
    if not Path(f"{prefix}.pheno.tsv").exists():
        directory.mkdir(parents=True, exist_ok=True)
        # In another process, because a child's peak memory starts at its parent's.
        measure([sys.executable, "-m", "benchmarks.workloads", name, prefix, "--scale", scale])
    warm(prefix)
    return prefix


def tables(prefix: Path) -> list[object]:
    return ["--pheno", f"{prefix}.pheno.tsv", "--covar", f"{prefix}.covar.tsv"]


def inputs(prefix: Path) -> list[object]:
    return ["--bfile", prefix, *tables(prefix)]


def measure(command: Sequence[object], **environment: str) -> Timing:
    """The wall time and peak resident memory of one whole process."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=ENVIRONMENT | environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            output.seek(0)
            sys.exit(f"{command[0]} failed:\n{output.read()[-2000:].decode(errors='replace')}")
    return Timing(seconds, usage.ru_maxrss * 1024)


def median_run(
    command: Sequence[object], repeats: int, out: Path | None = None, **environment: str
) -> Timing:
    """A command that takes over 20 s runs once. The directory `out` is removed before each run."""
    runs: list[Timing] = []
    while len(runs) < repeats and not (runs and runs[0].seconds > 20):
        if out:
            shutil.rmtree(out, ignore_errors=True)
        runs.append(measure(command, **environment))
    return Timing(statistics.median(run.seconds for run in runs), max(run.peak_bytes for run in runs))


def results(options: argparse.Namespace) -> Path:
    return options.results or options.directory


def time_ours(options: argparse.Namespace, *words: object, **environment: str) -> Timing:
    """`gwas2stage WORDS`, into RESULTS/out."""
    out = results(options) / "out"
    command = [sys.executable, "-P", "-m", "gwas2stage", *words, "--threads", options.threads, "--out", out]
    return median_run(command, options.repeats, out, **environment)


def time_plink2(options: argparse.Namespace, *words: object, glm: Sequence[str] = ()) -> Timing:
    """`plink2 WORDS --glm`: one approach, and the Wald test alone."""
    command = [options.plink2, *words, "--glm", "hide-covar", *glm, "--covar-variance-standardize"]
    command += ["--threads", options.threads, "--out", results(options) / "plink2"]
    return median_run(command, options.repeats)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ratio(peer: Timing, ours: Timing) -> str:
    return f"{peer.seconds / ours.seconds:.3g}"
