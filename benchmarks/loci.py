"""Time `loci` on 200 loci of 2,000 variants in 100,000 people, beside the scan that found them.

    python -m benchmarks.loci [--directory DIR] [--scale F]

The genotypes take 10 GB, times the scale. Each locus has one to three signals, in runs of variants in LD.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.workloads import BED_CODE, write_table

SAMPLES, VARIANTS, LOCI, COVARIATES = 100_000, 2_000, 200, 12
RUN, Z = 50, 10  # The variants of a run in LD, and each signal's expected z.


def one_locus(rng: np.random.Generator) -> np.ndarray:
    """Packed rows. Along a run, each variant draws a twentieth of the haplotypes anew."""
    rows = np.empty((VARIANTS, SAMPLES // 4), np.uint8)
    for variant, row in enumerate(rows):
        if variant % RUN == 0:
            frequency, draws = rng.uniform(0.02, 0.5), rng.random(2 * SAMPLES)
        draws[rng.integers(2 * SAMPLES, size=SAMPLES // 10)] = rng.random(SAMPLES // 10)
        counts = (draws < frequency).reshape(2, -1).sum(axis=0)
        counts[rng.integers(SAMPLES, size=SAMPLES // 500)] = 3
        row[:] = BED_CODE[counts].reshape(-1, 4) @ np.array([1, 4, 16, 64], np.uint8)
    return rows


def write_study(prefix: Path, loci: int) -> None:
    """Each locus is the first, with the people rotated."""
    rng = np.random.default_rng(21)
    pool, covariates = one_locus(rng), rng.normal(size=(SAMPLES, COVARIATES))
    trait = covariates @ rng.normal(0, 0.1, COVARIATES) + rng.normal(0, 0.8, SAMPLES)
    with open(f"{prefix}.bed", "wb") as bed, open(f"{prefix}.bim", "w") as bim:
        bed.write(b"\x6c\x1b\x01")
        for locus in range(loci):
            rows = np.roll(pool, 101 * locus, axis=1)
            rows.tofile(bed)
            chromosome, start = locus * 22 // loci + 1, 3_000_000 * (locus + 1)
            bim.writelines(
                f"{chromosome}\tv{locus}_{j}\t0\t{start + 100 * j}\tA\tG\n" for j in range(VARIANTS)
            )
            for run in rng.choice(VARIANTS // RUN, locus % 3 + 1, replace=False):
                codes = rows[run * RUN + RUN // 2, :, None] >> np.arange(0, 8, 2) & 3
                counts = np.array([2, 0, 1, 0])[codes.ravel()]
                trait += Z * (counts - counts.mean()) / counts.std() / SAMPLES**0.5
    Path(f"{prefix}.fam").write_text("".join(f"f{i} s{i} 0 0 0 -9\n" for i in range(SAMPLES)))
    write_table(f"{prefix}.covar.tsv", [f"PC{k + 1}" for k in range(COVARIATES)], covariates)
    write_table(f"{prefix}.pheno.tsv", ["trait"], trait[:, None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--directory", type=Path, default=Path("workloads"), help="inputs are kept here")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of loci")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    loci = round(LOCI * options.scale)
    prefix, out = options.directory / f"loci-{loci}", options.directory / "loci-out"
    if not Path(f"{prefix}.pheno.tsv").exists():
        options.directory.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(1) as other:  # A child's peak memory starts at its parent's.
            other.submit(write_study, prefix, loci).result()
    ours, common = [sys.executable, "-m", "gwas2stage"], ["--threads", options.threads, "--overwrite"]
    inputs = [*harness.inputs(prefix), "--approach", "recommended"]
    scan = harness.measure([*ours, "scan", *inputs, "--out", out, *common])
    found = harness.measure([*ours, "loci", out, "--approach", "recommended", *common])
    signals = [line.split("\t")[2] for line in (out / "loci.tsv").read_text().splitlines()[1:]]
    planted = sum(locus % 3 + 1 for locus in range(loci))
    harness.print_header("Loci found", "Signals found", "`scan`", "`loci`", "`loci` over `scan`")
    counts = f"{signals.count('1')} of {loci}", f"{len(signals)} of {planted}"
    harness.print_row(*counts, scan, found, harness.ratio(found, scan))


if __name__ == "__main__":
    main()
