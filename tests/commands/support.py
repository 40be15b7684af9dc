"""What the tests of the commands share."""

import subprocess
import sys

import numpy as np
import pytest

both_kernels = pytest.mark.parametrize("kernel", ["packed", "dosage"])


def rows(table, trait, approach):
    return table[(table.trait == trait) & (table.approach == approach)].reset_index(drop=True)


def with_gaps(study, share=0.1):
    rng = np.random.default_rng(1)
    for trait in study.pheno.columns[2:]:
        study.pheno.loc[rng.random(len(study.pheno)) < share, trait] = np.nan
    return study.write()


def modules_after(*words):
    program = "import sys; from gwas2stage.cli import main; main(standalone_mode=False); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, words)], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def with_x(study, name="X"):
    """The last 20 variants are on X, and sex affects the traits."""
    male = (study.fam.sex == 1).to_numpy()
    study.bim.loc[40:, "chromosome"] = name
    calls = study.genotypes[male, 40:]
    study.genotypes[male, 40:] = np.where(calls == 1, 2 * (np.arange(len(calls))[:, None] % 2), calls)
    study.pheno["normal"] += male
    return study.write(), male
