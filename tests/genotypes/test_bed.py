"""BED, BIM and FAM files as people have them."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gwas2stage.errors import InputError
from gwas2stage.genotypes import records
from tests.formats import listing, opened
from tests.support import (
    assert_same_results,
    invoke,
    make_study,
    needs,
    plink2,
    read_results,
    refusal,
    succeed,
)

BOLT_EXAMPLE = Path("/usr/share/doc/bolt-lmm/examples/examples.tar.xz")
SPELLINGS = {
    "spaces": lambda text: text.replace("\t", " "),
    "aligned": lambda text: "  " + text.replace("\t", "   ").replace("\n", " \t\n "),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": lambda text: text.rstrip(),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "extra columns": lambda text: text.replace("\n", " 1.5 x\n"),
}


def edit(study, ending, change):
    path = study.prefix.with_suffix(ending)
    path.write_bytes(change(path.read_bytes()))


def refused(study):
    message = refusal("scan", *study.inputs, "--out", study.directory / "refused")
    assert not (study.directory / "refused").exists()
    return message


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_clean_result(study, spelling):
    clean = study.scan()
    for ending in (".bim", ".fam"):
        edit(study, ending, lambda data: SPELLINGS[spelling](data.decode()).encode())
    pd.testing.assert_frame_equal(study.scan(), clean)


def test_records_come_out_as_they_went_in(study):
    clean = study.scan()
    study.bim = study.bim.astype({"position": str})
    study.bim.loc[:4, "position"] = ["0", "-5", "1e+05", "248956421", "4000000001"]
    study.bim.loc[:4, "chromosome"] = ["0", "chr1", "01", "chrUn_KI270742v1", "22"]
    study.bim.loc[:4, "id"] = [".", ".", "NA", "007", "rs1;rs2"]
    study.bim.loc[:2, ["effect", "other"]] = [["ACGT" * 500_000, "T"], ["-", "<DEL>"], ["0", "é"]]
    found = study.write().scan()
    assert list(found.base_pair_location[:5]) == [0, -5, 100_000, 248_956_421, 4_000_000_001]
    written = found[["chromosome", "id", "effect_allele", "other_allele"]][:60].to_numpy()
    assert (written == study.bim[["chromosome", "id", "effect", "other"]].to_numpy()).all()
    np.testing.assert_array_equal(found.beta, clean.beta)


def test_a_prefix_may_have_its_ending_or_dots(study):
    clean = study.scan()
    for ending in (".bed", ".bim", ".fam"):
        study.prefix.with_suffix(ending).rename(study.directory / f"v1.2{ending}")
    for name in ("v1.2", "v1.2.bed"):
        succeed(
            "scan", "--bfile", study.directory / name, *study.tables, "--out", study.directory / name[::-1]
        )
        pd.testing.assert_frame_equal(read_results(study.directory / name[::-1]), clean)


@pytest.mark.parametrize(
    ("ending", "change", "cause"),
    [
        (".bed", lambda data: b"PK" + data[2:], "study.bed: not a PLINK 1 BED file"),
        (".bed", lambda data: b"", "study.bed: not a PLINK 1 BED file"),
        (".bed", lambda data: data[:2] + b"\0" + data[3:], "sample-major"),
        (".bed", lambda data: data[:-1], "3,062 bytes, but the 60 variants of study.bim and 203 samples"),
        (".bed", lambda data: data[:-51], "need 3,063"),
        (".bim", lambda data: data.partition(b"\n")[2], "the 59 variants"),
        (".bim", lambda data: data.replace(b"1260", b"1,260"), "study.bim, line 3: the position '1,260'"),
        (".bim", lambda data: data.replace(b"1260", b"12.5"), "line 3: the position '12.5'"),
        (".bim", lambda data: data.replace(b"v7\t", b"v 7\t"), "study.bim, line 8: 7 fields where 6"),
        (".bim", lambda data: data.replace(b"v7\t", b"\t"), "study.bim, line 8: 5 fields where 6"),
        (".bim", lambda data: data.decode().encode("utf-16"), "line 1: not UTF-8"),
        (".fam", lambda data: data.split(b"\n", 4)[4], "199 samples"),
        (".fam", lambda data: b"FID IID PAT MAT SEX PHENO\n" + data, "line 1: a FAM file has no header"),
        (".bim", lambda data: data.replace(b"\tA\t", b'\t"A"\t'), "line 1: its fields are in quotes"),
        (".fam", lambda data: b"\n", "study.fam: no samples"),
    ],
)
def test_bad_files_are_refused_before_any_work(study, ending, change, cause):
    edit(study, ending, change)
    assert cause in refused(study)


def test_a_family_whose_name_starts_with_a_hash_keeps_its_place(study):
    clean = study.scan()
    study.fam.loc[[0, 9], "FID"] = "#1"
    pd.testing.assert_frame_equal(study.write().scan(), clean)


def test_a_lost_fam_line_that_fits_the_size_is_refused(study):
    study.scan()
    edit(study, ".fam", lambda data: data.partition(b"\n")[2])
    assert "restore the line that the FAM file has lost" in refused(study)


@pytest.mark.parametrize("noise", [False, True])
def test_stray_bits_past_the_last_sample_change_nothing(study, noise):
    clean, samples = study.scan(), len(study.genotypes)
    assert samples % 4

    def soil(data):
        rows = np.frombuffer(data, np.uint8, offset=3).reshape(-1, -(-samples // 4)).copy()
        bits = np.random.default_rng(0).integers(0, 256, len(rows), np.uint8) if noise else np.uint8(255)
        rows[:, -1] |= bits << 2 * (samples % 4)
        return data[:3] + rows.tobytes()

    edit(study, ".bed", soil)
    out = study.directory / "soiled"
    assert ("lost a line?" in succeed("scan", *study.inputs, "--quiet", "--out", out).stderr) == noise
    pd.testing.assert_frame_equal(read_results(out), clean)


@pytest.mark.parametrize("seed", range(10))
def test_records_are_split_as_python_splits_them(seed, monkeypatch, tmp_path):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(records, "_READ_BYTES", int(rng.choice([7, 64, 1000])))
    ending = ["\n", "\r\n", "\r"][seed % 3]
    words = ["".join(rng.choice(list("aé1:"), rng.choice([1, 2, 31, 70]))) for _ in range(300)]
    gaps = [rng.choice([" ", "\t", " \t "]) if i % 3 else ending * (1 + i % 2) for i in range(1, 301)]
    text = "".join(word + gap for word, gap in zip(words, gaps, strict=True))[
        : None if seed % 2 else -len(gaps[-1])
    ]
    (tmp_path / "file").write_bytes(text.encode())
    found = [
        (line, [batch.column(index)[row].as_py() for index in range(3)])
        for batch in records.RecordFile(tmp_path / "file", 3).read(lambda batch: batch)
        for row, line in enumerate(batch.lines)
    ]
    assert found == [(number, line.split()) for number, line in enumerate(text.splitlines(), 1) if line]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("word", [b"\xe9", b"caf\xe9"])
def test_a_byte_that_is_not_utf8_is_placed_under_any_line_ending(ending, word, tmp_path):
    (tmp_path / "file").write_bytes(ending.join([b"a", b"", b"b", word]))
    with pytest.raises(InputError, match="line 4: not UTF-8"):
        list(records.RecordFile(tmp_path / "file", 1).read(len))


def test_an_absent_file_is_named(study):
    study.prefix.with_suffix(".bim").unlink()
    assert "study.bim: No such file" in refused(study)


def test_an_endless_line_is_refused(study):
    edit(study, ".bim", lambda data: data + b"A" * (2**26 + 2**21))
    assert "line 61: longer than the limit" in refused(study)


def test_mutated_files_give_a_result_or_one_line(tmp_path):
    study, rng = make_study(tmp_path, samples=30, variants=6), np.random.default_rng(0)
    pieces = [
        b"",
        b"\n",
        b"\r",
        b"\t",
        b" ",
        b"\0",
        b"\xff",
        b"#",
        b"-",
        b"e999",
        b"nan",
        b'"',
        b"X",
        b"9" * 30,
    ]
    outcomes = set()
    for trial in range(50):
        path = study.prefix.with_suffix((".bim", ".fam")[trial % 2])
        original = data = path.read_bytes()
        for place in rng.integers(len(data), size=rng.integers(1, 3)):
            data = data[:place] + pieces[rng.integers(len(pieces))] + data[place + rng.integers(3) :]
        path.write_bytes(data)
        result = invoke(
            "scan", *study.inputs, "--approach", "Resid-Adj", "--quiet", "--out", tmp_path / str(trial)
        )
        assert result.exit_code == 0 or (result.exit_code == 1 and result.stderr.count("Error: ") == 1)
        outcomes.add(result.exit_code)
        path.write_bytes(original)
    assert outcomes == {0, 1}


def split_by_chromosome(study):
    study.bim["chromosome"] = np.repeat(["1", "2", "X"], 20)
    study.genotypes[np.ix_(study.fam.sex == 1, range(40, 60))] //= 2
    study.genotypes[np.ix_(study.fam.sex == 1, range(40, 60))] *= 2
    parts = []
    for name, bim in study.write().bim.groupby("chromosome"):
        part = make_study(study.directory / name)
        part.bim, part.genotypes = bim, study.genotypes[:, bim.index]
        parts.append(part.write())
    return parts, [word for part in parts for word in ("--bfile", part.prefix)]


@pytest.mark.parametrize("kernel", ["packed", "dosage"])
def test_filesets_by_chromosome_are_one_study(study, kernel):
    options = ["--condition", "v25", "--kernel", kernel]
    succeed(
        "scan", *split_by_chromosome(study)[1], *study.tables, *options, "--out", study.directory / "parts"
    )
    assert_same_results(read_results(study.directory / "parts"), study.scan(*options))


def test_a_fileset_given_twice_is_refused(study):
    words = split_by_chromosome(study)[1]
    assert "given twice" in refusal(
        "scan", *words, "--bfile", f"{words[1]}.bed", *study.tables, "--out", study.directory / "o"
    )


def with_samples(part, rows):
    part.fam, part.genotypes = part.fam.iloc[rows], part.genotypes[rows]
    part.write()


@pytest.mark.parametrize(("kernel", "sexed"), [("packed", True), ("dosage", True), ("dosage", False)])
def test_filesets_may_differ_in_their_samples(study, kernel, sexed):
    (parts, words), rng, out = split_by_chromosome(study), np.random.default_rng(0), study.directory / "parts"
    for part, count in zip(parts, (203, 190, 120), strict=True):
        part.fam["sex"] *= sexed
        with_samples(part, rng.permutation(203)[:count])
    options = ["--pheno-name", "skewed", "--approach", "RN-Resid-Adj", "--kernel", kernel, *study.tables]

    def scanned(*given):
        succeed("scan", *given, "--out", out, "--overwrite")
        return read_results(out)

    joined = scanned(*words, *options)
    first, second, x = (scanned("--bfile", part.prefix, *options) for part in parts)
    assert_same_results(joined[:20], first)
    assert_same_results(joined[40:], x)
    # Those whom an autosomal fileset lacks have missing calls there.
    lacking = joined[20:40].reset_index(drop=True)
    assert (lacking.n == 203).all() and (lacking.n_missing == second.n_missing + 13).all()
    np.testing.assert_allclose(lacking.effect_allele_frequency, second.effect_allele_frequency)
    assert (abs(lacking.beta - second.beta) < 0.5 * second.standard_error).all()

    succeed("fit", *words, *options[:4], *study.tables, "--out", study.directory / "null.zip")
    reordered = [*words[2:4], *words[:2], *words[4:], "--null", study.directory / "null.zip"]
    assert_same_results(scanned(*reordered).iloc[np.r_[20:40, :20, 40:60]], joined)


def test_a_fileset_that_lacks_many_needs_its_samples_kept(study):
    parts, words = split_by_chromosome(study)
    with_samples(parts[1], np.arange(100))
    words = ["scan", *words, *study.tables, "--approach", "Resid-Adj", "--out", study.directory / "o"]
    assert "lacks 103 of the 203 analysed samples" in refusal(*words)
    succeed(*words, "--keep", f"{parts[1].prefix}.fam")


def test_a_shard_splits_only_its_own_lines_and_a_sample_of_the_rest(tmp_path, monkeypatch):
    study = make_study(tmp_path, samples=20, variants=3000)
    edit(study, ".bim", lambda data: b"# note\n" + data.replace(b"\n", b"\n\n", 40))
    monkeypatch.setattr(records, "_READ_BYTES", 5000)
    with opened(bfile=study.prefix) as source:
        whole, numbers = listing(source), np.r_[0, 39:45, 1000:1400, 2999]
        found = pa.concat_tables(source.numbered(numbers)).to_pandas()
        pd.testing.assert_frame_equal(found, whole.iloc[numbers].reset_index(drop=True))
        assert source.spread(30)["id"].to_pylist() == list(whole.id[::100])
    edit(study, ".bim", lambda data: data.replace(b"v2999\t", b"v 2999\t"))
    words = ["scan", *study.inputs, "--approach", "Resid-Adj", "--out", tmp_path / "out", "--shard"]
    succeed(*words, "1/2")
    assert "line 3041: 7 fields" in refusal(*words, "2/2")


@needs("plink2")
@pytest.mark.skipif(not BOLT_EXAMPLE.exists(), reason="bolt-lmm-example is not installed")
def test_the_bolt_lmm_example_agrees_with_plink2(tmp_path):
    subprocess.run(["tar", "xf", BOLT_EXAMPLE, "-C", tmp_path], check=True)
    prefix = next(tmp_path.rglob("EUR_subset.bed")).with_suffix("")
    table = f"{prefix}.pheno.covars"
    inputs = ["--bfile", prefix, "--pheno", table, "--pheno-name", "PHENO", "--covar", table]
    inputs += ["--covar-name", "QCOV1,QCOV2,CAT_COV"]
    succeed("scan", *inputs, "--out", tmp_path / "out")
    found = read_results(tmp_path / "out").query("approach == 'Resid-Adj'")
    # PLINK 2 reads -9 and NA in a text column as levels, so it is given only the complete samples.
    cells = pd.read_csv(table, sep=r"\s+", dtype=str, na_values=["-9"])
    cells.dropna()[["FID", "IID"]].to_csv(tmp_path / "keep", sep=" ", index=False, header=False)
    plink2(
        *inputs, "--keep", tmp_path / "keep", "--glm", "hide-covar", "omit-ref", "--out", tmp_path / "peer"
    )
    peer = pd.read_csv(tmp_path / "peer.PHENO.glm.linear", sep="\t")
    complete = (found.n_missing == 0).to_numpy() & peer.P.notna().to_numpy()
    assert (
        len(found) == 54_051
        and complete.sum() > 50_000
        and (found.n.to_numpy() == peer.OBS_CT)[complete].all()
    )
    mine = found[["beta", "standard_error", "p_value"]].to_numpy()[complete]
    np.testing.assert_allclose(mine, peer[["BETA", "SE", "P"]][complete], rtol=2e-5, atol=1e-7)
