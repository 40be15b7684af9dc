"""The same genes as GTF, GFF3 and BED."""

import gzip
from urllib.parse import quote

import pandas as pd
import pytest

from tests.commands.loci.support import ONE, linked_study, loci_of
from tests.support import refusal

# Counted from 1. The leads are at 10,025,000 and 10,125,000, at 40,250,000, and on X at 10,450,000.
GENES = [
    ("chr1", 10_000_000, 10_025_000, "A,1", "+"),
    ("chr1", 10_125_101, 10_126_000, "=B", "-"),
    ("chr1", 35_000_000, 35_100_000, "FAR", "+"),
    ("chrX", 10_450_001, 10_451_000, "NA", "-"),
]
NOT_CODING = 'chr1\t.\tgene\t10124000\t10126000\t.\t+\t.\tgene_id "L"; gene_type "lncRNA";\n'


def gtf(feature, extra=""):
    lines = (
        f'{c}\tsource\t{feature}\t{s}\t{e}\t.\t{strand}\t.\tgene_id "ENSG{s}"; gene_name "{name}";{extra}\n'
        for c, s, e, name, strand in GENES
    )
    return "#!genome-build none\n" + "".join(lines)


def exons():
    return "".join(
        f'{c}\t.\texon\t{first}\t{first + 9}\t.\t{strand}\t.\ttranscript_id "t{s}"; gene_id "{name}";\n'
        for c, s, e, name, strand in GENES
        for first in (s, e - 9)
    )


FILES = {
    "genes.gtf.gz": gtf("gene", ' gene_type "protein_coding";') + NOT_CODING + gtf("exon"),
    "transcripts.gtf": gtf("transcript") * 2,
    "exons.gtf": exons(),
    "genes.gff3": "##gff-version 3\n"
    + "".join(
        f"{c[3:]}\t.\tgene\t{s}\t{e}\t.\t{strand}\t.\tID=gene:{s};Name={quote(name)}\r\n"
        for c, s, e, name, strand in GENES
    )
    + "##FASTA\n>1\nACGT\n",
    "genes.bed": "track name=genes\n"
    + "".join(f"{c}\t{s - 1}\t{e}\t{n}\t0\t{d}\n" for c, s, e, n, d in GENES),
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    study = linked_study(tmp_path_factory.mktemp("genes"))
    study.scan(*ONE, "--approach", "recommended")
    return study.directory / "out"


@pytest.mark.parametrize("name", FILES)
def test_nearest_genes_and_the_gene_track(out, tmp_path, name):
    if not name.endswith(".bed"):
        pytest.importorskip("gffutils")
    (tmp_path / name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(FILES[name].encode()))
    assert loci_of(out, "--genes", tmp_path / name).nearest_gene[1] == "'=B"
    signals, track = (pd.read_parquet(out / f"loci/{table}.parquet") for table in ("signals", "genes"))
    assert list(signals.id) == ["v5", "v25", "v50", "v90"]
    assert list(signals.nearest_gene) == ["A,1", "=B", "FAR", "NA"]
    assert list(signals.gene_distance) == [0, 101, 5_150_000, 1]
    rows = [(1, *GENES[0][1:]), (1, *GENES[1][1:]), (3, *GENES[3][1:])]
    assert list(track[["locus", "start", "end", "gene", "strand"]].itertuples(index=False)) == rows


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("genes.bed", "1\t5\t9\tA\n1\t5\t9\n", "line 2: a BED file of genes needs"),
        ("genes.bed", "1\t9\t5\tA\n", "line 1: the start and the end"),
        ("genes.bed", "NC_000001.11\t5\t9\tA\n", "names its chromosomes"),
        ("genes.bed", "# nothing\n", "has no gene"),
        ("genes.txt", "1\t5\t9\tA\n", "BED must be named .bed"),
        ("genes.gtf", "1\t.\tgene\tfive\t9\t.\t+\t.\tgene_id A\n", "line 1"),
        ("genes.gtf", "1\t.\tgene\t5\t9\t.\t+\t.\t.\n", "line 1: the gene has none of"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(out, tmp_path, name, text, cause):
    if not name.endswith(".bed"):
        pytest.importorskip("gffutils")
    (tmp_path / name).write_text(text)
    assert cause in refusal("loci", out, "--overwrite", "--genes", tmp_path / name)
