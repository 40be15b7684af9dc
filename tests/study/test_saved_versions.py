"""Files that earlier releases wrote. Add one for each new format version, and never replace one."""

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, assert_same_results, read_results, succeed

DATA = ROOT / "tests/data"
SAMPLES = 40
MODELS = {
    "plain": [],
    "groups": ["--variance-group", "wing"],
    "sparse": ["--random-effect", "home", "--random-effect", "school"],
    "grm": ["--grm", "kin.rel"],
    "dense": ["--grm", "kin.rel", "--variance-group", "wing"],
}


def write_tables():
    """In the working directory, for the first samples of `rare`. Gives the options that the files had."""
    number = np.arange(SAMPLES)
    table = pd.DataFrame({"IID": [f"R{index + 1:04}" for index in number], "age": number * 7 % 23})
    home, school = number // 2, np.where(number < 36, (number + 1) // 2, 50 + number // 2)
    table["trait"] = np.round(2 * np.sin(home**2) + 2 * np.sin(school**3) + 2.5 * np.sin(number**2.5), 3)
    for name, codes in (("home", home), ("school", school), ("wing", number // 20)):
        table[name] = [f"{name}{code}" for code in codes]
    table.to_csv("table.tsv", sep="\t", index=False)
    np.savetxt("kin.rel", 0.6 ** abs(number[:, None] - number), "%.6f", "\t")
    table.IID.to_csv("kin.rel.id", index=False, header=False)
    tables = ["--pheno", "table.tsv", "--pheno-name", "trait", "--covar", "table.tsv", "--covar-name", "age"]
    return [*tables, "--approach", "RN-Resid-Adj"]


@pytest.mark.parametrize("model", MODELS)
def test_version_1_gives_what_a_new_fit_gives(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    words = ["scan", "--bfile", DATA / "rare", "--mac", 2]
    succeed(*words, "--null", DATA / f"null-v1/{model}.zip", "--out", "saved")
    succeed(*words, *write_tables(), *MODELS[model], "--out", "fresh")
    assert_same_results(read_results("saved"), read_results("fresh"), 1e-4)
