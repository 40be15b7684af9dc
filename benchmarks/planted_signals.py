"""How often `loci` finds the right number of signals, and its credible sets the causal variant.

    python -m benchmarks.planted_signals PREFIX [--traits N] [--heritability F] [--seed N] [-- SCAN OPTIONS]

PREFIX is a PLINK 1 fileset of real genotypes. Each trait has one locus: one, two or three causal variants
among 20 neighbours, with a minor allele frequency of at least 5%, and each with an R^2 below 0.5 on the
others. An effect has a random sign, and the size that gives an expected z of 8 beside the others. The rest of
the trait is normal noise and, with a heritability, small effects of every variant on the other chromosomes.
Every signal found on the locus's chromosome counts.

Two causal variants can have a proxy that fits nearly as well alone, and then no method can count them. So
a locus has power if, without noise, any fewer of the 120 variants around it leave a chi-squared of 50.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import open_bed

from benchmarks import harness

NEIGHBOURS, Z = 20, 8
AROUND, POWERED_CHI2 = 60, 50


def plant(rng: np.random.Generator, dosages: np.ndarray, runs: np.ndarray, count: int) -> tuple:
    """The causal variants and their effects, for noise of variance 1. `runs` has the candidates' indices."""
    while True:
        causal = rng.choice(runs[rng.integers(len(runs))], count, replace=False)
        gram = dosages[:, causal].T.astype(float) @ dosages[:, causal]
        own = 1 / np.linalg.inv(gram + 1e-6 * np.eye(count)).diagonal()
        if (own > 0.5 * gram.diagonal()).all():
            return causal, rng.choice([-1, 1], count) * Z / np.sqrt(own)


def has_power(dosages: np.ndarray, causal: np.ndarray, effects: np.ndarray) -> bool:
    signal = dosages[:, causal] @ effects
    near = dosages[:, max(causal[0] - AROUND, 0) : causal[0] + AROUND].astype(float)
    fewer = np.array(list(combinations(range(near.shape[1]), len(causal) - 1)), int)
    gram, scores = (near.T @ near)[fewer[:, :, None], fewer[:, None]], (signal @ near)[fewer]
    slopes = np.linalg.solve(gram + 1e-6 * np.eye(len(causal) - 1), scores[..., None])[..., 0]
    return signal @ signal - (slopes * scores).sum(axis=1).max() >= POWERED_CHI2


def simulate(prefix: str, traits: int, heritability: float, seed: int, path: Path) -> dict[str, tuple]:
    """Write the traits, and return each one's chromosome, causal IDs and whether it has power."""
    rng, bed = np.random.default_rng(seed), open_bed(f"{prefix}.bed")
    dosages = bed.read()
    means = np.nanmean(dosages, axis=0)
    dosages = np.nan_to_num(dosages - means)
    placed = (bed.bp_position > 0) & (bed.chromosome != "0")
    runs = np.lib.stride_tricks.sliding_window_view(
        np.flatnonzero(placed & (abs(means - 1) <= 0.9)), NEIGHBOURS
    )
    runs = runs[bed.chromosome[runs[:, 0]] == bed.chromosome[runs[:, -1]]]
    table, truth = {"FID": bed.fid, "IID": bed.iid}, {}
    for index in range(traits):
        causal, effects = plant(rng, dosages, runs, index % 3 + 1)
        chromosome = bed.chromosome[causal[0]]
        noise = rng.normal(0, (1 - heritability) ** 0.5, len(dosages))
        if heritability:
            others = dosages @ (rng.standard_normal(len(means), np.float32) * (bed.chromosome != chromosome))
            noise += heritability**0.5 * others / others.std()
        table[f"t{index}"] = dosages[:, causal] @ effects + noise
        truth[f"t{index}"] = chromosome, set(bed.sid[causal]), has_power(dosages, causal, effects)
    pd.DataFrame(table).to_csv(path, sep="\t", index=False)
    return truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefix")
    parser.add_argument("--traits", type=int, default=600)
    parser.add_argument("--heritability", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=21)
    words = [*sys.argv[1:], "--"]
    options, scan = parser.parse_args(words[: words.index("--")]), words[words.index("--") + 1 : -1]
    with tempfile.TemporaryDirectory() as folder:
        pheno, out = Path(folder, "pheno.tsv"), Path(folder, "out")
        truth = simulate(options.prefix, options.traits, options.heritability, options.seed, pheno)
        ours, common = [sys.executable, "-m", "gwas2stage"], ["--approach", "recommended", "--quiet"]
        inputs = ["--bfile", options.prefix, "--pheno", pheno, "--max-p", "1e-4"]
        subprocess.run([*ours, "scan", *inputs, *scan, "--out", out, *common], check=True)
        subprocess.run([*ours, "loci", out, *common], check=True)
        found = pd.read_csv(out / "loci.tsv", sep="\t", dtype={"chromosome": str})
    found = found[found.chromosome == [truth[trait][0] for trait in found.trait]]
    holds = [bool(truth[row.trait][1] & set(row.credible_set.split(","))) for row in found.itertuples()]
    found = found.assign(holds=holds)
    harness.print_header(
        "Planted", "Loci", "Right number", "Too few", "Too many", "Sets with a causal variant"
    )
    for only_powered, count in product((True, False), (1, 2, 3)):
        traits = [
            name for name, (_, ids, powered) in truth.items() if len(ids) == count and powered >= only_powered
        ]
        sets = found[found.trait.isin(traits)]
        excess = sets.trait.value_counts().reindex(traits, fill_value=0) - count
        shares = (f"{flags.mean():.0%}" for flags in (excess == 0, excess < 0, excess > 0))
        loci = f"{len(traits)} {'with power' if only_powered else 'in all'}"
        harness.print_row(count, loci, *shares, f"{sets.holds.mean():.1%} of {len(sets)}")


if __name__ == "__main__":
    main()
