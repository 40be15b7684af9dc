"""An analysis plan gives the same result as the table that is prepared for it by hand."""

import numpy as np
import pandas as pd
import pytest

import gwas2stage
from tests.support import assert_same_results, make_study, read_record, read_results, refusal, succeed

QUICK = ["--approach", "RN-Resid-Adj,recommended", "--threads", "1"]


@pytest.fixture
def study(tmp_path):
    study = make_study(tmp_path, variants=12)
    study.covar["sex"] = np.where(study.fam.sex == 1, "M", "F")
    study.covar["fasting"] = np.resize([1, 1, 1, 0, 1, np.nan, 1], 203)
    study.covar.loc[::9, "pc"] = np.nan
    study.pheno.loc[::11, "skewed"] = np.nan
    study.bim.loc[8:, "chromosome"] = "X"
    return study.write()


def by_hand(study, traits, covariates, *options, rows=slice(None)):
    """The scan of tables that hold just those columns and rows."""
    for name, columns in (("y", traits), ("x", covariates)):
        frame = pd.DataFrame({"IID": study.pheno.IID, **columns}).loc[rows]
        frame.to_csv(study.directory / name, sep="\t", index=False, na_rep="NA")
    tables = ["--pheno", study.directory / "y", "--covar", study.directory / "x"]
    out = study.directory / "hand"
    succeed("scan", "--bfile", study.prefix, *tables, *QUICK, *options, "--out", out, "--overwrite")
    return read_results(out)


def assert_has(found, expected):
    order = ["trait", "approach", "base_pair_location"]
    own = found[found.trait.isin(expected.trait)]
    assert_same_results(own.sort_values(order), expected.sort_values(order))


def test_each_formula_has_its_own_samples_and_design_also_through_fit_and_shards(study):
    y, x = study.pheno, study.covar
    plan = ["--formula", "log(skewed) + I(normal/age) ~ age * sex + I(age^2) + factor(clinic)"]
    plan += ["--formula", "~ (pc + age)^2", "--pheno-name", "normal", *QUICK]
    found = study.scan(*plan)
    traits = {"log(skewed)": np.log(y.skewed), "I(normal/age)": y.normal / x.age}
    columns = {"age": x.age, "a2": x.age**2, "as": x.age * (x.sex == "M"), "sex": x.sex, "clinic": x.clinic}
    assert_has(found, by_hand(study, traits, columns))
    assert_has(found, by_hand(study, {"normal": y.normal}, {"pc": x.pc, "age": x.age, "both": x.pc * x.age}))
    models = read_record(study.directory / "out")["null_models"]
    assert models["normal"]["covariates"] == ["pc", "age", "pc:age"]
    assert {"I(age^2)", "age:sex:M", "clinic:west"} < set(models["log(skewed)"]["covariates"])

    null, out = study.directory / "null.zip", study.directory / "sharded"
    succeed("fit", *study.inputs, *plan, "--out", null)
    for shard in ("1/2", "2/2"):
        succeed("scan", "--bfile", study.prefix, "--null", null, "--shard", shard, "--out", out)
    succeed("merge", out)
    assert_has(read_results(out), found)


@pytest.mark.parametrize(
    "options", [[], ["--rank-within", "clinic", "--permute", "1"], ["--variance-group", "clinic"]]
)
def test_a_stratum_is_the_trait_of_those_samples_alone(study, options):
    scores = study.directory / "scores.tsv"
    plan = ["--covar-name", "age,clinic", "--stratify", "sex", "--where", "fasting == 1", *QUICK]
    found = study.scan(*plan, "--pheno-name", "skewed", "--write-scores", scores, *options)
    y, x = study.pheno.skewed, study.covar
    traits = {"skewed": y, **{f"skewed[sex={level}]": y.where(x.sex == level) for level in "FM"}}
    assert_has(found, by_hand(study, traits, x[["age", "clinic"]], *options, rows=x.fasting == 1))
    record = read_record(study.directory / "out")
    assert record["null_models"]["skewed[sex=F]"]["stratum"] == {
        "trait": "skewed",
        "column": "sex",
        "level": "F",
    }
    assert [entry["samples"] for entry in record["samples"]["dropped"][:2]] == [29, 29]
    counts = pd.read_csv(scores, sep="\t").count()
    assert all(counts[name] == model["n"] for name, model in record["null_models"].items())


def cohort_of(study, **options):
    from gwas2stage.arrays import texts
    from gwas2stage.samples.assemble import assemble_cohort
    from gwas2stage.samples.ids import unsexed
    from gwas2stage.study.fitting import NullOptions

    given = NullOptions.among({"pheno": study.pheno, "covar": study.covar} | options)
    ids = unsexed("ids", None, texts(study.fam.IID))
    return assemble_cohort(ids, given.model, given.samples, given.approach, given.mixed, {})


