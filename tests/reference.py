"""The tables from GENESIS and R, and the options that repeat each of their analyses."""

import os
from pathlib import Path

import pandas as pd
import pytest

KEY = ["trait", "model", "approach", "norm", "rescale"]
_EUR = Path(os.environ.get("GWAS2STAGE_REFERENCE", "absent")).resolve()
DIRECTORIES = {"rare": Path(__file__).parent / "data", "eur": _EUR}
needs_eur = pytest.mark.skipif(not (_EUR / "eur.bed").exists(), reason="GWAS2STAGE_REFERENCE is not set")
FILESETS = ["rare", pytest.param("eur", marks=needs_eur)]


def table(fileset, name):
    frame = pd.read_csv(DIRECTORIES[fileset] / "expected" / f"{fileset}.{name}.tsv.gz", sep="\t")
    if "rescale" in frame:
        frame = frame.fillna({"norm": "all", "rescale": "none"}).query("rescale != 'model'")
    return frame


def options(fileset, model, norm="all", rescale="none"):
    prefix, parts = DIRECTORIES[fileset] / fileset, model.split("_")
    words = ["--bfile", prefix, "--pheno", f"{prefix}.pheno.tsv", "--covar", f"{prefix}.covar.tsv"]
    words += ["--covar-name", "sex,study" if model == "ols_cat" else "age,sex,pc1,pc2,study"]
    words += ["--grm", f"{prefix}.grm.bin"] * ("grm" in parts)
    words += ["--random-effect", "household"] * ("hh" in parts)
    words += ["--variance-group", "study"] * ("het" in parts)
    words += ["--rank-within", "study"] * (norm == "by.group")
    return words + ["--rescale", "residual-sd"] * (rescale == "residSD")


def approach_name(name):
    """The untransformed trait gives the tests of Resid-Adj."""
    return "Resid-Adj" if name == "Trait-Adj" else name
