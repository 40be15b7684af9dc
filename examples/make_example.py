"""Write the example study. Every person, genotype and trait in it is simulated.

python examples/make_example.py [DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

SEED = 2019
SAMPLES, CHROMOSOMES, VARIANTS_EACH = 1200, 6, 380
RARE_EACH = 100  # The last variants of each chromosome, close together.
# On chromosome 1, a causal variant and four copies of it that keep these shares of its alleles.
LEAD, PROXY_SHARES = 100, (0.0, 0.4, 0.6, 0.8)


def draw_genotypes(rng, ancestry):
    """(samples, variants), for people who mix three populations in the shares of `ancestry`."""
    variants = CHROMOSOMES * VARIANTS_EACH
    is_rare = np.arange(variants) % VARIANTS_EACH >= VARIANTS_EACH - RARE_EACH
    base = np.where(is_rare, rng.uniform(0.001, 0.008, variants), rng.uniform(0.08, 0.6, variants))
    base[LEAD] = 0.35
    odds = base / (1 - base) * np.exp(rng.normal(0, 0.8, (3, variants)))
    frequencies = ancestry @ (odds / (1 + odds))
    # Neighbours reuse each other's random numbers, which puts them in LD.
    draws = rng.random((2, SAMPLES, variants))
    for variant in np.flatnonzero(~is_rare & (np.arange(variants) % 4 > 0)):
        linked = rng.random((2, SAMPLES)) < 0.6
        draws[..., variant] = np.where(linked, draws[..., variant - 1], draws[..., variant])
    haplotypes = draws < frequencies
    for offset, share in enumerate(PROXY_SHARES, start=1):
        own = rng.random((2, SAMPLES)) < frequencies[:, LEAD]
        haplotypes[..., LEAD + offset] = np.where(
            rng.random((2, SAMPLES)) < share, haplotypes[..., LEAD], own
        )
    return haplotypes.sum(axis=0).astype(float)


def variant_records(rng):
    gaps = np.r_[np.full(VARIANTS_EACH - RARE_EACH, 40_000), np.full(RARE_EACH, 500)]
    positions = np.concatenate(
        [np.cumsum(rng.integers(gaps // 2, gaps * 3 // 2)) for _ in range(CHROMOSOMES)]
    )
    alleles = np.array([rng.choice(list("ACGT"), 2, replace=False) for _ in positions])
    return {
        "chromosome": np.repeat(np.arange(1, CHROMOSOMES + 1), VARIANTS_EACH).astype(str),
        "sid": [f"snp{index}" for index in range(len(positions))],
        "bp_position": positions,
        "allele_1": alleles[:, 0],
        "allele_2": alleles[:, 1],
    }


def polygenic_trait(genotypes, mean):
    """Sixty common variants explain 60% of its variance."""
    rng = np.random.default_rng(SEED + 1)
    causal = rng.choice(np.flatnonzero(genotypes.mean(axis=0) > 0.2), 60, replace=False)
    genetic = genotypes[:, causal] @ rng.normal(size=len(causal))
    genetic = (genetic - genetic.mean()) / genetic.std()
    return (3.5 + mean + 0.7 * genetic + rng.normal(0, 0.57, SAMPLES)).round(2)


def main(directory):
    rng = np.random.default_rng(SEED)
    ancestry = rng.dirichlet([0.6, 0.6, 0.6], SAMPLES)
    genotypes = draw_genotypes(rng, ancestry)
    pc1, pc2 = np.linalg.svd(ancestry - ancestry.mean(axis=0), full_matrices=False)[0][:, :2].T * SAMPLES**0.5
    age, male = rng.integers(35, 76, SAMPLES), rng.integers(0, 2, SAMPLES)
    household = rng.permutation(SAMPLES) // 3

    shared = rng.normal(0, 3, SAMPLES)[household]
    height = 163 + 12 * male - 0.08 * (age - 55) + 1.5 * pc1 + 3 * genotypes[:, LEAD] + shared
    burden = genotypes[:, 3 * VARIANTS_EACH - 60 : 3 * VARIANTS_EACH - 45].sum(axis=1)
    log_ferritin = 4 + 0.16 * pc1 + 0.35 * genotypes[:, VARIANTS_EACH + 80] + 0.8 * burden
    lost_teeth = np.exp(0.03 * (age - 55) + 0.2 * pc2 + 0.4 * genotypes[:, 3 * VARIANTS_EACH + 40])
    traits = {
        "height": (height + rng.normal(0, 5, SAMPLES)).round(1),
        "ferritin": np.exp(log_ferritin + rng.normal(0, 0.8, SAMPLES)).round(1),
        "teeth": np.maximum(28 - rng.poisson(lost_teeth * rng.gamma(0.8, 3, SAMPLES)), 0).astype(float),
    }
    for values in traits.values():
        values[rng.random(SAMPLES) < 0.02] = np.nan
    traits["ldl"] = polygenic_trait(genotypes, 0.01 * (age - 55) + 0.1 * pc2)
    genotypes[rng.random(genotypes.shape) < 0.002] = np.nan

    ids = [f"P{index:04}" for index in range(1, SAMPLES + 1)]
    covariates = {"age": age, "sex": np.where(male, "M", "F"), "site": rng.choice(["coast", "hill"], SAMPLES)}
    covariates |= {"PC1": pc1.round(4), "PC2": pc2.round(4)}
    tables = {
        "pheno": traits,
        "covar": covariates,
        "households": covariates | {"household": [f"H{index}" for index in household]},
    }
    for name, columns in tables.items():
        table = pd.DataFrame({"IID": ids} | columns)
        table.to_csv(directory / f"{name}.tsv", sep="\t", index=False, na_rep="NA", float_format="%.6g")
    samples = {"fid": ids, "iid": ids, "sex": 2 - male, "pheno": np.full(SAMPLES, "-9")}
    to_bed(directory / "cohort.bed", genotypes, properties=samples | variant_records(rng))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
