"""Type I error of the recommended approach's gene-based tests, on the traits of null_studies.py.

    python -m benchmarks.null_genes [TRAIT ...] [--n N] [--genes G] [--traits T] [--alpha A] [--seed N]

A gene has 30 variants of one of the three rare kinds, each thinned to between 2% and all of its alleles, so
that some are singletons. There are two masks and three cut-offs. The rate of the genes' p-values, and of each
test in the widest row, is printed over its level, with a standard error taken between traits.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

from benchmarks.null_studies import KINDS, TRAITS, genotypes, people, write_table

GENE_VARIANTS = 30
TESTS = ("gene", "skat", "burden", "carrier", "skato", "acatv", "acato")
RARE_KINDS = KINDS[1:]


def write_cohort(work: Path, n: int, genes: int, rng: np.random.Generator) -> pd.DataFrame:
    covariates, ancestry = people(n, rng)
    columns, names = [], []
    for batch in range(-(-genes // len(RARE_KINDS))):
        drawn = genotypes(covariates, ancestry, GENE_VARIANTS, rng)[:, GENE_VARIANTS:]
        kept = np.exp(rng.uniform(np.log(0.02), 0, drawn.shape[1]))
        columns.append(rng.binomial(drawn, kept).astype(np.int8))
        names += [f"{kind}:{batch}" for kind in RARE_KINDS for _ in range(GENE_VARIANTS)]
    ids, variants = [f"s{i}" for i in range(n)], [f"v{j}" for j in range(len(names))]
    sites = {"sid": variants, "chromosome": ["1"] * len(names), "bp_position": np.arange(len(names)) + 1}
    to_bed(work / "null.bed", np.hstack(columns), properties={"fid": ids, "iid": ids, **sites})
    categories = rng.choice(["LoF", "missense"], len(names), p=[0.3, 0.7])
    lines = zip(variants, names, categories, strict=True)
    (work / "anno.txt").write_text("".join(" ".join(line) + "\n" for line in lines))
    (work / "masks.txt").write_text("M1 LoF\nM2 LoF,missense\n")
    write_table(work / "covar.tsv", covariates)
    return covariates


def error_ratios(work: Path, traits: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """Return a row for each trait and kind of variant, and a column for each test."""
    write_table(work / "pheno.tsv", traits)
    words = ["--bfile", work / "null", "--pheno", work / "pheno.tsv", "--covar", work / "covar.tsv"]
    words += ["--anno-file", work / "anno.txt", "--mask-def", work / "masks.txt", "--approach", "recommended"]
    words += ["--max-maf", "0.01,0.001,singleton", "--threads", options.threads, "--out", work / "out"]
    subprocess.run(
        [sys.executable, "-m", "gwas2stage", "sets", *map(str, words), "--overwrite", "--quiet"], check=True
    )
    rows = pd.read_parquet(work / "out/sets").query("mask == 'M2' and max_maf == '0.01'")
    rejected = pd.DataFrame({test: rows[f"{test}_p_value"] < options.alpha for test in TESTS})
    kinds = rows.set.astype(str).str.partition(":")[0].rename("kind")
    return rejected.groupby([rows.trait.astype(str), kinds]).mean() / options.alpha


def print_row(name: str, ratios: pd.DataFrame) -> None:
    by_trait = ratios.groupby("trait").mean()
    cells = (f"{by_trait[test].mean():.2f} ({by_trait[test].sem():.2f})" for test in TESTS)
    print(f"{name:20}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="TRAIT", default=list(TRAITS), help=", ".join(TRAITS))
    defaults = {"n": 5_000, "genes": 600, "traits": 60, "alpha": 1e-3, "seed": 1, "threads": 2}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options, found = parser.parse_args(), []
    rng = np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        covariates = write_cohort(Path(folder), options.n, options.genes, rng)
        print(f"{'':20}" + "".join(f"{test:>13}" for test in TESTS))
        for name in options.names:
            traits = {f"{name}-{number}": TRAITS[name](covariates, rng) for number in range(options.traits)}
            found.append(error_ratios(Path(folder), pd.DataFrame(traits), options))
            print_row(name, found[-1])
    for kind, ratios in pd.concat(found).groupby("kind"):
        print_row(f"all, {kind}", ratios)
    print_row("all", pd.concat(found))


if __name__ == "__main__":
    main()
