"""Missing values, covariate types, and tables that must be refused with their cause."""

import gzip
import zipfile

import numpy as np
import pytest

from gwas2stage.samples.columns.formula import MAX_COVARIATE_COLUMNS
from gwas2stage.samples.columns.roles import MAX_TRAITS
from gwas2stage.text.lines import MAX_LINE_LENGTH
from tests import naive
from tests.samples.support import APPROACH, assert_right, logged, refused
from tests.support import make_study, read_record, read_results, refusal, succeed

ROWS = np.arange(120)


@pytest.fixture
def study(tmp_path):
    study = make_study(tmp_path, samples=len(ROWS), variants=6)
    study.pheno = study.pheno.drop(columns="skewed")
    return study.write()


def write_cells(study, table, column, cells):
    """Changes the file and not the frame. Row 0 is on line 2."""
    frame = getattr(study, table).astype(object)
    frame.loc[list(cells), column] = list(cells.values())
    frame.to_csv(study.directory / f"{table}.tsv", sep="\t", index=False, na_rep="NA")


@pytest.mark.parametrize(("table", "column"), [("pheno", "normal"), ("covar", "age"), ("covar", "clinic")])
def test_every_spelling_of_missing(study, table, column):
    words = ["", "NA", "nA", "NaN", "NAN", "n/a", "N/A", ".", "NONE", "none", "-9", "-9.0"]
    cells = dict(zip(range(0, 120, 10), words, strict=True))
    write_cells(study, table, column, cells)
    frame = getattr(study, table)
    frame[column] = frame[column].mask(frame.index.isin(cells))
    assert_right(study)
    assert f"Column {column}: -9 is read as missing in 2 of 120 rows" in logged(study)


def test_minus_nine_among_its_neighbours_must_be_declared(study):
    study.pheno.loc[[4, 30], "normal"] = [-9, -8.5]
    message = refused(study.write())
    assert "pheno.tsv, line 6" in message and "-8.5" in message and "--minus-nine" in message
    assert_right(study, "--minus-nine", "value")
    study.pheno.loc[4, "normal"] = np.nan
    assert_right(study, "--minus-nine", "missing")


def test_minus_nine_as_a_level(study):
    study.covar["code"] = np.array(["-9", "-8", "1"])[ROWS % 3]
    assert "--minus-nine" in refused(study.write(), "--categorical", "code")
    assert_right(study, "--categorical", "code", "--minus-nine", "value")


def test_other_missing_codes_stay_values_with_a_warning(study):
    study.covar.loc[3, "age"] = -999
    assert "Warning: column age: -999 is read as a value" in logged(study.write())
    assert_right(study)


@pytest.mark.parametrize("row", [0, 100])
@pytest.mark.parametrize("cell", ["unknown", "inf", "-Inf", "<5", "1e999", "#DIV/0!", "0x1F"])
@pytest.mark.parametrize(("table", "column"), [("pheno", "normal"), ("covar", "age")])
def test_a_stray_word_names_its_line(study, table, column, cell, row):
    write_cells(study, table, column, {row: cell})
    assert f"{table}.tsv, line {row + 2}: column '{column}' has" in refused(study)


def test_lines_are_counted_with_titles_and_blank_rows(study):
    write_cells(study, "covar", "pc", {100: "oops"})
    path = study.directory / "covar.tsv"
    path.write_bytes(gzip.compress(b"Title\r\n" + path.read_bytes().replace(b"\n", b"\r\n\r\n")))
    assert "line 204: column 'pc' has 'oops'" in refused(study)


@pytest.mark.parametrize(
    ("spell", "cause"),
    [
        (lambda row: f"{row % 7},5", "decimal comma"),
        (lambda row: f"{row % 7}%", "'0%', which is not a number"),
        (lambda row: f"{row % 7} kg", "'0 kg', which is not a number"),
        (lambda row: "low" if row % 3 else str(row), "'low', which is not a number"),
        (lambda row: f"{row % 40}y", "40 different texts"),
        (lambda row: f"2020-{row % 12 + 1:02}-{row % 5 + 10}", "60 different texts"),
        (lambda row: f"tube{row}", "120 different texts"),
        (lambda row: "male" if row == 9 else ["Male", "Female"][row % 2], "'male' beside 'Male'"),
        (lambda row: "#N/A" if row == 9 else "AB"[row % 2], "line 11: column 'extra' has '#N/A'"),
    ],
)
def test_doubtful_text_is_not_taken_for_a_category(study, spell, cause):
    study.covar["extra"] = [spell(row) for row in ROWS]
    assert cause in refused(study.write())


