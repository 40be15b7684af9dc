"""`--polygenic`: its calibration and gain, and its time beside REGENIE and BOLT-LMM.

The cases `accuracy`, `rare` and `real` measure statistics, and `speed`, `traits`, `bolt` and `large` time.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import open_bed, to_bed

from benchmarks import harness
from benchmarks.harness import Timing, measure, print_header, print_row, ratio, tables, time_ours
from benchmarks.polygenic_cohort import BLOCK, CAUSAL_SHARE, judge

RECOMMENDED, ALIGNED = ["--approach", "recommended"], "RN-Aligned-Adj"
LINEAR = ["sparse", "dense", "shared_home"]
VARIANTS, RARE_PER_CHROMOSOME = 44_000, 4000


def cohort(options: argparse.Namespace, siblings: float = 0.2, seed: int = 1) -> Path:
    prefix = options.directory / f"polygenic-{round(100 * siblings)}-{seed}"
    variants = round(VARIANTS * options.scale)
    prefix = prefix if variants == VARIANTS else prefix.with_name(f"{prefix.name}-{variants}")
    if not Path(f"{prefix}.truth.tsv").exists():
        options.directory.mkdir(parents=True, exist_ok=True)
        script = [sys.executable, "-m", "benchmarks.polygenic_cohort"]
        measure([*script, prefix, "--siblings", siblings, "--seed", seed, "--variants", variants])
    harness.warm(prefix)
    return prefix


def results(options: argparse.Namespace, command: str, *words: object) -> pd.DataFrame:
    out = options.directory / "statistics"
    run = [sys.executable, "-m", "gwas2stage", command, *words, "--threads", options.threads]
    measure([*run, "--out", out, "--overwrite"])
    return pd.read_parquet(out / {"scan": "variants", "sets": "sets"}[command])


def column(table: pd.DataFrame, trait: str, approach: str, name: str) -> pd.Series:
    return table[(table.trait == trait) & (table.approach == approach)].set_index("id")[name]


def chi_squared(table: pd.DataFrame, trait: str, approach: str) -> pd.Series:
    return (column(table, trait, approach, "beta") / column(table, trait, approach, "standard_error")) ** 2


def marginal_effects(prefix: Path) -> pd.DataFrame:
    """Each variant's own effect plus those of its block of LD, given the covariates."""
    truth = pd.read_csv(f"{prefix}.truth.tsv", sep="\t", index_col="id").query("not null")[LINEAR]
    covariates = pd.read_csv(f"{prefix}.covar.tsv", sep="\t").iloc[:, 2:].assign(intercept=1)
    basis, blocks = np.linalg.qr(covariates.to_numpy(float))[0].astype(np.float32), []
    with open_bed(f"{prefix}.bed", num_threads=1) as bed:
        places = np.flatnonzero(pd.Index(bed.sid).isin(truth.index))
        for first in range(0, len(truth), BLOCK):
            calls = bed.read(np.s_[:, places[first : first + BLOCK]])
            calls -= basis @ (basis.T @ calls)
            products = calls.T @ calls
            blocks.append(products @ truth[first : first + BLOCK].to_numpy() / products.diagonal()[:, None])
    return pd.DataFrame(np.vstack(blocks), truth.index, LINEAR)


def accuracy(options: argparse.Namespace) -> None:
    print_header("Siblings", "Measure", *CAUSAL_SHARE)
    for siblings in (0.2, 0, 0.8):
        found = []
        for seed in range(1, options.seeds + 1):
            prefix = cohort(options, siblings, seed)
            words, marginal = ["--bfile", prefix, *tables(prefix), "--approach"], marginal_effects(prefix)
            plain = results(options, "scan", *words, "RN-Trait-Adj")
            ours = results(options, "scan", *words, f"{ALIGNED},Resid-Adj", "--polygenic")
            for trait in CAUSAL_SHARE:
                row = judge(str(prefix), trait, chi_squared(ours, trait, ALIGNED))
                before = judge(str(prefix), trait, chi_squared(plain, trait, "RN-Trait-Adj"))
                row["gain"] = row.pop("signal") / before["signal"]
                if trait in LINEAR:
                    beta, true = column(ours, trait, "Resid-Adj", "beta")[marginal.index], marginal[trait]
                    row["slope"] = beta @ true / (true @ true)
                found.append({"trait": trait, **row})
        for name, means in pd.DataFrame(found).groupby("trait", sort=False).mean().items():
            print_row(siblings, name, *(f"{mean:.3f}" for mean in means))


