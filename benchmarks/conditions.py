"""The scan under other conditions, and beside other peers."""

import argparse
import os
import shutil
import sys
import tempfile

from benchmarks import harness
from benchmarks.harness import inputs, print_row, ratio, time_ours
from benchmarks.scan import compile_kernels

API = "import sys, gwas2stage; p, out, n = sys.argv[1:]; "
API += "gwas2stage.scan(bfile=p, pheno=p + '.pheno.tsv', covar=p + '.covar.tsv', out=out, threads=n)"


def scan(options: argparse.Namespace, name: str, scale: float = 1, **environment: str) -> harness.Timing:
    prefix = harness.workload(name, options.directory, scale * options.scale)
    return time_ours(options, "scan", *inputs(prefix), **environment)


def changed(options: argparse.Namespace, **values: object) -> argparse.Namespace:
    return argparse.Namespace(**vars(options) | values)


def report(case: str, usual: harness.Timing, other: harness.Timing) -> None:
    print_row(case, usual, other, ratio(other, usual))


def threads(options: argparse.Namespace) -> None:
    report("biobank, one thread", scan(options, "biobank"), scan(changed(options, threads=1), "biobank"))


def scaling(options: argparse.Namespace) -> None:
    """Threads in powers of two, up to --threads."""
    for name in ("biobank", "sequence", "cohort", "traits"):
        alone = scan(changed(options, threads=1, repeats=1), name)
        for count in (2**power for power in range(1, options.threads.bit_length())):
            report(
                f"{name}, on {count} threads and on one", scan(changed(options, threads=count), name), alone
            )


def variants(options: argparse.Namespace) -> None:
    for name in ("cohort", "traits", "biobank"):
        report(f"{name}, from a tenth of its variants to all", scan(options, name, 0.1), scan(options, name))


def tenfold(options: argparse.Namespace) -> None:
    """It needs 45 GB of disk."""
    once = changed(options, repeats=1)
    for name in ("cohort", "traits"):
        report(f"{name}, ten times the variants", scan(once, name), scan(once, name, 10))


def api(options: argparse.Namespace) -> None:
    prefix = harness.workload("biobank", options.directory, options.scale)
    out = harness.results(options) / "out"
    command = [sys.executable, "-c", API, prefix, out, options.threads]
    report("biobank, Python API", scan(options, "biobank"), harness.median_run(command, options.repeats, out))


def uncached(options: argparse.Namespace) -> None:
    usual, prefix = scan(options, "biobank"), harness.workload("biobank", options.directory, options.scale)
    with open(f"{prefix}.bed", "rb") as bed:
        os.posix_fadvise(bed.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    report(
        "biobank, not in the page cache",
        usual,
        time_ours(changed(options, repeats=1), "scan", *inputs(prefix)),
    )


def compiling(options: argparse.Namespace) -> None:
    once = changed(options, repeats=1)
    with tempfile.TemporaryDirectory() as cache:
        first = scan(once, "traits", 0.1, NUMBA_CACHE_DIR=cache)
        report("a tenth of traits, first run", scan(once, "traits", 0.1, NUMBA_CACHE_DIR=cache), first)


def on_lesser_cpu(options: argparse.Namespace, case: str, name: str, repeats: int) -> None:
    limited = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": ""}
    scan(changed(options, repeats=1), "biobank", 0.1, **limited)  # It compiles.
    report(case, scan(options, "biobank"), scan(changed(options, repeats=repeats), "biobank", **limited))


def generic(options: argparse.Namespace) -> None:
    on_lesser_cpu(options, "biobank, compiled for a generic CPU", "generic", 1)


def avx2(options: argparse.Namespace) -> None:
    on_lesser_cpu(options, "biobank, compiled for AVX2", "haswell", options.repeats)


def shortcut(options: argparse.Namespace) -> None:
    """It needs a --plink2 from 2026 or later."""
    ours = scan(options, "biobank")
    words = inputs(harness.workload("biobank", options.directory, options.scale))
    report(
        "biobank, PLINK 2's qt-residualize",
        ours,
        harness.time_plink2(options, *words, glm=["qt-residualize"]),
    )


def regenie(options: argparse.Namespace) -> None:
    if not shutil.which(options.regenie):
        sys.exit(f"there is no program {options.regenie!r}: give --regenie")
    ours, prefix = scan(options, "biobank"), harness.workload("biobank", options.directory, options.scale)
    command = [options.regenie, "--step", 2, "--ignore-pred", "--qt", "--bsize", 400, "--bed", prefix]
    command += ["--phenoFile", f"{prefix}.pheno.tsv", "--covarFile", f"{prefix}.covar.tsv"]
    command += ["--threads", options.threads, "--out", options.directory / "regenie"]
    report("biobank, REGENIE step 2", ours, harness.median_run(command, options.repeats))


CASES = {
    case.__name__: case
    for case in (
        threads,
        scaling,
        variants,
        tenfold,
        api,
        uncached,
        compiling,
        generic,
        avx2,
        shortcut,
        regenie,
    )
}


def main() -> None:
    parser = harness.parser(__doc__, list(CASES))
    parser.add_argument("--regenie", default="regenie", help="REGENIE's program")
    options = parser.parse_args()
    compile_kernels(options)
    harness.print_header("Case", "The usual scan", "This case", "Its time over the usual")
    for case in options.cases:
        CASES[case](options)


if __name__ == "__main__":
    main()