def test_declared_levels_may_differ_by_case(study):
    study.covar["locus"] = np.array(["AA", "Aa", "aa"])[ROWS % 3]
    assert_right(study.write(), "--categorical", "locus")


def test_spellings_of_one_level_are_one_level(study):
    study.covar["wave"] = np.array(["1", "2", "Zürich Nord"])[ROWS % 3]
    others = {0: "1.0", 3: "1.00", 1: " 2 ", 2: "Zu\u0308rich Nord", 5: "Zürich\u00a0Nord", 8: "Zürich  Nord"}
    write_cells(study, "covar", "wave", others)
    assert_right(study, "--categorical", "wave")


@pytest.mark.parametrize("name", ["site", "Centre", "batch_id", "studyID", "assessment.center", "SEX"])
def test_numbered_labels_must_be_declared(study, name):
    study.covar[name] = ROWS % 4
    assert f"--categorical {name} or --numeric {name}" in refused(study.write())
    assert_right(study, "--numeric", name)
    study.covar[name] = study.covar[name].astype(str)
    assert_right(study, "--categorical", name)


def test_counts_and_two_sites_need_no_declaration(study):
    study.covar = study.covar.assign(parasites=ROWS % 5, age_at_study=ROWS % 7, site=ROWS % 2)
    assert_right(study.write())


def test_levels_are_encoded_after_samples_are_dropped(study):
    study.covar.loc[:4, "clinic"] = "abroad"
    study.pheno.loc[:4, "normal"] = np.nan
    assert "Covariate clinic: categorical, 3 levels: 'east', 'north', 'west'" in logged(study.write())
    assert_right(study)


def test_constant_and_collinear_covariates_are_dropped_and_named(study):
    extended = study.covar.assign(months=12 * study.covar.age, always=1, planet="Earth")
    extended.to_csv(study.directory / "covar.tsv", index=False)
    assert_right(study)
    lines = [line for line in logged(study).splitlines() if "constant" in line or "collinear" in line]
    assert all(name in " ".join(lines) for name in ("months", "always", "planet"))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (lambda study: 3.5, "is constant"),
        (lambda study: np.nan, "has no values"),
        (lambda study: ROWS % 2 + 1, "--allow-binary"),
        (lambda study: np.where(ROWS == 0, 7, ROWS % 2), "--allow-binary"),
        (lambda study: np.where(ROWS < 6, ROWS**2, np.nan), "too few"),
        (lambda study: 2 * study.covar.age - study.covar.pc, "wholly"),
        (lambda study: "fasted", "--pheno-name"),
    ],
)
def test_an_unfit_trait_stops_the_run_before_the_scan(study, values, cause):
    study.pheno["second"] = values(study)
    study.covar.loc[0, "pc"] = np.nan
    message = refused(study.write())
    assert "second" in message and cause in message
    assert not (study.directory / "refused" / "variants").exists()


def test_allow_binary(study):
    study.pheno["normal"] = (study.pheno.normal > study.pheno.normal.median()) + 1
    assert_right(study.write(), "--allow-binary")


def test_one_file_for_traits_and_covariates(study):
    path, out = study.directory / "both.csv", study.directory / "out"
    study.pheno.merge(study.covar).to_csv(path, index=False)
    both = ["scan", "--bfile", study.prefix, "--pheno", path, "--covar", path, "--out", out]
    assert "--pheno-name and --covar-name" in refusal(*both, "--pheno-name", "normal", status=2)
    assert "in both" in refusal(*both, "--pheno-name", "pc", "--covar-name", "age-clinic", status=2)
    succeed(*both, "--pheno-name", "normal", "--covar-name", "age,pc,clinic", "--approach", APPROACH)
    naive.assert_accurate(read_results(out), naive.scan(study, "normal", APPROACH))


def test_a_range_of_columns(study):
    study.covar.assign(**{"age-pc": ROWS}).to_csv(study.directory / "covar.tsv", index=False)
    assert_right(study, "--covar-name", "age-clinic")
    assert "right to left" in refused(study, "--covar-name", "clinic-age")
    assert "numeric: age-pc\n" in logged(study, "--covar-name", "age-pc")


def test_unknown_names(study):
    assert "did you mean 'normal'?" in refused(study, "--pheno-name", "Normal")
    assert "it has 'FID', 'IID', 'age'" in refused(study, "--covar-name", "weight")
    assert "did you mean 'clinic'?" in refused(study, "--categorical", "clinics")
    assert "not among the covariates" in refused(
        study, "--covar-name", "pc", "--categorical", "age", status=2
    )
    assert "no column 'ward'" in refused(study, "--rank-within", "ward")