def rare(options: argparse.Namespace) -> None:
    """A carrier has two minor alleles at each of two null variants, so siblings and ancestry share them."""
    prefix, target, rng = cohort(options), options.directory / "polygenic-rare", np.random.default_rng(1)
    with open_bed(f"{prefix}.bed") as bed:
        names, parts = np.unique(bed.chromosome[bed.chromosome.astype(int) % 2 == 0]), []
        for name in names:
            both = bed.read(np.s_[:, bed.chromosome == name], dtype="int8").T == 2
            first = rng.integers(len(both) - 10 * BLOCK, size=RARE_PER_CHROMOSOME)
            parts.append(both[first] & both[first + rng.integers(BLOCK, 10 * BLOCK, len(first))])
        sites = {"fid": bed.fid, "iid": bed.iid, "chromosome": names.repeat(RARE_PER_CHROMOSOME)}
    sites["bp_position"] = 1 + 100 * np.tile(np.arange(RARE_PER_CHROMOSOME), len(names))
    to_bed(f"{target}.bed", np.vstack(parts).view(np.int8).T, properties=sites)
    null = options.directory / "polygenic.zip"
    fit = [
        "fit",
        "--bfile",
        prefix,
        *tables(prefix),
        *RECOMMENDED,
        "--polygenic",
        "--out",
        null,
        "--overwrite",
    ]
    measure([sys.executable, "-m", "gwas2stage", *fit])
    variants = results(options, "scan", "--bfile", target, "--null", null)
    sets = results(options, "sets", "--bfile", target, "--null", null, "--window", "500,1100,2000")
    print_header("Test", "Tests", "Type I error over its level of 0.001")
    for name, p in (("Wald", variants.p_value), ("Burden", sets.burden_p_value), ("SKAT", sets.skat_p_value)):
        print_row(name, f"{p.count():,}", f"{(p.dropna() < 1e-3).mean() / 1e-3:.2f}")


def real(options: argparse.Namespace) -> None:
    """Traits with a heritability of 0.5 from 1% of the odd chromosomes' variants in each --real fileset."""
    print_header("Genotypes", "Scan", "Mean chi-squared on the null chromosomes", "Type I error over 0.01")
    for prefix in options.real:
        rng, pheno = np.random.default_rng(1), options.directory / "real.tsv"
        with open_bed(f"{prefix}.bed") as bed:
            odd = bed.chromosome.astype(int) % 2 == 1
            calls, ids = bed.read(np.s_[:, odd]), pd.DataFrame({"FID": bed.fid, "IID": bed.iid})
        shape = calls.shape[1], 40
        genetic = np.nan_to_num(calls - np.nanmean(calls, 0)) @ (
            rng.normal(size=shape) * (rng.random(shape) < 0.01)
        )
        traits = pd.DataFrame(genetic / genetic.std(axis=0) + rng.normal(size=genetic.shape)).add_prefix("t")
        ids.join(traits).to_csv(pheno, sep="\t", index=False)
        for extra in ([], ["--polygenic"]):
            found = results(options, "scan", "--bfile", prefix, "--pheno", pheno, *RECOMMENDED, *extra)
            null = found.score_z[found.chromosome.astype(int) % 2 == 0].dropna() ** 2
            print_row(
                prefix.name, *extra or ["plain"], f"{null.mean():.2f}", f"{(null > 6.635).mean() * 100:.2f}"
            )


def time_regenie(options: argparse.Namespace, prefix: Path, pheno: object) -> Timing:
    out = options.directory / "regenie"
    command = [options.regenie, "--bed", prefix, "--phenoFile", pheno, "--covarFile", f"{prefix}.covar.tsv"]
    command += ["--qt", "--apply-rint", "--bsize", 1000, "--threads", options.threads, "--out", out]
    steps = [
        measure([*command, *step]) for step in (["--step", 1], ["--step", 2, "--pred", f"{out}_pred.list"])
    ]
    return Timing(sum(step.seconds for step in steps), max(step.peak_bytes for step in steps))


