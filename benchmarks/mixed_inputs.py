"""Write the relationship matrices, groups and heritable traits of a mixed-model benchmark.

    python -m benchmarks.mixed_inputs dense|families PREFIX

PREFIX is a workload. This adds PREFIX.mixed.tsv, with `trait`, `study`, `household` and `community`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import gwas2stage

GRM_CHROMOSOMES = "1-5"
COMMUNITIES, SHARE_LIVING_WITH_FAMILY = 670, 0.6


def write_dense(prefix: str, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One matrix in the forms that gwas2stage, JAMMA and GEMMA read fastest."""
    path = gwas2stage.grm(bfile=prefix, chr=GRM_CHROMOSOMES, out=prefix, overwrite=True, quiet=True)
    matrix = np.zeros((count, count))
    matrix[np.tri(count, dtype=bool)] = np.fromfile(path, "<f4")
    matrix += np.tril(matrix, -1).T
    np.save(f"{prefix}.grm.npy", matrix)
    np.savetxt(f"{prefix}.grm.txt", matrix, "%.7g", "\t")
    genetic = np.linalg.cholesky(matrix + np.eye(count) / 100) @ rng.normal(size=count)
    study = rng.choice(3, count, p=[0.45, 0.4, 0.15])
    return {"trait": 1.5 * genetic + study * rng.normal(size=count), "study": study}


def write_families(prefix: str, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Everyone is in a sibship of one to five, scattered through the file. No two entries are equal."""
    family = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 6, count))[:count])
    people = pd.DataFrame({"row": np.arange(count), "family": family})
    pairs = people.merge(people, on="family").query("row_x >= row_y")
    own = pairs.row_x == pairs.row_y
    pairs = pairs.assign(value=rng.normal(np.where(own, 1, 0.5), np.where(own, 0.01, 0.04))).drop(
        columns="family"
    )
    pairs.to_csv(f"{prefix}.families.grm.sp", sep="\t", header=False, index=False, float_format="%.6g")
    Path(f"{prefix}.families.grm.id").write_text("".join(f"f{i}\ts{i}\n" for i in range(count)))
    # The others live with people from other families, which links most of the cohort into one component.
    elsewhere = count + rng.integers(count // 4, size=count)
    household = np.where(rng.random(count) < SHARE_LIVING_WITH_FAMILY, family, elsewhere)
    community = rng.integers(COMMUNITIES, size=2 * count)[household]
    effects = rng.normal(size=(3, 2 * count))
    trait = effects[0, family] + 0.5 * effects[1, household] + 0.3 * effects[2, community]
    return {"trait": trait, "household": household, "community": community}


WRITERS = {"dense": write_dense, "families": write_families}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=WRITERS)
    parser.add_argument("prefix")
    options = parser.parse_args()
    prefix = options.prefix
    pheno, covar = (pd.read_csv(f"{prefix}.{name}.tsv", sep="\t") for name in ("pheno", "covar"))
    table = pheno[["FID", "IID"]].assign(
        **WRITERS[options.kind](prefix, len(pheno), np.random.default_rng(1))
    )
    table["trait"] += pheno.trait1.fillna(pheno.trait1.mean())
    if options.kind == "dense":  # GEMMA and JAMMA take bare numbers, and an explicit intercept.
        np.savetxt(f"{prefix}.pheno.txt", table.trait)
        np.savetxt(f"{prefix}.covar.txt", np.column_stack([np.ones(len(covar)), covar.iloc[:, 2:]]))
    table.to_csv(f"{prefix}.mixed.tsv", sep="\t", index=False)


if __name__ == "__main__":
    main()
