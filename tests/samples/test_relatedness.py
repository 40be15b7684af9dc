"""Every format of `--grm`, against the matrix that was written."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gwas2stage.arrays import texts
from gwas2stage.errors import InputError
from gwas2stage.samples.cohort import Cohort, Factor, Relatedness
from gwas2stage.samples.ids import unsexed
from gwas2stage.samples.relatedness.formats import open_relatedness, relatedness_files
from gwas2stage.samples.relatedness.memory import refuse_too_many_fits
from tests.samples.support import COUNT, IDS, PAIRS, full, read, write_matrix
from tests.support import make_study, needs, plink2


@pytest.mark.parametrize("ending", ["grm.bin", "grm.sp", "grm.gz", "grm", "rel", "rel.gz", "rel.bin"])
@pytest.mark.parametrize("density", [0.01, 0.5])
def test_matrices_are_matched_by_id_and_held_in_the_cheaper_form(tmp_path, ending, density):
    rng = np.random.default_rng(0)
    half = np.tril(rng.normal(size=(310, 310)) * (rng.random((310, 310)) < density), -1)
    matrix, people = half + half.T + np.diag(rng.uniform(0.9, 1.1, 310)), rng.permutation(np.arange(7, 310))
    write_matrix(tmp_path / f"k.{ending}", matrix[np.ix_(people, people)], people)
    assert (open_relatedness(tmp_path / "k", IDS).covers == (np.arange(COUNT) >= 7)).all()
    found = read(tmp_path / f"k.{ending}", np.arange(20, COUNT))
    assert isinstance(found, np.ndarray) == (density > 0.1)
    np.testing.assert_allclose(full(found), matrix[20:COUNT, 20:COUNT], rtol=1e-7)


@needs("plink2")
def test_every_layout_of_plink_reads_alike(tmp_path):
    prefix = make_study(tmp_path, samples=40, variants=200).prefix
    plink2("--bfile", prefix, "--bad-freqs", "--make-grm-bin", "--out", tmp_path / "k")
    expected = read(tmp_path / "k.grm.id")
    layouts = [["--make-grm-list"], ["--make-grm-bin", "id-header"], ["--make-grm-bin", "iid-only"]]
    for shape in ("triangle", "square", "square0"):
        layouts += [["--make-rel", shape, *coding] for coding in ([], ["bin"], ["bin4"])]
    for number, layout in enumerate(layouts):
        if "iid-only" in layout:
            fam = pd.read_csv(f"{prefix}.fam", sep=" ", header=None)
            fam[0] = 0
            fam.to_csv(tmp_path / "bare.fam", sep=" ", header=False, index=False)
            layout = [*layout, "--fam", tmp_path / "bare.fam"]  # fmt: skip
        plink2("--bfile", prefix, "--bad-freqs", *layout, "--out", tmp_path / f"k{number}")
        np.testing.assert_allclose(read(tmp_path / f"k{number}"), expected, atol=1e-5, err_msg=str(layout))

    plink2("--bfile", prefix, "--make-king-table", "--make-king", "square", "--out", tmp_path / "k")
    expected = 2 * np.loadtxt(tmp_path / "k.king")
    np.testing.assert_allclose(read(tmp_path / "k.kin0", np.arange(40)), expected, atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        PAIRS + "s1 s0 0.25\ns1 s1 0.5\ns0 stranger 0.25\n",
        "FID1\tID1\tFID2\tID2\tN_SNP\tKinship\nf0\ts0\tf1\ts1\t9\t0.25\nf1\ts1\tf2\ts2\t9\t0.125\n",
        "  FID1 IID1 FID2 IID2 RT PI_HAT\n  f0 s0 f1 s1 UN 0.5\n  f1 s1 f2 s2 UN 0.25\n",
        '\ufeff"ID1","ID2","kin"\r\n"s0","s1",0.25\r\n"s1","s2",0.125\r\n',
    ],
)
def test_pair_lists_give_twice_the_kinship_and_a_unit_diagonal(tmp_path, text):
    (tmp_path / "pairs.txt").write_text(text)
    expected = np.eye(COUNT)
    expected[[0, 1, 1, 2], [1, 0, 2, 1]] = 0.5, 0.5, 0.25, 0.25
    np.testing.assert_array_equal(read(tmp_path / "pairs.txt").toarray(), expected)


def test_both_of_kings_files_are_read_and_families_tell_iids_apart(tmp_path):
    ids = unsexed("study.fam", texts("aabb"), texts("1212"))
    (tmp_path / "king.kin").write_text("FID ID1 ID2 Phi Kinship\nb 1 2 0 0.25\n")
    (tmp_path / "king.kin0").write_text("FID1 ID1 FID2 ID2 Kinship\na 2 b 1 0.125\n")
    expected = [[1, 0, 0, 0], [0, 1, 0.25, 0], [0, 0.25, 1, 0.5], [0, 0, 0.5, 1]]
    for name in ("king.kin0", "king.kin"):
        np.testing.assert_array_equal(read(tmp_path / name, ids=ids), expected)
        assert len(relatedness_files(tmp_path / name)) == 2


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("k.kin0", PAIRS + "s1 s0 0.1\n", "line 4: this pair is listed earlier"),
        ("k.kin0", PAIRS + "s5 s6 NA\n", "line 4: the value is missing"),
        ("k.kin0", PAIRS + "s5 s6 0.99\n", "line 4: this pair is closer than identical twins"),
        ("k.kin0", PAIRS + "s5 s6 high\n", "line 4: .*not a number"),
        ("k.kin0", PAIRS.replace("Kinship", "value"), "Kinship or Relatedness"),
        ("k.kin0", "ID1 ID2 Kinship\n", "lists no pairs"),
        ("k.kin0", "ID1 ID2 Kinship\nx y 0.25\n", "no sample of"),
        ("k.kin0", "s0 s1 0.25\n", "line 1: no header"),
        ("k.grm.sp", "1 1 1\n\n2 2 1\n", "line 3: .*numbered from 0 to 1"),
        ("k.grm.sp", "0 0 1\n1 0 0.5\n", "no diagonal entry for 's1'"),
        ("k.grm.sp", "0 0 1\n1 0 0,5\n", "line 2: .*is not 3 numbers"),
        ("k.grm.sp", "", "is empty"),
        ("k.grm.sp", '"0" "0" "1"\n"1" "1"\n', "line 2: .*is not 3 numbers"),
        ("k.grm.bin", "12345678", "size of 8 bytes"),
        ("k.grm", "1 1 9 1\n2 2 9 1\n2 1 9 0\n", "line 2: the entry of samples 2 and 1"),
        ("k.rel", "1\n", "number of lines"),
        ("k.rel", "1\n0 1\n0 0 1\n", "number of lines"),
        ("k.rel", "1\n0\n", "line 2: .*is not 2 numbers"),
        ("k.rel", "1\nnan 1\n", "entry of 's1' and 's0' is nan"),
        ("other.rel", "1\n", "other.rel.id, which is not there"),
    ],
)
def test_bad_files_are_refused_with_their_cause(tmp_path, name, text, cause):
    for listing in ("k.grm.id", "k.rel.id"):
        (tmp_path / listing).write_text("f0 s0\nf1 s1\n")
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name)


def test_a_prefix_must_name_one_matrix_with_a_sound_list(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "k")
    for ending in ("bin", "sp"):
        write_matrix(tmp_path / f"k.grm.{ending}", np.eye(2), [0, 1])
    with pytest.raises(InputError, match="name the one to use"):
        read(tmp_path / "k")
    for text, cause in [
        ("f0 s0\ns1\n", "line 2"),
        ("f0\ts0\nf1\t\n", "line 2"),
        ("f0 s0\nf0 s0\n", "duplicate"),
        ("#IID\n", "no samples"),
    ]:
        (tmp_path / "k.grm.id").write_text(text)
        with pytest.raises(InputError, match=cause):
            read(tmp_path / "k.grm.bin")


def test_a_dense_matrix_too_large_for_memory_is_refused_before_it_is_read(tmp_path):
    count = 500_000
    ids = unsexed("study.fam", None, texts(map(str, range(count))))
    (tmp_path / "k.grm.id").write_text("\n".join(map(str, range(count))))
    (tmp_path / "k.grm.bin").touch()
    with pytest.raises(InputError, match=r"500,000 samples needs about [\d.]+ TB .*--sparse"):
        read(tmp_path / "k", ids=ids)


def test_the_fits_of_all_traits_must_fit_in_memory_together(monkeypatch):
    monkeypatch.setattr("gwas2stage.samples.relatedness.memory.allowed_memory", lambda: 100 * COUNT**2)
    complete = {f"t{i}": np.zeros(COUNT) for i in range(9)}
    cohort = Cohort(
        np.arange(COUNT), IDS, complete, {}, (), None, None, (), (Relatedness("k", np.eye(COUNT)),), {}
    )
    refuse_too_many_fits(cohort, 5)
    with_gaps = {f"t{i}": np.where(np.arange(COUNT) == i, np.nan, 0) for i in range(9)}
    study = Factor("study", ("a", "b"), np.arange(COUNT) % 2)
    for larger in (replace(cohort, traits=with_gaps), replace(cohort, variance_group=study)):
        with pytest.raises(InputError, match="fewer traits"):
            refuse_too_many_fits(larger, 5)
