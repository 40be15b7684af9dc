"""The recommended approach's Type I error and signal, through the command line, on `null_studies`' cohort.

A rate is given over its level, for the kind of variant that does worst, with a standard error between traits.
"""

import argparse
import shutil
import sys
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
from bed_reader import open_bed, to_bed

from benchmarks import harness
from benchmarks.harness import measure, print_header, print_row
from benchmarks.null_studies import KINDS, TRAITS, genotypes, people, standard, write_table

ALIGNED, RIVALS = "RN-Aligned-Adj", ["RN-Resid-Adj", "RN-Trait-Adj"]
TIED = ("counts", "detection-limit", "two-part", "five-point")
LEVELS, AT_ONCE = (1e-3, 1e-5), 100


@dataclass
class Cohort:
    options: argparse.Namespace
    covariates: pd.DataFrame
    kinds: np.ndarray  # Of each variant, whose ID is its place in the file.
    pairs: int  # The first so many people are the siblings of the next.
    rng: np.random.Generator

    def traits(self, name: str, count: int, hidden: np.ndarray | None = None) -> pd.DataFrame:
        """(people, count) `hidden` is added to the linear predictor. Siblings get a polygenic part there."""
        if hidden is None:
            hidden = self.rng.normal(size=(len(self.covariates), count)) * 0.8 * bool(self.pairs)
            hidden[: self.pairs] = 0.75**0.5 * hidden[: self.pairs] + hidden[self.pairs : 2 * self.pairs] / 2
        tables = (self.covariates.assign(hidden=part) for part in hidden.T)
        return pd.DataFrame({f"t{index}": TRAITS[name](x, self.rng) for index, x in enumerate(tables)})

    def run(self, traits: pd.DataFrame, command: str, *words: object, **environment: str) -> pd.DataFrame:
        work = self.options.directory
        write_table(work / "pheno.tsv", traits.astype(np.float32))
        files = ["--bfile", work / "null", "--pheno", work / "pheno.tsv", "--covar", work / "covar.tsv"]
        files += ["--grm", work / "pairs.tsv"] * bool(self.pairs)
        rest = ["--threads", self.options.threads, "--out", work / "rates"]
        shutil.rmtree(work / "rates", ignore_errors=True)
        measure([sys.executable, "-P", "-m", "gwas2stage", command, *files, *words, *rest], **environment)
        return pd.read_parquet(work / "rates" / {"scan": "variants", "sets": "sets"}[command])

    def rates(self, traits: pd.DataFrame) -> list[pd.DataFrame]:
        """For each level, a row for each trait and a column for each kind."""
        rows = self.run(traits, "scan", "--approach", "recommended", "--max-p", LEVELS[0])
        trait = pd.Categorical(rows.trait, traits.columns)
        kind = pd.Categorical(self.kinds[rows.id.astype(int)], KINDS)
        counts = [
            (rows.p_value < level).groupby([trait, kind], observed=False).sum() / level for level in LEVELS
        ]
        return [count.unstack() / [np.sum(self.kinds == kind) for kind in KINDS] for count in counts]

    def common(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The IDs and standardised genotypes of some common variants."""
        places = np.flatnonzero(self.kinds == "common")[:count]
        with open_bed(self.options.directory / "null.bed") as bed:
            return places, standard(bed.read(np.s_[:, places], dtype="float64"))


def cohort(
    options: argparse.Namespace, n: int, each: int, extra: int = 0, outliers: int = 0, pairs: int = 0
) -> Cohort:
    """`each` variants of each kind, `extra` covariates with no effect, and `outliers` in PC3."""
    rng, work, parts = np.random.default_rng(options.seed), options.directory, []
    x, ancestry = people(n, rng)
    for values in (x, ancestry):
        values[:pairs] = np.asarray(values[pairs : 2 * pairs])
    x.loc[: outliers - 1, "PC3"] = rng.normal(15, 5, outliers)
    x = x.join(pd.DataFrame(rng.normal(size=(n, extra))).add_prefix("other"))
    for _ in range(each // AT_ONCE):
        calls = genotypes(x, ancestry, AT_ONCE, rng)
        # Siblings share both alleles or neither, which gives the same covariance as true inheritance.
        calls[:pairs] = np.where(
            rng.random(calls[:pairs].shape) < 0.5, calls[pairs : 2 * pairs], calls[:pairs]
        )
        parts.append(np.split(calls.T, len(KINDS)))
    calls = np.vstack([part[kind] for kind in range(len(KINDS)) for part in parts])
    kinds, ids = np.repeat(KINDS, each)[seen := calls.any(axis=1)], [f"s{i}" for i in range(n)]
    places = np.arange(len(kinds))
    sites = {"sid": places.astype(str), "chromosome": ["1"] * len(places), "bp_position": places + 1}
    work.mkdir(parents=True, exist_ok=True)
    to_bed(work / "null.bed", calls[seen].T, properties={"fid": ids, "iid": ids, **sites})
    write_table(work / "covar.tsv", x)
    siblings = pd.DataFrame({"ID1": ids[:pairs], "ID2": ids[pairs : 2 * pairs], "Kinship": 0.25})
    siblings.to_csv(work / "pairs.tsv", sep="\t", index=False)
    return Cohort(options, x, kinds, pairs, rng)


def worst(rates: pd.DataFrame) -> str:
    highest = rates[rates.mean().idxmax()]
    return f"{highest.mean():.2f} ({highest.sem():.2f})"


def levels(options: argparse.Namespace) -> None:
    print_header("n", "Trait", *(f"At {level:g}" for level in LEVELS), "Common variants at 0.001")
    for n, each, count in ((1000, 10_000, 400), (5000, 10_000, 400), (50_000, 10_000, 60)):
        study = cohort(options, n, each)
        for name in options.traits:
            rates = study.rates(study.traits(name, count))
            print_row(n, name, *map(worst, rates), f"{rates[0].common.mean():.2f}")


def designs(options: argparse.Namespace) -> None:
    print_header("Design", "Trait", "At 0.001")
    cases = {"40 covariates": {"extra": 28}, "10 outliers": {"outliers": 10}, "siblings": {"pairs": 1250}}
    for label, changes in cases.items():
        study = cohort(options, 5000, 4000, **changes)
        for name in options.traits:
            print_row(label, name, worst(study.rates(study.traits(name, 100))[0]))


def sets(options: argparse.Namespace) -> None:
    print_header("Trait", "Burden at 0.001", "SKAT at 0.001")
    study, width = cohort(options, 5000, 10_000), 10
    for name in options.traits:
        rows = study.run(
            study.traits(name, 40), "sets", "--approach", "recommended", "--window", width, "--max-maf", 0.05
        )
        kind = study.kinds[np.minimum(rows.start, len(study.kinds) - 1)]
        rows, kind = rows[kind != "common"], kind[kind != "common"]
        hits = ((p < 1e-3).where(p.notna()).astype(float) for p in (rows.burden_p_value, rows.skat_p_value))
        print_row(
            name,
            *(worst(hit.groupby([rows.trait, kind], observed=True).mean().unstack() * 1e3) for hit in hits),
        )


def planted_signal(rows: pd.DataFrame, places: np.ndarray) -> pd.Series:
    """Each approach's mean chi-squared, less one, for the variant that each trait was given."""
    own = rows[places[rows.trait.astype(str).str[1:].astype(int)] == rows.id.astype(int)]
    return (own.score_z**2 - 1).groupby(own.approach, observed=True).mean()


def signal(options: argparse.Namespace) -> None:
    print_header("Trait", ALIGNED, *RIVALS, *["Its earlier definition"] * bool(options.earlier))
    study, words = cohort(options, 5000, 300), ["--approach", ",".join([ALIGNED, *RIVALS]), "--maf", 0.05]
    places, planted = study.common(300)
    for name in options.traits:
        traits = study.traits(name, len(places), 0.1 * planted)
        found = list(planted_signal(study.run(traits, "scan", *words), places)[[ALIGNED, *RIVALS]])
        if options.earlier and name in TIED:
            found += [
                planted_signal(study.run(traits, "scan", *words, PYTHONPATH=options.earlier), places)[ALIGNED]
            ]
        print_row(name, *(f"{value:.1f}" for value in found))
    rows = study.run(study.traits("normal", 50), "scan", *words[:2]).dropna(subset="score_z")
    z = rows.pivot(index=["trait", "id"], columns="approach", values="score_z")
    print(f"Correlation with {RIVALS[0]} on a normal trait: {z[ALIGNED].corr(z[RIVALS[0]]):.4f}")
    study = cohort(options, 5000, 2000)
    places, planted = study.common(100)
    traits = study.traits("normal", 100, 0.57 * planted)
    large = planted_signal(study.run(traits, "scan", *words, "--max-p", 1e-8), places)
    print(f"A variant that explains 20%: {large.round().to_dict()}")
    others = study.rates(traits)[0] - np.equal(KINDS, "common") / LEVELS[0] / 2000
    print(f"The other variants' Type I error then, at 0.001: {worst(others)}")


def fit_time(options: argparse.Namespace) -> None:
    from gwas2stage.models.aligned import align

    print_header("Trait", "Seconds to align 100,000 people with 12 covariates")
    rng = np.random.default_rng(options.seed)
    x = people(100_000, rng)[0]
    matrix, draws = pd.get_dummies(x, drop_first=True).to_numpy(float), rng.random(len(x))
    for name, make in TRAITS.items():
        seconds = []
        for trait in [np.asarray(make(x, rng), float) for _ in range(5)]:
            start = time.perf_counter()
            align(trait, matrix, lambda: draws, 0.5, None)
            seconds.append(time.perf_counter() - start)
        print_row(name, f"{np.median(seconds):.3f}")


CASES = {case.__name__: case for case in (levels, designs, sets, signal, fit_time)}


def main() -> None:
    parser = harness.parser(__doc__, list(CASES))
    parser.add_argument("--traits", nargs="+", choices=TRAITS, default=list(TRAITS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--earlier", metavar="DIR", help="a checkout of version 0.2.0, for the tied traits")
    options = parser.parse_args()
    for name in options.cases:
        CASES[name](options)


if __name__ == "__main__":
    main()
