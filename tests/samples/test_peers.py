"""Tables, lists, set files and matrices as other programs write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import io, sparse

from gwas2stage.commands.sets.set_file import read_set_file
from gwas2stage.errors import InputError
from gwas2stage.genotypes.bed import BedSource
from gwas2stage.genotypes.sample_files import read_oxford_sample, read_psam
from gwas2stage.samples.ids import FEMALE, MALE
from gwas2stage.samples.matching import match_samples
from tests import naive
from tests.samples.support import (
    APPROACH,
    COUNT,
    PAIRS,
    assert_right,
    full,
    ids_of,
    logged,
    read,
    refused,
    write_matrix,
)
from tests.support import make_study, needs, plink2, read_results, refusal, succeed

ROWS = np.arange(60)


@pytest.fixture
def study(tmp_path):
    study = make_study(tmp_path, samples=len(ROWS), variants=6, frequencies=(0.3, 0.7))
    study.pheno = study.pheno.drop(columns="skewed")
    return study.write()


def save(study, name, frame, head="", sep=" "):
    (study.directory / f"{name}.tsv").write_text(head + frame.to_csv(sep=sep, header=False, index=False))


def pack(path):
    packed = path.with_name(f"{path.name}.zst")
    packed.write_bytes(pa.compress(path.read_bytes(), "zstd", asbytes=True))
    path.unlink()
    return packed


@pytest.mark.parametrize("sep", [" ", "\t", ","])
def test_tables_without_a_header(study, sep):
    save(study, "pheno", study.pheno, sep=sep)
    save(study, "covar", study.covar.assign(unused=ROWS), sep=sep)
    found = study.scan("--approach", APPROACH, "--covar-name", "COVAR1-COVAR3")
    assert set(found.trait) == {"PHENO1"}
    naive.assert_accurate(found, naive.scan(study, "normal", APPROACH))


def test_a_table_without_a_header_must_start_with_fid_and_iid(study):
    study.fam["IID"] = ROWS + 1
    study.write()
    save(
        study, "pheno", pd.DataFrame({"IID": ROWS + 1, "rank": np.roll(ROWS, 5) + 1, "y": study.pheno.normal})
    )
    assert "no header with a column IID" in refused(study)


def test_an_oxford_table_says_what_its_columns_are(study):
    study.covar["wave"] = (ROWS % 3).astype(str)
    both = study.covar.assign(missing=0.01 * (ROWS % 7), normal=study.pheno.normal)
    for name in ("pheno", "covar"):
        save(study, name, both, "ID_1 ID_2 age pc clinic wave missing normal\n0 0 C C D D 0 P\n")
    assert_right(study)


def test_a_tassel_table_says_what_its_columns_are(study):
    study.covar["wave"] = (ROWS % 3).astype(str)
    both = study.covar.drop(columns="FID").assign(normal=study.pheno.normal)
    head = "<Phenotype>\ntaxa covariate covariate factor factor data\nLine age pc clinic wave normal\n"
    for name in ("pheno", "covar"):
        save(study, name, both, head.replace(" ", "\t"), "\t")
    assert_right(study)
    save(study, "pheno", both, head.replace("data", "trait"))
    assert "line 2: this line must give each column's type" in refused(study)


def test_a_sample_called_0_is_not_a_row_of_types(study):
    for table in (study.fam, study.pheno, study.covar):
        table["IID"] = ROWS
    study.covar = pd.DataFrame({"IID": ROWS, "batch": np.array(["B", "C", "D"])[ROWS % 3]})
    assert set(study.write().scan().n) == {len(ROWS)}


def test_the_parents_in_an_rvtests_table_are_not_traits(study):
    frame = study.fam.drop(columns="trait").assign(normal=study.pheno.normal)
    save(study, "pheno", frame, "fid iid fatid matid sex normal\n")
    assert_right(study)


def test_a_table_packed_by_zstd(study):
    path = study.directory / "covar.tsv"
    pack(path).rename(path)
    assert_right(study)
    path.write_bytes(path.read_bytes()[:-20])
    assert "covar.tsv: cannot be read" in refused(study)


def test_lists_follow_the_id_column(study):
    (path := study.directory / "keep.csv").write_text("why,eid\n" + "".join(f"ok,s{i}\n" for i in ROWS[9:]))
    study.pheno.loc[:8, "normal"] = np.nan
    assert_right(study, "--keep", path, "--id-column", "eid")


def test_names_with_commas_can_be_chosen(study):
    names = {"age": "Age, at visit", "clinic": "Clinic, at visit"}
    study.covar.assign(Age=ROWS).rename(columns=names).to_csv(study.directory / "covar.tsv", index=False)
    chosen = "Age, at visit,pc, Clinic, at visit"
    assert_right(study, "--covar-name", chosen, "--categorical", names["clinic"])
    assert "declared both" in refused(study, "--categorical", "Age,pc", "--numeric", "pc", status=2)


def test_the_sex_column_is_not_a_default_trait(study):
    study.pheno["gender"] = study.fam.sex
    assert set(study.write().scan("--sex", "gender").trait) == {"normal"}


@pytest.mark.parametrize(
    ("mine", "theirs", "rows"),
    [
        (["a_1", "b_1", "c_1"], ["b 1", "a 1"], [1, 0, -1]),
        (["b 1", "a 1"], ["a_1", "c_1", "b_1"], [2, 0]),
        (["x_x x_x", "y_y y_y"], ["y", "x"], [1, 0]),
        (["a_1", "1", "2"], ["a 1", "a 2"], [-1, 0, 1]),
    ],
)
def test_joined_names_are_matched_where_the_plain_ones_fail(mine, theirs, rows):
    assert match_samples(ids_of(*mine), ids_of(*theirs)).tolist() == rows


@needs("plink2")
def test_a_vcf_from_plink_matches_the_tables(study):
    plink2("--bfile", study.prefix, "--export", "vcf", "--out", study.prefix)
    out = study.directory / "out"
    succeed("scan", "--vcf", f"{study.prefix}.vcf", *study.tables, "--approach", APPROACH, "--out", out)
    naive.assert_accurate(read_results(out), naive.scan(study, "normal", APPROACH))


def test_ids_respelt_by_r_are_pointed_out(study):
    study.fam.loc[:2, "IID"] = ["B-7", "4007", "_a/b"]
    study.pheno.loc[:2, "IID"] = ["B.7", "X4007", "X_a.b"]
    assert "and 3 in" in logged(study.write())


@pytest.mark.parametrize(
    ("reader", "text"),
    [
        (read_psam, "f a 0 0 1\nf b 0 0 2\n"),
        (read_psam, "##note\n#IID\tSID\tSEX\tbmi\na\t1\tM\tNA\nb 1\tf 2\n"),
        (read_oxford_sample, "sample_id sex case\n0 D B\na M control\nb F case\n"),
        (read_oxford_sample, "ID_1 missing sex bmi\n0 0 D P\na 0 1 NA\nb 0 2 25\n"),
        (read_oxford_sample, "family ID_2 missing sex\n0 0 0 1\nf a 0 male\nf b 0 female\n"),
    ],
)
def test_sample_files_that_their_specifications_allow(tmp_path, reader, text):
    (tmp_path / "samples").write_text(text)
    samples = reader(tmp_path / "samples")
    assert samples.individual.to_pylist() == ["a", "b"] and list(samples.sex) == [MALE, FEMALE]


@pytest.mark.parametrize(("samples", "added"), [(41, 1), (43, 1), (41, 3)])
def test_a_fam_file_with_lines_too_many_is_refused(tmp_path, samples, added):
    study = make_study(tmp_path, samples=samples)
    fam = study.prefix.with_suffix(".fam")
    fam.write_text("".join(f"x x{i} 0 0 1 -9\n" for i in range(added)) + fam.read_text())
    assert "study.fam has a line too many" in refusal("scan", *study.inputs, "--out", tmp_path / "out")


@pytest.mark.parametrize("kind", ["rare variants", "one haplotype"])
def test_a_last_sample_may_really_be_homozygous(tmp_path, kind):
    study = make_study(tmp_path, samples=43, frequencies=(0.98, 0.99))
    if kind == "one haplotype":
        study.genotypes[:] = (np.arange(43) % 3)[:, None]
    study.genotypes[-1] = 2
    assert len(BedSource(study.write().prefix).samples) == 43


def sets_in(tmp_path, text, name="sets.txt"):
    (tmp_path / name).write_text(text)
    return read_set_file(tmp_path / name)


@pytest.mark.parametrize("names", [("A", "B"), ("1", "2"), ("chr1_a", "chr1_b"), ("chr1", "chr2")])
@pytest.mark.parametrize("ids", [("rs1", "rs2", "rs3"), ("7", "8", "9"), ("chr1:5:A:C", "1:6", "1:7")])
@pytest.mark.parametrize(
    "layout",
    [
        "{0} 1 1000 {2},{3}\n{1} 2 4000 {4}\n",
        "{0}\tchr1\t1000\t{2},{3}\n{1}\tX\t4000\t{4}\n",
        "{0}\t1\t1,000\t{2},{3}\n{1}\t2\t4 000\t{4}\n",
        "{0} var {2} {3}\n{0} anno lof lof\n{0} weight 10 1\n{1} var {4}\n{1} anno missense\n",
        "{0} {2} {3}\n{1} {4}\n",
    ],
)
def test_lists_of_ids_whatever_the_names(tmp_path, layout, names, ids):
    sets = sets_in(tmp_path, layout.format(*names, *ids))
    assert sets.variant_ids == {names[0]: [ids[0], ids[1]], names[1]: [ids[2]]} and not sets.regions


@pytest.mark.parametrize("chromosome", ["1", "chr1", "2L", "scaffold_12"])
@pytest.mark.parametrize("names", [("A", "B"), ("7157", "672"), ("A,B", "C")])
def test_intervals_whatever_the_names(tmp_path, chromosome, names):
    sets = sets_in(tmp_path, f"{chromosome}\t0\t50\t{names[0]}\n{chromosome}\t700\t900\t{names[1]}\n")
    assert sets.regions == {names[0]: [(chromosome, 1, 50)], names[1]: [(chromosome, 701, 900)]}


def test_an_ambiguous_set_file_says_what_settles_it(tmp_path):
    text = "1 1 1000 a\n2 1 4000 b\n"
    with pytest.raises(InputError, match="line 1: this may be an interval or IDs"):
        sets_in(tmp_path, text)
    assert sets_in(tmp_path, text, "sets.bed").regions["a"] == [("1", 2, 1000)]
    assert sets_in(tmp_path, text.replace("\n", ",\n")).variant_ids == {"1": ["a"], "2": ["b"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A var a b\nA anno lof\n", "line 2: 1 entries for the 2 variants of 'A'"),
        ("chr1\t0\t1,500\tA\nchr1\t1,200\t4,000\tB\n", "line 1: not a BED interval"),
        ("A var a b\nB c d\n", "line 2: in SAIGE's group file"),
        ("A 1 5 a,b\nB 1 9 c\nC 1 d,e\n", "line 3: not a line of a set list"),
    ],
)
def test_a_line_of_another_layout_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        sets_in(tmp_path, text)


@pytest.fixture
def siblings():
    return np.eye(COUNT) * 0.5 + np.kron(np.eye(COUNT // 3), np.full((3, 3), 0.5))


@pytest.mark.parametrize("symmetry", ["symmetric", "general"])
def test_the_sparse_matrix_of_saige(tmp_path, siblings, symmetry):
    people, path = np.random.default_rng(0).permutation(COUNT), tmp_path / "k.mtx"
    io.mmwrite(path, sparse.coo_array(siblings[np.ix_(people, people)]), symmetry=symmetry)
    (listed := tmp_path / "k.mtx.sampleIDs.txt").write_text("".join(f"s{i}\n" for i in people))
    assert (full(read(path)) == siblings).all()
    lines = path.read_text().splitlines(keepends=True)
    for end, cause in (([], "entries should follow"), (["2 1 0,5"], f"line {len(lines)}: '2 1 0,5' is not")):
        path.write_text("".join(lines[:-1] + end))
        with pytest.raises(InputError, match=cause):
            read(path)
    path.write_text("".join(lines))
    listed.write_text("s0\ns1\n")
    with pytest.raises(InputError, match="has 2 samples"):
        read(path)


@pytest.mark.parametrize("ending", ["grm.sp", "grm", "rel"])
def test_matrices_packed_by_zstd(tmp_path, siblings, ending):
    write_matrix(tmp_path / f"k.{ending}", siblings, range(COUNT))
    pack(tmp_path / f"k.{ending}")
    assert (full(read(tmp_path / "k")) == siblings).all()


def test_both_of_kings_tables_packed_by_zstd(tmp_path):
    (tmp_path / "k.kin0").write_text(PAIRS)
    (tmp_path / "k.kin").write_text("ID1 ID2 Kinship\ns3 s4 0.25\n")
    pack(tmp_path / "k.kin")
    matrix = full(read(pack(tmp_path / "k.kin0")))
    assert (matrix[0, 1], matrix[1, 2], matrix[3, 4]) == (0.5, 0.25, 0.5)