def compare(options: argparse.Namespace, label: str, prefix: Path, pheno: object, peer: Timing) -> None:
    words = ["scan", "--bfile", prefix, "--pheno", pheno, "--covar", f"{prefix}.covar.tsv", "--polygenic"]
    for name, extra in (("recommended", RECOMMENDED), ("six approaches", [])):
        ours = time_ours(options, *words, *extra)
        print_row(f"{label}, {name}", ours, peer, ratio(peer, ours))


def speed(options: argparse.Namespace) -> None:
    prefix = cohort(options)
    pheno = f"{prefix}.pheno.tsv"
    compare(options, "4 traits, against REGENIE", prefix, pheno, time_regenie(options, prefix, pheno))
    words = ["--bfile", prefix, *tables(prefix)]
    for trait in CAUSAL_SHARE:
        found = judge(str(prefix), trait, regenie_statistics(options, trait))
        print_row(f"REGENIE on {trait}", *(f"{name} {value:.3f}" for name, value in found.items()))
    ours = time_ours(options, "scan", *words, *RECOMMENDED, "--polygenic")
    plain = harness.time_plink2(options, *words)
    print_row("4 traits, against PLINK 2 with no score", ours, plain, ratio(plain, ours))


def regenie_statistics(options: argparse.Namespace, trait: str) -> pd.Series:
    return pd.read_csv(options.directory / f"regenie_{trait}.regenie", sep=" ", index_col="ID").CHISQ


def traits(options: argparse.Namespace) -> None:
    """Twenty traits, each a random mixture of the cohort's three linear ones and fresh noise."""
    prefix, pheno, rng = cohort(options), options.directory / "twenty.tsv", np.random.default_rng(1)
    table = pd.read_csv(f"{prefix}.pheno.tsv", sep="\t")
    values = table[LINEAR].to_numpy() @ rng.normal(size=(3, 20)) + rng.normal(size=(len(table), 20))
    table[["FID", "IID"]].join(pd.DataFrame(values).add_prefix("t")).to_csv(pheno, sep="\t", index=False)
    compare(options, "20 traits, against REGENIE", prefix, pheno, time_regenie(options, prefix, pheno))


def bolt(options: argparse.Namespace) -> None:
    prefix = cohort(options)
    names = pd.read_csv(f"{prefix}.covar.tsv", sep="\t", nrows=0).columns[2:]
    command = ["bolt", f"--bfile={prefix}", f"--phenoFile={prefix}.pheno.tsv", "--phenoCol=sparse", "--lmm"]
    command += [f"--covarFile={prefix}.covar.tsv", *(f"--qCovarCol={name}" for name in names)]
    command += ["--LDscoresUseChip", f"--numThreads={options.threads}"]
    peer = measure([*command, f"--statsFile={options.directory / 'bolt.tsv'}"])
    words = ["--bfile", prefix, *tables(prefix), "--pheno-name", "sparse", *RECOMMENDED, "--polygenic"]
    ours = time_ours(options, "scan", *words)
    print_row("1 trait, against BOLT-LMM", ours, peer, ratio(peer, ours))


def large(options: argparse.Namespace) -> None:
    for name in ("heritable-50k", "heritable-200k"):
        prefix = harness.workload(name, options.directory)
        print_row(
            name, time_ours(options, "scan", "--bfile", prefix, *tables(prefix), *RECOMMENDED, "--polygenic")
        )


CASES = {case.__name__: case for case in (accuracy, rare, real, speed, traits, bolt, large)}


def main() -> None:
    parser = harness.parser(__doc__, list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--regenie", default="regenie")
    parser.add_argument("--real", type=Path, nargs="*", default=[], help="prefixes of real BED filesets")
    options = parser.parse_args()
    for name in options.cases:
        CASES[name](options)


if __name__ == "__main__":
    main()
