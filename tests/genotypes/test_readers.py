"""Each reader against values written by hand, or drawn at random and written by another program."""

import gzip
import itertools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from bgen import BgenReader
from numpy.testing import assert_allclose, assert_array_equal
from pgenlib import PgenWriter

from gwas2stage.errors import InputError
from gwas2stage.genome import HUMAN
from gwas2stage.genotypes import workers
from gwas2stage.genotypes.bgen import decoding as bgen_decoding
from gwas2stage.genotypes.pgen import header as pgen_header
from gwas2stage.genotypes.selection import within
from gwas2stage.genotypes.source import PackedBlock
from gwas2stage.genotypes.vcf import decoding as vcf_decoding
from gwas2stage.genotypes.vcf import source as vcf
from gwas2stage.options.genotypes import Region
from gwas2stage.samples.ids import FEMALE, MALE, UNKNOWN_SEX
from tests.formats import compress, listing, load, opened, write_bgen, write_vcf
from tests.support import needs, plink2

NA = np.nan
pytestmark = [needs("plink2"), needs("bcftools"), pytest.mark.filterwarnings("error::RuntimeWarning")]


def every_kind(vcf):
    plain_gzip = vcf.with_suffix(".gz")
    plain_gzip.write_bytes(gzip.compress(vcf.read_bytes()))
    windows = vcf.with_suffix(".crlf")
    windows.write_bytes(b"\xef\xbb\xbf" + vcf.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    return [
        vcf,
        plain_gzip,
        windows,
        compress(vcf, index="tbi"),
        compress(vcf, "bcf", "csi"),
        compress(vcf, "raw.bcf"),
    ]


def test_vcf_calls_by_allele_and_ploidy(tmp_path):
    long = "ACGT" * 50
    records = [
        "1 10 plain A G GT 0/0 0|1 1/1 ./. 1|0",
        "1 20 half A G GT ./1 0/. 1/1 . 0/0",
        f"1 30 several A C,{long} GT 1/2 2/2 0/1 2/. 0/2",
        "1 40 . A . GT 0/0 0/0 0/0 0/0 ./.",
        "chrX 10 par A G GT 0/1 0/1 0/1 0/0 ./.",
        "chrX 5000000 mixed A G GT 1 0 0/1 1/1 .",
        "chrM 5 haploid A G,T GT 1 0 2 . 1",
    ]
    expected = [
        [0, 1, 2, NA, 1],
        [NA, NA, 2, NA, 0],
        [1, 0, 1, NA, 0],
        [1, 2, 0, NA, 1],
        [0, 0, 0, 0, NA],
        [1, 1, 1, 0, NA],
        [2, 0, 1, 2, NA],
        [2, 0, 0, NA, 2],
        [0, 0, 2, NA, 0],
    ]
    for path in every_kind(write_vcf(tmp_path / "calls.vcf", "abcde", records)):
        variants, values, samples = load(vcf=path)
        assert_array_equal(values, expected)
        assert list(variants.effect_allele) == ["G", "G", "C", long, ".", "G", "G", "G", "T"]
        assert list(variants.id[2:5]) == ["several", "several", "."] and set(variants.other_allele) == {"A"}
        assert list(variants.base_pair_location[:4]) == [10, 20, 30, 30]
        assert samples.individual.to_pylist() == list("abcde")
        assert list(samples.sex) == [MALE, MALE, FEMALE, FEMALE, UNKNOWN_SEX]


def test_vcf_dosages_are_ds_where_present_and_otherwise_gt(tmp_path):
    records = [
        "1 10 both A G GT:DS 0/0:0.125 ./.:1.999 1/1 0/1:. .:1.3",
        "1 20 calls A G GT 0/1 1/1 ./. 0/0 0/.",
        "1 30 alone A G DS 0.001 . 2.001 1 0",
        "1 40 several A C,T GT:DS 1/2:0.9,1.1 2/2:0,2 0/1 0/0:.,. 0/2:0.1,0.8",
        "1 50 pooled A C,T GT:DS 1/2:2 2/2:2 0/1:1 0/0:0 0/2:1",
        "X 5000000 x1 A G GT:DS 1:0.9 .:0.4 0/1:1.2 0/0:0 0",
        "X 5000001 x2 A G GT:DS 1 0:0 .:1.4 0/1:1 0:0.01",
        "X 5000002 x3 A G GT:DS 1 0 0/0 0/0 0",
    ]
    expected = [
        [0.125, 1.999, 2, 1, 1.3],
        [1, 2, NA, 0, NA],
        [0.001, NA, 2, 1, 0],
        [0.9, 0, 1, 0, 0.1],
        [1.1, 2, 0, 0, 0.8],
        [1, 0, 1, 0, 0],
        [1, 2, 0, 0, 1],
        [1.8, 0.8, 1.2, 0, 0],
        [2, 0, 1.4, 1, 0.02],
        [2, 0, 0, 0, 0],
    ]
    for path in every_kind(write_vcf(tmp_path / "dosages.vcf", "abcde", records)):
        assert_array_equal(load(vcf=path)[1], expected)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("1 7 v A G GT 0/1", "has 10 columns, not 11"),
        ("1 7 v A G GT 0/1 0/1 0/1", "has 12 columns, not 11"),
        ("1 7.5 v A G GT 0/1 0/1", "position"),
        ("1 7 v A G GT 0/1 0/2", "1:7 calls an allele"),
        ("1 7 v A G GT 0/1 0/1/1", "1:7 has a ploidy above 2"),
        ("1 7 v A G GT 0/1 A/G", "1:7 has a malformed"),
        ("1 7 v A G GT:DS 0/1:1 0/1:high", "1:7 has a malformed"),
        ("1 7 v A G GT:DS 0/1:1 0/1:2.5", "1:7 has a DS outside"),
        ("1 7 v A G GT:DS 0/1:1 0/1:-1", "1:7 has a DS outside"),
        ("X 7 v A G GT:DS 0/1:1 1:2", "X:7 has a DS outside"),
        ("X 7 v A G DS 1 1", "X:7 has no GT"),
        ("1 7 v A G GP 30,0,30 0,30,60", "1:7 has neither GT nor"),
    ],
)
def test_a_bad_vcf_record_is_named(tmp_path, capfd, record, cause):
    with pytest.raises(InputError, match=cause):
        load(vcf=write_vcf(tmp_path / "bad.vcf", "ab", ["1 5 good A G GT 0/1 0/0", record]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("keys", ["GT", "GT:DP", "GT:DS", "GT:DP:DS:GP"])
def test_simple_vcf_records_need_no_library(tmp_path, monkeypatch, keys):
    rng = np.random.default_rng(len(keys))
    values = {
        "GT": ["0/0", "0|1", "1/0", "1|1", "./.", ".|."],
        "DP": [".", "7", "120"],
        "GP": [".", "0,0.25,0.75"],
    }
    values["DS"] = [".", "0", "1", "2", "2.000", "1.", *(f"{rng.uniform(0, 2):.{d}f}" for d in range(1, 6))]

    def cell():
        fields = [rng.choice(values[key]) for key in keys.split(":")]
        return ":".join(fields[: rng.choice([1, 2, 4, 4])])

    records = [[1, position, "v", "A", "G", keys, *(cell() for _ in range(37))] for position in range(1, 21)]
    for record in records[::2]:  # Runs of one cell, as at a rare variant.
        start, length = rng.integers(6, 30), rng.integers(2, 40)
        record[start : start + length] = [record[start]] * len(record[start : start + length])
    path = write_vcf(tmp_path / "simple.vcf", map(str, range(37)), records)

    def dosage(cell):
        fields = dict(zip(keys.split(":"), cell.split(":"), strict=False))
        called = NA if "." in fields["GT"] else fields["GT"].count("1")
        return called if fields.get("DS", ".") == "." else float(fields["DS"])

    windows = tmp_path / "windows.vcf"
    windows.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    for name in ("calls", "dosages"):
        monkeypatch.delattr(vcf_decoding, name)
    for text in path, windows, compress(path):
        assert_array_equal(load(vcf=text)[1], [list(map(dosage, record[6:])) for record in records])


@pytest.mark.parametrize("keys", ["GT", "GT:DS"])
def test_an_odd_vcf_cell_is_read_as_the_library_reads_it(tmp_path, monkeypatch, keys):
    cells = [
        "0/.",
        "./1",
        ".",
        "1",
        "0/1/1",
        "0/2",
        "0/10",
        "00/1",
        "0-1",
        "0/1 ",
        "0/1:",
        "0/1:1:1",
        "0/1:.5",
    ]
    cells += [
        f"0/1:{dosage}"
        for dosage in ("1e-3", "0.123456", "2.004", "2.5", "-0", "+1", "..", "1,1", "01", "x", "1x")
        if "DS" in keys
    ]

    def outcomes():
        for cell, last in zip(cells, itertools.cycle(["DS" in keys, "DS" not in keys]), strict=False):
            odd = [1, 7, "v", "A", "G", keys, *[cell, "1/1"][:: -1 if last else 1]]
            path = write_vcf(
                tmp_path / "odd.vcf", "ab", [f"1 5 v A G {keys} 0/0 0/1", odd, f"1 9 v A G {keys} 0/1 ./."]
            )
            try:
                yield load(vcf=path)[1].tobytes()
            except InputError as error:
                yield str(error)

    monkeypatch.setattr(workers, "stop_idle", lambda: None)  # One worker serves all the files.
    quick = list(outcomes())
    monkeypatch.setattr(vcf, "fill_simple", lambda *_: False)
    assert quick == list(outcomes())
    monkeypatch.undo()
    workers.stop_idle()


def test_a_pipe_and_a_vcf_without_records_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in (
        (tmp_path / "pipe", "is a pipe"),
        (write_vcf(tmp_path / "a.vcf", "ab", []), "no variants"),
    ):
        with pytest.raises(InputError, match=cause):
            load(vcf=path)


def test_a_file_name_is_never_a_url_or_an_htslib_directive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "data:,x", "a##idx##b.vcf", "-":
        write_vcf(Path(name), "ab", ["1 5 v A G GT 0/1 1/1"])
        assert_array_equal(load(vcf=name)[1], [[1, 2]])


def test_bgen_by_allele_ploidy_and_phase(tmp_path):
    mixed = {"ploidy": np.array([1, 2, 2], np.uint8)}
    variants = [
        ("1", 1, ["A", "G"], [[0.2, 0.8, 0], [0, 0.4, 0.6], [NA] * 3], {}),
        ("1", 2, ["A", "G"], [[1, 0, 0.2, 0.8], [0, 1, 0, 1], [NA] * 4], {"phased": True}),
        ("1", 3, ["A", "C", "T"], [[0, 0.2, 0, 0, 0.8, 0], [0, 0, 0.4, 0.6, 0, 0], [NA] * 6], {}),
        ("1", 4, ["A", "C", "T"], [[0, 1, 0, 0, 0.2, 0.8], [1, 0, 0, 0, 0, 1], [NA] * 6], {"phased": True}),
        ("X", 5, ["A", "G"], [[0.2, 0.8, NA], [0, 0.4, 0.6], [1, 0, 0]], mixed),
        ("X", 6, ["A", "C", "T"], [[0.2, 0, 0.8, NA, NA, NA], [0, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, 0]], mixed),
        ("X", 7, ["A", "G"], [[0.2, 0.8, NA, NA], [1, 0, 0.4, 0.6], [1, 0, 1, 0]], {"phased": True, **mixed}),
    ]
    copies = [
        {"A": [1.2, 0.4, NA], "G": [0.8, 1.6, NA]},
        {"A": [1.2, 0, NA], "G": [0.8, 2, NA]},
        {"A": [0.2, 0.6, NA], "C": [1, 0.8, NA], "T": [0.8, 0.6, NA]},
        {"A": [0, 1, NA], "C": [1.2, 0, NA], "T": [0.8, 1, NA]},
        {"A": [0.4, 0.4, 2], "G": [1.6, 1.6, 0]},
        {"A": [0.4, 0, 2], "C": [0, 1, 0], "T": [1.6, 1, 0]},
        {"A": [0.4, 1.4, 2], "G": [1.6, 0.6, 0]},
    ]
    path = write_bgen(tmp_path / "a.bgen", list("abc"), variants)
    for ref, others in ("first", slice(1, None)), ("last", slice(-1)):
        found, values, samples = load(bgen=path, bgen_ref=ref)
        assert list(found.effect_allele) == [allele for site in copies for allele in list(site)[others]]
        assert list(found.other_allele[:3]) == (list("AAA") if ref == "first" else list("GGT"))
        assert_array_equal(values, [row for site in copies for row in list(site.values())[others]])
        assert list(samples.sex) == [MALE, FEMALE, FEMALE]


@pytest.mark.parametrize(
    ("bits", "compression"), [(8, "zlib"), (16, "zstd"), (8, None), (16, None), (10, None), (23, "zstd")]
)
def test_bgen_dosages_keep_their_digits(tmp_path, bits, compression):
    whole = 2**bits - 1
    counts = np.random.default_rng(bits).multinomial(whole, [0.002, 0.01, 0.988], 300)
    variants = [("1", 1, ["A", "G"], counts / whole, {"bit_depth": bits})]
    path = write_bgen(tmp_path / "a.bgen", list(map(str, range(300))), variants, compression=compression)
    assert_allclose(load(bgen=path)[1][0], counts @ [0, 1, 2] / whole, 0, 0 if bits in (8, 16) else 4e-7)


@pytest.mark.parametrize("ref", ["first", "last"])
@pytest.mark.parametrize(("bits", "compression"), [(8, "zlib"), (8, "zstd"), (16, "zlib"), (16, "zstd")])
def test_simple_bgen_records_agree_with_the_library(tmp_path, monkeypatch, bits, compression, ref):
    rng = np.random.default_rng(bits)
    probabilities = rng.dirichlet([0.2, 0.2, 0.2], (5, 101))
    probabilities[rng.random((5, 101)) < 0.05] = NA
    variants = [("1", 1, ["AT", "G"], site, {"bit_depth": bits}) for site in probabilities]
    path = write_bgen(tmp_path / "a.bgen", list(map(str, range(101))), variants, compression=compression)
    with BgenReader(path) as reader:
        second = np.array([variant.alt_dosage for variant in reader])
    monkeypatch.delattr(bgen_decoding, "dosages")
    assert_allclose(load(bgen=path, bgen_ref=ref)[1], second if ref == "first" else 2 - second, 0, 4e-7)


def test_bgen_sample_files(tmp_path):
    variants = [("1", 1, ["A", "G"], np.eye(3), {})]
    named, bare = (
        write_bgen(tmp_path / "a.bgen", list("abc"), variants),
        write_bgen(tmp_path / "b.bgen", None, variants),
    )
    sample = tmp_path / "a.sample"
    sample.write_text("ID_1 ID_2 missing sex\n0 0 0 D\nf 007 0 1\nf NA 0 2\n-1 -1 0 NA\n")
    samples = load(bgen=bare, sample=sample)[2]
    assert samples.individual.to_pylist() == ["007", "NA", "-1"] and samples.family[0].as_py() == "f"
    assert list(samples.sex) == [MALE, FEMALE, UNKNOWN_SEX]
    sample.write_text("ID\n0\na\nb\nc\n")
    assert load(bgen=named, sample=sample)[2].individual.to_pylist() == list("abc")
    with pytest.raises(InputError, match="--sample"):
        load(bgen=bare)
    for text, cause in ("0\nb\na\nc", "another order"), ("0\na\nb", "lists 2 samples"), ("a\nb\nc", "line 2"):
        sample.write_text(f"ID\n{text}\n")
        with pytest.raises(InputError, match=cause):
            load(bgen=named, sample=sample)


def write_pvar_and_psam(prefix, samples, alternatives):
    Path(f"{prefix}.psam").write_text("#IID\n" + "".join(f"s{i}\n" for i in range(samples)))
    lines = (f"1\t{j + 1}\tv{j}\tA\t{alleles}\n" for j, alleles in enumerate(alternatives))
    Path(f"{prefix}.pvar").write_text("##note\n#CHROM\tPOS\tID\tREF\tALT\n" + "".join(lines))


@pytest.mark.parametrize(("samples", "variants"), [(20_003, 120), (9, 66_000)])
def test_pgen_calls_in_every_storage(tmp_path, samples, variants):
    rng = np.random.default_rng(samples)
    frequencies = rng.choice([0, 0.0005, 0.03, 0.2, 0.5, 0.999], (variants, 1))
    counts = rng.binomial(2, frequencies, (variants, samples)).astype(np.int8)
    counts[rng.random(counts.shape) < 0.0002] = -9
    counts[1::7, 3:] = counts[::7, 3:][: len(counts[1::7])]  # Stored as differences from their neighbours.
    with PgenWriter(bytes(tmp_path / "a.pgen"), samples, variants, False) as writer:
        writer.append_biallelic_batch(counts)
    write_pvar_and_psam(tmp_path / "a", samples, "G" * variants)
    assert samples < 100 or set(pgen_header.read_header(tmp_path / "a.pgen").types) >= {0, 1, 2, 4, 6}
    with opened(pfile=tmp_path / "a") as source:
        locators = listing(source).locator.to_numpy()
        for rows in np.arange(variants), np.flatnonzero(rng.random(variants) < 0.2):
            block = source.read(locators[rows])
            assert isinstance(block, PackedBlock) and not source.has_dosages
            assert_array_equal(block.unpacked().values, np.where(counts < 0, NA, counts)[rows])


@pytest.mark.parametrize("dosages", [False, True])
def test_pgen_multiallelic_calls_are_split(tmp_path, dosages):
    with PgenWriter(bytes(tmp_path / "a.pgen"), 4, 3, False, 4, dosage_present=dosages) as writer:
        writer.append_alleles(np.array([1, 2, 3, 3, 0, 1, 0, 2], np.int32), allele_ct=4)
        writer.append_alleles(np.array([1, 1, 0, 1, -9, -9, 0, 0], np.int32), allele_ct=3)
        if dosages:
            writer.append_dosages(np.array([0.75, 2, 0, -9]))
        else:
            writer.append_biallelic(np.array([1, 2, 0, -9], np.int8))
    write_pvar_and_psam(tmp_path / "a", 4, ["C,G,T", "C,G", "T"])
    variants, values, _ = load(pfile=tmp_path / "a")
    assert list(variants.effect_allele) == list("CGTCGT") and not variants.unreadable.any()
    assert list(variants.base_pair_location) == [1, 1, 1, 2, 2, 3]
    last = [0.75 if dosages else 1, 2, 0, NA]
    assert_array_equal(values, [[1, 0, 1, 0], [1, 0, 0, 1], [0, 2, 0, 0], [2, 1, NA, 0], [0, 0, NA, 0], last])
    write_pvar_and_psam(tmp_path / "a", 4, ["C", "C,G", "T"])
    with pytest.raises(InputError, match="ALT alleles of 'v0'"):
        load(pfile=tmp_path / "a")


def test_pgen_multiallelic_dosages_are_marked_unreadable(tmp_path):
    with PgenWriter(bytes(tmp_path / "a.pgen"), 3, 2, False, dosage_present=True) as writer:
        writer.append_dosages_batch(np.array([[0.25, 1.5, 2], [0.25, -9, 2]]))
    write_pvar_and_psam(tmp_path / "a", 3, ["C,T", "G"])
    variants, values, _ = load(pfile=tmp_path / "a")
    assert list(variants.unreadable) == [True, True, False]
    assert_array_equal(values, [[NA] * 3, [NA] * 3, [0.25, NA, 2]])


def test_pgen_with_fixed_width_records_and_plink1_companions(study):
    prefix = study.directory / "fixed"
    plink2("--bfile", study.prefix, "--make-pgen", "format=2", "--out", prefix)
    Path(f"{study.prefix}.bim").replace(f"{prefix}.pvar")
    Path(f"{study.prefix}.fam").replace(f"{prefix}.psam")
    variants, values, samples = load(pfile=prefix)
    assert_array_equal(values, study.genotypes.T)
    assert set(variants.effect_allele) == {"A"} and list(variants.base_pair_location) == list(
        study.bim.position
    )
    assert list(samples.sex) == list(study.fam.sex)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Indexed files of many blocks, with sites that share a position, and their dosages."""
    directory, rng = tmp_path_factory.mktemp("wide"), np.random.default_rng(3)
    samples, counts = [f"s{i}" for i in range(300)], rng.integers(0, 3, (1500, 300))
    chromosomes = np.repeat(["chr2", "chr10", "chr1"], [900, 100, 500]).tolist()
    positions = np.concatenate(
        [np.sort(rng.integers(1, 3000, size)) * 1024 for size in (900, 100, 500)]
    ).tolist()
    cells = np.array(["0/0", "0/1", "1/1"])[counts].tolist()
    noise = rng.bytes(1500 * 300).hex()  # Keeps the index from merging its bins.
    records = [
        [
            chromosomes[j],
            positions[j],
            noise[600 * j : 600 * j + 600],
            "A" * (1 + j % 50 // 49 * 9000),
            "G",
            "GT",
            *cells[j],
        ]
        for j in range(1500)
    ]
    vcf = write_vcf(directory / "wide.vcf", samples, records)
    sites = [(chromosomes[j], positions[j], ["A", "G"], np.eye(3)[counts[j]], {}) for j in range(1500)]
    files = {
        "tbi": {"vcf": compress(vcf, index="tbi")},
        "csi": {"vcf": compress(vcf, index="csi")},
        "bcf": {"vcf": compress(vcf, "bcf", "csi")},
        "bgi": {"bgen": write_bgen(directory / "wide.bgen", samples, sites)},
    }
    return files, counts


@pytest.mark.parametrize("kind", ["tbi", "csi", "bcf", "bgi"])
def test_an_index_gives_just_the_region_and_even_shards(wide, kind):
    (files, counts), rng = wide, np.random.default_rng(0)
    with opened(**files[kind]) as source:
        whole = listing(source)
    with opened(**files[kind]) as source:
        for _ in range(8):
            ends = np.sort(rng.choice(whole.base_pair_location, (3, 2)) + rng.integers(-1, 2, (3, 2)))
            regions = [Region(rng.choice(["2", "CHR1", "10"]), *pair) for pair in ends.tolist()]
            rows = np.flatnonzero(within(pa.table(whole), regions, HUMAN))
            found = listing(source, regions)
            pd.testing.assert_frame_equal(found, whole.iloc[rows].reset_index(drop=True))
            assert_array_equal(source.read_dosages(found.locator.to_numpy()[::5]).values, counts[rows[::5]])
        assert listing(source, [Region("7")]) is None
        for parts in 1, 4, 50:
            shards = [listing(source, regions) for regions in source.split(parts)]
            assert len(shards) == parts
            pd.testing.assert_frame_equal(pd.concat(shards, ignore_index=True), whole)
            assert parts > 4 or max(map(len, shards)) < 1.4 * len(whole) / parts
        with ThreadPoolExecutor(3) as pool:
            blocks = pool.map(source.read_dosages, np.array_split(whole.locator.to_numpy(), 12))
            assert_array_equal(np.concatenate([block.values for block in blocks]), counts)


@pytest.mark.parametrize("kind", ["tbi", "bcf", "bgi"])
def test_an_index_of_another_file_is_not_used(wide, tmp_path, kind):
    [(option, indexed)] = wide[0][kind].items()
    if kind == "bgi":
        path = write_bgen(tmp_path / "a.bgen", list("abc"), [("chr1", 5, ["A", "G"], np.eye(3), {})])
    else:
        vcf = write_vcf(tmp_path / "a.vcf", "abc", ["chr1 5 v A G GT 0/0 0/1 1/1"])
        path = compress(vcf, "bcf" if kind == "bcf" else "vcf.gz")
    [index] = indexed.parent.glob(f"{indexed.name}.*")
    for content in index.read_bytes(), index.read_bytes()[:40]:
        Path(f"{path}{index.suffix}").write_bytes(content)
        with opened(**{option: path}) as source:
            assert source.split(2) is None
            assert list(listing(source, [Region("1")]).base_pair_location) == [5]


def test_a_corrupt_block_inside_a_region_is_an_error(wide, tmp_path):
    original = wide[0]["tbi"]["vcf"]
    damaged = bytearray(original.read_bytes())
    damaged[len(damaged) // 3] ^= 1
    (tmp_path / "a.vcf.gz").write_bytes(damaged)
    (tmp_path / "a.vcf.gz.tbi").write_bytes(Path(f"{original}.tbi").read_bytes())
    with opened(vcf=tmp_path / "a.vcf.gz") as source:
        assert len(listing(source, [Region("1")])) == 500
        with pytest.raises(InputError, match="corrupt"):
            listing(source, [Region("2")])


def test_a_worker_that_dies_is_one_line_and_none_outlives_its_source(wide):
    with opened(**wide[0]["bcf"]) as source:
        locators = listing(source).locator.to_numpy()[:5]
        source.read(locators)
        workers._idle[-1]._process.send_signal(signal.SIGKILL)
        with pytest.raises(InputError, match=r"wide-csi.bcf .* stopped by signal 9$"):
            source.read(locators)
        assert len(source.read(locators)) == 5
        process = workers._idle[-1]._process
    assert process.poll() is not None


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_need_no_main_guard_and_leave_with_a_killed_parent(wide, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, pathlib, sys\n"
        "from gwas2stage.genotypes import workers\n"
        "from gwas2stage.genotypes.vcf.source import VcfSource\n"
        "source = VcfSource(pathlib.Path(sys.argv[1]), 2)\n"
        "print(workers._idle[0]._process.pid, flush=True)\n"
        f"os.kill(os.getpid(), {signal.SIGKILL:d})\n"
    )
    done = subprocess.run([sys.executable, script, wide[0]["bcf"]["vcf"]], capture_output=True, text=True)
    assert done.stderr == ""
    for _ in range(600):
        if not os.path.exists(f"/proc/{int(done.stdout)}/fd/0"):
            return
        time.sleep(0.1)
    pytest.fail("the worker is still running")
