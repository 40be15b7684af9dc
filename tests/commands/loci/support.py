"""A study with planted signals in LD, and its loci."""

import numpy as np
import pandas as pd

from tests.support import make_study, succeed

SAMPLES, RUN = 500, 20
ONE = ["--pheno-name", "normal", "--threads", "1"]
CAUSAL = {"v5": 0.9, "v25": -0.8, "v50": 0.9, "v90": 0.7}


def linked_study(directory, missing=0.005):
    """Five runs of variants in LD, each 100 kb long: two adjacent, one 30 Mb on, one on 2, and one on X."""
    study, rng = make_study(directory, SAMPLES, 5 * RUN, missing=0), np.random.default_rng(1)
    draws = rng.random((5 * RUN, 2, SAMPLES))
    for variant in np.flatnonzero(np.arange(5 * RUN) % RUN):
        draws[variant] = np.where(rng.random((2, SAMPLES)) < 0.93, draws[variant - 1], draws[variant])
    haplotypes, male = draws < 0.35, study.fam.sex.to_numpy() == 1
    haplotypes[4 * RUN :, 1, male] = haplotypes[4 * RUN :, 0, male]
    study.genotypes = haplotypes.sum(axis=1).T.astype(float)
    study.bim["chromosome"] = np.repeat(["1", "1", "1", "2", "X"], RUN)
    study.bim["position"] = 10**7 + 5000 * np.arange(5 * RUN) + np.repeat([0, 0, 3 * 10**7, 0, 0], RUN)
    effects = sum(study.genotypes[:, int(name[1:])] * size for name, size in CAUSAL.items())
    study.pheno["normal"] = effects + 0.5 * study.covar.pc + rng.normal(0, 0.8, SAMPLES)
    study.pheno.loc[:9, "normal"] = np.nan
    study.genotypes[rng.random(study.genotypes.shape) < missing] = np.nan
    return study.write()


def loci_of(out, *options):
    succeed("loci", out, "--overwrite", "--threads", "1", *options)
    return pd.read_csv(out / "loci.tsv", sep="\t", dtype={"chromosome": str})


def steps_of(out):
    return pd.read_parquet(out / "loci/variants.parquet")
