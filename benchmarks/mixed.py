"""Time mixed-model scans beside GEMMA, JAMMA and PLINK 2.

    python -m benchmarks.mixed [dense] [sparse] [households] [studies] [--jamma PATH]

dense: 7,486 people, 50,000 variants, 4 covariates and one dense GRM, beside each peer's score test.
sparse: the `biobank` workload in sibships of one to five, beside PLINK 2 with no relatedness.
households: one trait of the `traits` workload, with sparse kinship, household and community effects.
studies: the dense case with a residual variance for each of three studies.
"""

import argparse
import multiprocessing
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import harness
from benchmarks.workloads import Workload, write_workload

DENSE = Workload(7_486, 50_000, 4)


def inputs(prefix: Path, kind: str) -> list[object]:
    """The options for the genotypes, trait and covariates. What a workload lacks is written once."""
    if not Path(f"{prefix}.mixed.tsv").exists():
        harness.measure([sys.executable, "-m", "benchmarks.mixed_inputs", kind, prefix])
    harness.warm(prefix)
    tables = ["--pheno", f"{prefix}.mixed.tsv", "--pheno-name", "trait", "--covar", f"{prefix}.covar.tsv"]
    return ["--bfile", prefix, *tables]


def dense_workload(options: argparse.Namespace) -> Path:
    work = replace(DENSE, samples=options.dense_samples, variants=round(DENSE.variants * options.scale))
    prefix = options.directory / f"dense-{work.samples}-{work.variants}"
    if not Path(f"{prefix}.pheno.tsv").exists():
        options.directory.mkdir(parents=True, exist_ok=True)
        # In another process, because a child's peak memory starts at its parent's.
        with multiprocessing.Pool(1) as pool:
            pool.apply(write_workload, (str(prefix), work))
    return prefix


def agreement(ours: Path, theirs: Path) -> float:
    """The correlation of the score tests' p-values, as a check that both programs did the same job."""
    import pandas as pd

    mine = pd.read_parquet(ours / "variants", filters=[("approach", "==", "Resid-Adj")])
    return pd.read_csv(theirs, sep="\t").set_index("rs").p_score.corr(mine.set_index("id").score_p_value)


def dense(options: argparse.Namespace) -> None:
    prefix = dense_workload(options)
    words = ["scan", *inputs(prefix, "dense"), "--grm", f"{prefix}.grm.bin"]
    one = harness.time_ours(options, *words, "--approach", "RN-Resid-Adj")
    six = harness.time_ours(options, *words)
    shared = [
        "-bfile",
        prefix,
        "-p",
        f"{prefix}.pheno.txt",
        "-c",
        f"{prefix}.covar.txt",
        "-lmm",
        3,
        "-maf",
        0,
    ]
    peers = {
        "JAMMA": [options.jamma, "-k", f"{prefix}.grm.npy", "--no-telemetry", "--no-check-memory"],
        "GEMMA": [options.gemma, "-k", f"{prefix}.grm.txt", "-no-check", "-silence"],
    }
    threads = dict.fromkeys(
        ["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "JAMMA_BLAS_THREADS"], str(options.threads)
    )
    results = []
    for name, command in peers.items():
        if not shutil.which(command[0]):
            print(f"{name} is left out: there is no program {command[0]!r}", file=sys.stderr)
            continue
        peer = harness.median_run(
            [*command, *shared, "-outdir", options.directory, "-o", name], options.repeats, **threads
        )
        for label, ours in (("one approach", one), ("six approaches", six)):
            harness.print_row(f"dense, {label}", ours, f"{name}: {peer}", harness.ratio(peer, ours))
        results.append(options.directory / f"{name}.assoc.txt")
    if not results:
        harness.print_row("dense, one approach", one, "", "")
        harness.print_row("dense, six approaches", six, "", "")
    with multiprocessing.Pool(1) as pool:
        for path in results:
            if (found := pool.apply(agreement, (harness.results(options) / "out", path))) < 0.999:
                print(f"{path}: its p-values correlate with ours at only {found:.4f}", file=sys.stderr)


def sparse(options: argparse.Namespace) -> None:
    prefix = harness.workload("biobank", options.directory, options.scale)
    words = inputs(prefix, "families")
    ours = harness.time_ours(options, "scan", *words, "--grm", f"{prefix}.families.grm.sp")
    peer = harness.time_plink2(options, *words)
    harness.print_row("sparse, six approaches", ours, f"PLINK 2: {peer}", harness.ratio(peer, ours))


def households(options: argparse.Namespace) -> None:
    prefix = harness.workload("traits", options.directory, options.scale)
    model = ["--grm", f"{prefix}.families.grm.sp", "--random-effect", "household,community"]
    ours = harness.time_ours(options, "scan", *inputs(prefix, "families"), *model)
    harness.print_row("households, six approaches", ours, "", "")


def studies(options: argparse.Namespace) -> None:
    prefix = dense_workload(options)
    model = ["--grm", f"{prefix}.grm.bin", "--variance-group", "study"]
    ours = harness.time_ours(options, "scan", *inputs(prefix, "dense"), *model)
    harness.print_row("studies, six approaches", ours, "", "")


CASES = {case.__name__: case for case in (dense, sparse, households, studies)}


def main() -> None:
    parser = harness.parser(__doc__.splitlines()[0], list(CASES))
    parser.add_argument("--jamma", default="jamma", help="JAMMA's program, in an environment of its own")
    parser.add_argument("--gemma", default="gemma", help="another build of GEMMA")
    parser.add_argument("--dense-samples", type=int, default=DENSE.samples, help="fewer, for a quick check")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    harness.print_header("Case", "gwas2stage", "Peer, one approach", "Ratio")
    for case in options.cases:
        CASES[case](options)


if __name__ == "__main__":
    main()