@pytest.mark.parametrize(
    ("condition", "query"),
    [
        ("age > 50 & sex == 'F' | pc < 0", "(age > 50 and sex == 'F') or pc < 0"),
        ("!(pc < 0) && clinic %in% c('east', \"west\")", "pc >= 0 and clinic != 'north'"),
        ("clinic not in ['east'] and 40 <= `age` < 60", "clinic != 'east' and 40 <= age < 60"),
        ("fasting != 1 | is.na(fasting)", "fasting != 1"),
        ("fasting", "fasting == 1"),
        ("-age^2 < -2 * 40^2", "age**2 > 3200"),
        ("ifelse(pc > 0, log(pc), 9) > 0", "pc > 1 or pc <= 0"),
    ],
)
def test_conditions_follow_r(study, condition, query):
    cohort = cohort_of(study, where=condition, formula="normal ~ 1")
    assert cohort.samples.tolist() == study.covar.query(query).index.tolist()


def test_traits_with_the_same_terms_share_covariates_and_know_who_has_them(study):
    cohort = cohort_of(
        study, formula=["normal ~ pc + I(age^2)", "log(normal) ~ pc+I(age ** 2)", "skewed ~ age"]
    )
    assert cohort.covariates["normal"] is cohort.covariates["log(normal)"] is not cohort.covariates["skewed"]
    assert cohort.eligible["skewed"].all()
    assert (cohort.eligible["normal"] == study.covar.pc.notna()[cohort.samples]).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"formula": "normal ~ I(__import__('os').getcwd() + age)"}, "no column|cannot be"),
        ({"formula": "normal ~ eval(age)"}, "cannot be computed"),
        ({"formula": "normal ~ {age + 1}"}, "may join its terms"),
        ({"formula": "normal ~ age + age^2"}, r"I\(age\^2\)"),
        ({"formula": "normal ~ age-pc"}, "removes 'pc'"),
        ({"formula": "normal ~ age - 1"}, "intercept"),
        ({"formula": "normal/age ~ pc"}, "ratio"),
        ({"formula": "normal ~ log(age"}, "cannot be read"),
        ({"formula": "normal ~ age +"}, "misplaced"),
        ({"formula": "normal ~ Age"}, "no column 'Age'"),
        ({"formula": ["normal ~ age", "normal ~ pc"]}, "two formulas"),
        ({"formula": "normal ~ log(clinic)"}, "row 1: column 'clinic' has .* not a number"),
        ({"where": "age = 3"}, "write == to compare"),
        ({"where": "age"}, "not true or false"),
        ({"where": "sex == F"}, "quotes"),
        ({"stratify": "IID", "covar_name": "age"}, "203 levels"),
    ],
)
def test_a_doubtful_plan_is_refused(study, options, cause):
    with pytest.raises(gwas2stage.InputError, match=cause):
        cohort_of(study, **options)


def test_a_log_of_zero_names_the_line_unless_the_sample_is_left_out(study):
    study.pheno.loc[5, "normal"] = 0
    plan = [*study.write().inputs, "--formula", "log(normal) ~ age", "--out", study.directory / "out"]
    assert "pheno.tsv, line 7: column 'normal' has '0.0', for which log(normal)" in refusal("scan", *plan)
    assert len(cohort_of(study, formula="log(normal) ~ age", where="normal > 0").samples) == 202


def test_frames_and_sequences_equal_their_files_and_count_by_content(study):
    kept, out = study.pheno.IID[20:], study.directory / "frames"
    expected = by_hand(study, study.pheno[["normal"]], study.covar[["age", "clinic"]], rows=slice(20, 199))
    covar = study.covar.set_index("IID")[["age", "clinic"]]
    covar["clinic"] = pd.Categorical(pd.factorize(covar.clinic)[0])
    options = {"bfile": study.prefix, "pheno": study.pheno[["IID", "normal"]], "keep": kept, "quiet": True}
    options |= {"remove": [("f200", "s200"), ("f201", "s201"), ("f202", "s202")], "threads": 1}
    options |= {"approach": QUICK[1], "out": out, "shard": "1/1"}
    gwas2stage.scan(**options, covar=covar)
    gwas2stage.scan(**options, covar=covar.copy(), resume=True)
    with pytest.raises(gwas2stage.InputError, match="other inputs"):
        gwas2stage.scan(**options, covar=covar.assign(age=covar.age + 1), resume=True)
    if not (out / "run.json").exists():
        gwas2stage.merge(out)
    assert_has(read_results(out), expected)
    assert "--covar '<DataFrame of 203 rows and 3 columns, " in read_record(out)["command"]
    with pytest.raises(gwas2stage.InputError, match=r"DataFrame .* the jobs could not read it"):
        gwas2stage.submit(
            "scan", shards=2, dry_run=True, bfile=study.prefix, pheno=study.pheno, out=out / "s"
        )