def test_a_repeated_column_name_matters_only_if_it_is_used(study):
    study.pheno.assign(a=1, b=2).rename(columns={"b": "a"}).to_csv(study.directory / "pheno.tsv", index=False)
    assert "columns 4 and 5 are both named 'a'" in refused(study)
    assert_right(study, "--pheno-name", "normal")


def in_line(number, old, new):
    def change(content):
        lines = content.split(b"\n")
        lines[number - 1] = lines[number - 1].replace(old, new, 1)
        return b"\n".join(lines)

    return change


FAULTS = {
    "line 1: no header with a column IID": in_line(1, b"IID", b"person"),
    "line 1: a title or row is above the header on line 2": lambda content: b"f\ts\t1\t2\teast\n" + content,
    "UTF-16": lambda content: content.decode().encode("utf-16"),
    "line 1: has zero bytes, as UTF-16": lambda content: content.decode().encode("utf-16-le"),
    "line 90: the encoding is not UTF-8": in_line(90, b"s", b"\xe9"),
    "line 2: 6 cells where the header has 5": lambda content: content.replace(b"\t", b",").replace(
        b".", b","
    ),
    "decimal comma": lambda content: content.replace(b"\t", b";").replace(b".", b","),
    "line 90: 4 cells where the header has 5": in_line(90, b"\t", b""),
    "line 90: 6 cells where the header has 5": in_line(90, b"\t", b"\t\t"),
    "line 90: a quote is not closed": in_line(90, b"f", b'"f'),
    "line 90: the sample ID is empty": in_line(90, b"s88", b""),
    "column 3 has values and no name": in_line(1, b"age", b""),
    "gzip data are damaged or cut short": lambda content: gzip.compress(content)[:-30],
    "a header and no rows": lambda content: content.split(b"\n")[0],
    "is empty": lambda content: b"\n",
    "line 122: longer than the limit": lambda content: gzip.compress(
        content + b"x" * (MAX_LINE_LENGTH + 1), 1
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_file_is_refused_with_its_cause(study, cause):
    path = study.directory / "covar.tsv"
    path.write_bytes(FAULTS[cause](path.read_bytes()))
    message = refused(study)
    assert "covar.tsv" in message and cause in message


def test_stray_quotes_in_an_unused_column_swallow_no_rows(study):
    lines = (study.directory / "pheno.tsv").read_text().splitlines()
    notes = {0: "note", 90: '"tall', 93: 'short"'}
    content = "".join(f"{line}\t{notes.get(index, 'x')}\n" for index, line in enumerate(lines))
    (study.directory / "pheno.tsv").write_text(content)
    assert "line 91: a quote is not closed" in refused(study, "--pheno-name", "normal")


def test_a_workbook_and_an_absent_file(study):
    with zipfile.ZipFile(study.directory / "pheno.tsv", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    assert "Excel workbook" in refused(study)
    (study.directory / "pheno.tsv").unlink()
    assert "pheno.tsv" in refused(study)


@pytest.mark.parametrize(("name", "limit"), [("pheno.tsv", MAX_TRAITS), ("covar.tsv", MAX_COVARIATE_COLUMNS)])
def test_too_many_columns(study, name, limit):
    names = [f"c{index}" for index in range(limit + 1)]
    (study.directory / name).write_text(f"IID {' '.join(names)}\ns0{' 1' * len(names)}\n")
    assert f"past the limit of {limit:,}" in refused(study)


def test_levels_count_towards_the_limit(tmp_path):
    study = make_study(tmp_path, samples=MAX_COVARIATE_COLUMNS + 10, variants=2)
    assert "'pc' has 2,010 levels" in refused(study, "--categorical", "pc")


def test_group_columns_are_not_default_traits_and_random_effects_are_not_covariates(study):
    study.pheno["ward"] = ROWS % 2
    study.covar["household"] = [f"h{row // 3}" for row in ROWS]
    study.pheno["normal"] += np.random.default_rng(0).normal(size=40)[ROWS // 3]
    found = study.write().scan("--rank-within", "ward", "--random-effect", "household")
    assert set(found.trait) == {"normal"}
    assert "household" not in str(read_record(study.directory / "out")["samples"]["covariates"])


def test_rescaled_ranks_imply_the_variance_group(study):
    options = ["--rank-within", "clinic", "--rescale", "residual-sd"]
    implied = study.scan(*options)
    assert implied.equals(study.scan(*options, "--variance-group", "clinic"))
    assert "implies --variance-group clinic" in refused(study, *options, "--variance-group", "age", status=2)
