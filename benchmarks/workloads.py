"""Write a benchmark cohort: PREFIX.bed/.bim/.fam, PREFIX.pheno.tsv and PREFIX.covar.tsv.

    python -m benchmarks.workloads WORKLOAD PREFIX [--seed N] [--scale F]

Needs numpy alone. A variant is a random rotation of one row of a pool, which keeps a
2.5 GB file to seconds. The data suit timing and agreement checks, not calibration.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Workload:
    samples: int
    variants: int
    covariates: int
    traits: int = 1
    rare: bool = False  # site frequency spectrum 1/count, as in sequence data
    missing_calls: float = 0.0
    missing_traits: float = 0.0
    heritable: bool = False  # Half of each trait's variance comes from one variant in a hundred.


WORKLOADS = {
    "biobank": Workload(100_003, 200_000, 12),
    "array": Workload(100_003, 40_000, 12, missing_calls=0.01),
    "sequence": Workload(100_003, 200_000, 12, rare=True),
    "cohort": Workload(2_173, 2_144_878, 8),
    "traits": Workload(12_595, 200_000, 16, traits=19, missing_traits=0.05),
    "traits-complete": Workload(12_595, 200_000, 16, traits=19),
    "heritable-50k": Workload(50_000, 50_000, 12, heritable=True),
    "heritable-200k": Workload(200_000, 200_000, 12, heritable=True),
    "small": Workload(1_001, 10_000, 4),
    "samples-500k": Workload(500_009, 40_000, 12),
    "covariates-60": Workload(100_003, 20_000, 60),
    "traits-200": Workload(12_595, 20_000, 16, traits=200, missing_traits=0.05),
}
POOL = 1024
BED_CODE = np.array([0b11, 0b10, 0b00, 0b01], np.uint8)  # 0, 1, 2 copies of A1; missing


def genotype_pool(work: Workload, rng: np.random.Generator) -> np.ndarray:
    n = work.samples
    if work.rare:
        freq = np.exp(rng.uniform(np.log(2 / n), np.log(0.5), POOL))
        freq[: POOL // 2] = rng.uniform(1 / n, 10 / n, POOL // 2)  # recent growth
    else:
        freq = rng.uniform(0.01, 0.5, POOL)
    pool = np.empty((POOL, (n + 3) // 4), np.uint8)
    for row, f in zip(pool, freq, strict=True):
        counts = rng.binomial(2, f, 4 * len(row))
        counts[rng.random(len(counts)) < work.missing_calls * rng.exponential()] = 3
        c = BED_CODE[counts].reshape(-1, 4)
        row[:] = c[:, 0] | c[:, 1] << 2 | c[:, 2] << 4 | c[:, 3] << 6
    return pool


def write_genotypes(prefix: str, work: Workload, m: int, rng: np.random.Generator) -> None:
    pool = genotype_pool(work, rng)
    width = pool.shape[1]
    rotations = np.lib.stride_tricks.sliding_window_view(np.hstack([pool, pool]), width, axis=1)
    last_byte = 0xFF >> 2 * (-work.samples % 4)
    step = max(1, 2**25 // width)
    with open(f"{prefix}.bed", "wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for start in range(0, m, step):
            size = min(step, m - start)
            rows = rotations[rng.integers(POOL, size=size), rng.integers(width, size=size)]
            rows[:, -1] &= last_byte
            rows.tofile(bed)
    per_chrom, gap = -(-m // 22), 100 if work.rare else 1500
    with open(f"{prefix}.bim", "w") as bim:
        for j in range(m):
            chrom, k = divmod(j, per_chrom)
            bim.write(f"{chrom + 1}\trs{j * 7919 % 99_999_989}\t0\t{(k + 1) * gap}\tA\tG\n")


def write_table(path: str, names: list[str], values: np.ndarray) -> None:
    with open(path, "w") as out:
        out.write("\t".join(["FID", "IID", *names]) + "\n")
        for i, row in enumerate(values.tolist()):
            cells = ("NA" if v != v else f"{v:.7g}" for v in row)
            out.write("\t".join([f"f{i}", f"s{i}", *cells]) + "\n")


def genetic_values(prefix: str, work: Workload, rng: np.random.Generator) -> np.ndarray:
    rows = np.memmap(f"{prefix}.bed", np.uint8, "r", 3).reshape(-1, (work.samples + 3) // 4)
    values = np.zeros((work.samples, work.traits))
    for row in rows[::100]:
        counts = np.unpackbits(row).reshape(-1, 4, 2).sum(axis=2)[:, ::-1].ravel()[: work.samples]
        values += np.outer(counts, rng.normal(size=work.traits))
    return (values - values.mean(axis=0)) / values.std(axis=0)


def write_samples(prefix: str, work: Workload, rng: np.random.Generator) -> None:
    n, k = work.samples, work.covariates
    Path(f"{prefix}.fam").write_text("".join(f"f{i} s{i} 0 0 0 -9\n" for i in range(n)))
    x = rng.normal(size=(n, k))
    y = x @ rng.normal(0, 0.2, (k, work.traits)) + rng.chisquare(2, (n, work.traits))
    if work.heritable:
        y += 2 * genetic_values(prefix, work, rng)
    y[rng.random(y.shape) < work.missing_traits] = np.nan
    x[:, 0] = np.round(55 + 8 * x[:, 0])
    x[:, 1] = x[:, 1] > 0
    write_table(f"{prefix}.covar.tsv", ["age", "male", *(f"PC{i + 1}" for i in range(k - 2))], x)
    write_table(f"{prefix}.pheno.tsv", [f"trait{t + 1}" for t in range(work.traits)], y)


def write_workload(prefix: str, work: Workload, seed: int = 1, scale: float = 1.0) -> None:
    rng = np.random.default_rng(seed)
    write_genotypes(prefix, work, round(work.variants * scale), rng)
    write_samples(prefix, work, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("prefix")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the variant count")
    args = parser.parse_args()
    write_workload(args.prefix, WORKLOADS[args.workload], args.seed, args.scale)


if __name__ == "__main__":
    main()