def test_a_bad_frame_or_sequence_is_an_input_error(study):
    worded = study.pheno.astype({"normal": object})
    worded.loc[3, "normal"] = "<5"
    for options, cause in [
        ({"pheno": worded}, "row 4: column 'normal' has '<5'"),
        ({"pheno": study.pheno.drop(columns="IID")}, "no column IID"),
        ({"pheno": study.pheno[["IID", "normal", "normal"]]}, "both named"),
        ({"pheno": study.pheno.normal}, "--pheno takes"),
        ({"keep": []}, "lists no samples"),
        ({"remove": ["misspelt.txt"]}, "misspelt.txt: cannot be read"),
    ]:
        with pytest.raises(gwas2stage.InputError, match=cause):
            cohort_of(study, **options)


@pytest.mark.parametrize("ending", [".bed", ".bed.gz", ".bed.parquet"])
def test_tables_with_samples_as_columns(study, ending):
    pheno = study.pheno.set_index("IID")[["normal", "skewed"]].T.rename_axis("phenotype_id").reset_index()
    pheno = pd.concat([pd.DataFrame({"#chr": "chr1", "start": [5, 9], "end": [6, 10]}), pheno], axis=1)
    covar = study.covar.set_index("IID")[["age", "pc", "clinic"]].T.iloc[:, ::-1]
    paths = {"pheno": study.directory / f"genes{ending}", "covar": study.directory / "covariates.txt"}
    pheno.to_parquet(paths["pheno"]) if "parquet" in ending else pheno.to_csv(
        paths["pheno"], sep="\t", index=False
    )
    # R's write.table leaves out the header's first cell.
    covar.to_csv(paths["covar"], sep="\t", na_rep="NA", index_label=False if ending == ".bed" else "ID")
    found, expected = cohort_of(study, **paths), cohort_of(study, covar_name="age,pc,clinic")
    assert list(found.traits) == ["normal", "skewed"]
    np.testing.assert_array_equal(list(found.traits.values()), list(expected.traits.values()))
    np.testing.assert_array_equal(found.covariates["normal"].matrix, expected.covariates["normal"].matrix)
    covar.iloc[:2].to_csv(paths["covar"], sep="\t", na_rep="NA", index=False)
    with pytest.raises(gwas2stage.InputError, match="each row's name"):
        cohort_of(study, **paths)
    covar.iloc[1, 0] = "oops"
    covar.to_csv(paths["covar"], sep="\t", na_rep="NA")
    with pytest.raises(gwas2stage.InputError, match="line 3, sample 's202': column 'pc' has 'oops'"):
        cohort_of(study, **paths)


def test_bad_traits_are_all_named_or_skipped_and_the_log_is_short(study):
    rng, options = np.random.default_rng(0), ["--covar-name", "age", "--chr", "1", "--approach", "Resid-Adj"]
    good = {f"t{i}": rng.normal(size=203) for i in range(40)}
    bad = {"flat": 1.5, "worded": ["high", *range(202)], "copy": study.covar.age}
    study.pheno = pd.DataFrame({"IID": study.pheno.IID, **bad, **good})
    out = study.write().directory / "out"
    assert (
        "'flat'" in (cause := refusal("scan", *study.inputs, *options, "--out", out)) and "'worded'" in cause
    )
    log = succeed("scan", *study.inputs, *options, "--skip-bad-traits", "--out", out).stderr
    record = read_record(out)
    assert list(record["null_models"]) == list(good) and set(record["skipped_traits"]) == set(bad)
    assert log.count("Null model of") == 21 and "20 more messages" in log


def test_formulas_and_strata_with_relatives(study):
    pairs = study.directory / "pairs.txt"
    pairs.write_text("ID1 ID2 Kinship\n" + "".join(f"s{i} s{i + 1} 0.25\n" for i in range(0, 200, 2)))
    plan = ["--formula", "normal ~ age + pc", "--formula", "skewed ~ age", "--stratify", "sex"]
    y, x, options = study.pheno.normal, study.covar, ["--grm", pairs, "--chr", "1"]
    expected = by_hand(
        study, {"normal": y, "normal[sex=F]": y.where(x.sex == "F")}, x[["age", "pc"]], *options
    )
    assert_has(study.scan(*plan, *options, *QUICK), expected)
