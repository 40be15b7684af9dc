"""An index may only make a run faster, and `merge` proves that the shards covered every variant."""

import gzip
import shutil
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from gwas2stage.engine.workspace import Workspace
from gwas2stage.genotypes import sites
from gwas2stage.genotypes.bgen import source as bgen
from gwas2stage.options.run import Shard
from tests.formats import compress, opened, write_bgen, write_vcf
from tests.support import assert_same_results, make_study, needs, read_results, refusal, succeed

pytestmark = needs("bcftools")
NAMES = np.repeat(["chr1", "chr2", "chr3"], 20).tolist()
POSITIONS = [20_000 * (1 + j % 20) for j in range(60)]
ONE = ["--pheno-name", "normal", "--approach", "Resid-Adj", "--threads", "1"]
COMMANDS = {"variants": ["scan"], "sets": ["sets", "--window", "70000", "--max-maf", "0.5"]}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("indexes"), samples=60, missing=0)


def as_bgen(cohort, folder, order=range(60)):
    calls = np.eye(3)[cohort.genotypes.astype(int)]
    variants = [(NAMES[j], POSITIONS[j], ["A", "G"], calls[:, j], {}) for j in order]
    return write_bgen(folder / "a.bgen", list(cohort.fam.IID), variants)


def as_vcf(cohort, folder, rows=range(60), index="tbi"):
    cells = np.array(["0/0", "0/1", "1/1"])[cohort.genotypes.astype(int)]
    ids = [np.random.default_rng(j).bytes(2000).hex() for j in range(60)]  # They fill several gzip members.
    records = [[NAMES[j], POSITIONS[j], ids[j], "A", "G", "GT", *cells[:, j]] for j in rows]
    return compress(write_vcf(folder / "a.vcf", cohort.fam.IID, records), index=index)


def bgi_after(statement, order=range(60)):
    def make(cohort, folder):
        path = as_bgen(cohort, folder, order)
        with closing(sqlite3.connect(f"{path}.bgi")) as index, index:
            index.execute(statement)
        return ["--bgen", path], Path(f"{path}.bgi")

    return make


def tbi_after(change):
    def make(cohort, folder):
        index = Path(f"{as_vcf(cohort, folder)}.tbi")
        index.write_bytes(gzip.compress(change(gzip.decompress(index.read_bytes()))))
        return ["--vcf", index.with_suffix("")], index

    return make


def without_second_contig(data):
    """Its bins and its linear index are both left empty."""
    place, starts = 36 + struct.unpack_from("<I", data, 32)[0], []
    for _ in range(3):
        starts.append(place)
        bins, place = struct.unpack_from("<I", data, place)[0], place + 4
        for _ in range(bins):
            place += 8 + 16 * struct.unpack_from("<I", data, place + 4)[0]
        place += 4 + 8 * struct.unpack_from("<I", data, place)[0]
    return data[: starts[1]] + bytes(8) + data[starts[2] :]


def older_csi(cohort, folder):
    index = Path(f"{as_vcf(cohort, folder, range(30), 'csi')}.csi")
    older = index.rename(folder / "older")
    as_vcf(cohort, folder, index="csi")
    older.replace(index)
    return ["--vcf", index.with_suffix("")], index


FAULTS = {
    "a lost row": bgi_after("DELETE FROM Variant WHERE rsid = 'v27'"),
    "a lost chromosome": bgi_after("DELETE FROM Variant WHERE chromosome = 'chr2'"),
    "another spelling": bgi_after("UPDATE Variant SET chromosome = '0' || substr(chromosome, 4)"),
    "an old position": bgi_after("UPDATE Variant SET position = 390001 WHERE rsid = 'v24'"),
    "a wrong offset": bgi_after("UPDATE Variant SET file_start_position = 7 WHERE rsid = 'v24'"),
    "interleaved": bgi_after("SELECT 1", np.arange(60).reshape(3, 20).T.ravel()),
    "other names": tbi_after(lambda data: data.replace(b"chr2\0chr3", b"chr3\0ctg9")),
    "a lost contig": tbi_after(without_second_contig),
    "an older file's": older_csi,
}


@pytest.mark.parametrize(
    ("fault", "table"),
    [*((fault, "variants") for fault in FAULTS), ("a lost row", "sets"), ("other names", "sets")],
)
def test_a_faulty_index_changes_nothing(cohort, tmp_path, fault, table):
    genotypes, index = FAULTS[fault](cohort, tmp_path)
    words = [*COMMANDS[table], *genotypes, *cohort.tables, *ONE]
    filters = {"region": ["--region", "2:50000-200000"], "chr": ["--chr", "2,3"]}
    for name, given in filters.items():
        succeed(*words, *given, "--out", tmp_path / name)
    for shard in "1/2", "2/2":
        succeed(*words, "--shard", shard, "--out", tmp_path / "shards")
    succeed("merge", tmp_path / "shards")
    index.unlink()
    for name, given in (filters | {"shards": []}).items():
        succeed(*words, *given, "--out", tmp_path / "plain", "--overwrite")
        assert_same_results(read_results(tmp_path / name, table), read_results(tmp_path / "plain", table))


def test_merge_finds_a_variant_that_an_unnoticed_fault_lost(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(bgen, "_LANDMARKS", 1)  # As in a large file, where few records are checked.
    moved = "UPDATE Variant SET chromosome = 'chr1', position = 30000 WHERE rsid = 'v50'"
    genotypes, _ = bgi_after(moved)(cohort, tmp_path)
    for shard in "1/2", "2/2":
        succeed("scan", *genotypes, *cohort.tables, *ONE, "--shard", shard, "--out", tmp_path / "out")
    assert "did not cover a.bgen exactly once" in refusal("merge", tmp_path / "out")


@pytest.mark.parametrize("words", [["scan"], ["scan", "--chr", "1"], COMMANDS["sets"]])
def test_merge_proves_shards_that_are_cut_by_counting(cohort, tmp_path, words):
    for shard in "1/2", "2/2":
        succeed(*words, *cohort.inputs, *ONE, "--shard", shard, "--out", tmp_path)
    workspace = Workspace(tmp_path)
    state = workspace.load(Shard(2, 2))
    for shift in 1, -2:  # A gap, and then an overlap.
        state.coverage[0][1] += shift
        workspace.save(state)
        assert "exactly once" in refusal("merge", tmp_path)


@pytest.mark.parametrize("write", [as_bgen, as_vcf])
def test_an_index_leads_to_the_spread_that_a_listing_gives(cohort, tmp_path, monkeypatch, write):
    monkeypatch.setattr(sites, "_LEAST_SPREAD_BYTES", 1)
    path, option = write(cohort, tmp_path), "bgen" if write is as_bgen else "vcf"
    with opened(**{option: shutil.copy(path, tmp_path / "unindexed")}) as source:
        expected = [source.spread(count) for count in (7, 500)]
    with opened(**{option: path}) as source:
        monkeypatch.setattr(source, "_all_sites", None)
        assert [source.spread(count) for count in (7, 500)] == expected and len(expected[0]) > 1
