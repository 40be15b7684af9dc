"""Seeded studies on disk, and the command line run on them."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from click.testing import CliRunner

from gwas2stage.cli import main

ROOT = Path(__file__).parents[1]
FIVE = ["Resid-Adj", "Resid-Unadj", "RN-Resid-Adj", "RN-Resid-Unadj", "RN-Trait-Adj"]
SIXTH = "RN-Aligned-Adj"
COMMAND = [sys.executable, "-m", "gwas2stage"]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def invoke(*words):
    """The real command in this process. An exception other than an exit fails the test."""
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def succeed(*words):
    result = invoke(*words)
    assert result.exit_code == 0, result.stderr
    return result


def refusal(*words, status=1):
    """The one line with which the command stops."""
    result = invoke(*words, "--quiet")
    lines = [line for line in result.stderr.splitlines() if not line.startswith("Warning: ")]
    assert result.exit_code == status, result.stderr
    assert len(lines) == 1 and lines[0].startswith("Error: "), result.stderr
    return lines[0]


def plink2(*words):
    done = subprocess.run(["plink2", "--memory", "2000", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def read_results(directory, table="variants"):
    frame = pd.read_parquet(Path(directory) / table)
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), str))


def read_summary(directory):
    return pd.read_csv(Path(directory) / "summary.tsv", sep="\t")


def read_record(directory):
    return json.loads((Path(directory) / "run.json").read_text())


def assert_same_results(left, right, tolerance=2e-6):
    """Two result tables in one order, equal to the documented accuracy."""
    assert list(left.columns) == list(right.columns) and len(left) == len(right) > 0
    for name in left:
        mine, other = left[name].to_numpy(), right[name].to_numpy()
        if left[name].dtype.kind != "f":
            assert left[name].reset_index(drop=True).equals(right[name].reset_index(drop=True)), name
            continue
        if name.endswith("beta"):
            errors = right[name.replace("beta", "standard_error")].to_numpy()
            mine, other = mine / errors, other / errors
        relative = name.endswith("standard_error")
        np.testing.assert_allclose(mine, other, 2 * tolerance, 0 if relative else tolerance, err_msg=name)


@dataclass
class Study:
    """Change any field, then `write` it."""

    directory: Path
    genotypes: np.ndarray  # (samples, variants), NaN where missing
    fam: pd.DataFrame
    bim: pd.DataFrame
    pheno: pd.DataFrame
    covar: pd.DataFrame

    @property
    def prefix(self):
        return self.directory / "study"

    @property
    def tables(self):
        return ["--pheno", self.directory / "pheno.tsv", "--covar", self.directory / "covar.tsv"]

    @property
    def inputs(self):
        return ["--bfile", self.prefix, *self.tables]

    def write(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        to_bed(f"{self.prefix}.bed", np.ascontiguousarray(self.genotypes), num_threads=1)
        self.fam.to_csv(f"{self.prefix}.fam", sep=" ", header=False, index=False)
        self.bim.to_csv(f"{self.prefix}.bim", sep="\t", header=False, index=False)
        self.pheno.to_csv(self.directory / "pheno.tsv", sep="\t", index=False, na_rep="NA")
        self.covar.to_csv(self.directory / "covar.tsv", sep="\t", index=False, na_rep="NA")
        return self

    def run(self, command, *options, out="out"):
        """The table that `scan` or `sets` gives for the files as they are on disk."""
        succeed(command, *self.inputs, *options, "--out", self.directory / out, "--overwrite")
        return read_results(self.directory / out, "variants" if command == "scan" else "sets")

    def scan(self, *options, out="out"):
        return self.run("scan", *options, out=out)


def make_study(directory, samples=203, variants=60, seed=0, missing=0.01, frequencies=(0.02, 0.9)):
    """Traits `normal` and `skewed`; covariates `age`, `pc` (a confounder) and the text column `clinic`."""
    rng = np.random.default_rng(seed)
    ids = {"FID": [f"f{i}" for i in range(samples)], "IID": [f"s{i}" for i in range(samples)]}
    pc, age = rng.normal(size=samples), rng.integers(30, 80, samples)
    base = rng.uniform(*frequencies, variants)
    odds = base / (1 - base) * np.exp(np.outer(pc, rng.normal(0, 0.4, variants)))
    genotypes = rng.binomial(2, odds / (1 + odds)).astype(float)
    mean = 20 + 0.5 * pc + 0.02 * age + 0.3 * genotypes[:, 0]
    genotypes[rng.random(genotypes.shape) < missing] = np.nan
    traits = {"normal": mean + rng.normal(size=samples), "skewed": mean + rng.chisquare(2, samples)}
    covariates = {"age": age, "pc": pc, "clinic": rng.choice(["east", "north", "west"], samples)}
    fam = pd.DataFrame({**ids, "father": 0, "mother": 0, "sex": rng.integers(1, 3, samples), "trait": -9})
    bim = pd.DataFrame({"chromosome": "1", "id": [f"v{j}" for j in range(variants)], "cm": 0})
    bim = bim.assign(position=1000 + 130 * np.arange(variants), effect="A", other="G")
    tables = pd.DataFrame(ids | traits), pd.DataFrame(ids | covariates)
    return Study(Path(directory), genotypes, fam, bim, *tables).write()
