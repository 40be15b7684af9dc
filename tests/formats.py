"""Studies in each genotype format, converted by PLINK 2 or written by hand."""

import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
from bgen import BgenReader, BgenWriter

from gwas2stage.genotypes.formats import open_genotypes
from gwas2stage.options.genotypes import GenotypeOptions
from tests.support import plink2

VCF_HEADER = """##fileformat=VCFv4.2
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
"""
DS_HEADER = '##FORMAT=<ID=DS,Number=A,Type=Float,Description="">\n'


def bcftools(*words):
    subprocess.run(["bcftools", *map(str, words)], check=True, capture_output=True)


def write_vcf(path, samples, records):
    """Each record is CHROM, POS, ID, REF, ALT, FORMAT and each sample's cell, in a list or with spaces."""
    rows = [record.split() if isinstance(record, str) else list(map(str, record)) for record in records]
    contigs = "".join(f"##contig=<ID={name}>\n" for name in dict.fromkeys(row[0] for row in rows))
    names = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *samples]
    lines = ["\t".join(row) + "\n" for row in [names, *([*row[:5], ".", ".", ".", *row[5:]] for row in rows)]]
    path.write_text(VCF_HEADER + DS_HEADER * any("DS" in row[5] for row in rows) + contigs + "".join(lines))
    return path


def compress(vcf, kind="vcf.gz", index=None):
    """As vcf.gz, bcf or raw.bcf, with a csi or tbi index or none."""
    path = vcf.with_name(f"{vcf.stem}-{index}.{kind}")
    bcftools("view", "-O", {"vcf.gz": "z", "bcf": "b", "raw.bcf": "u"}[kind], "-o", f"{path}.part", vcf)
    Path(f"{path}.part").rename(path)
    if index:
        bcftools("index", f"--{index}", path)
    return path


def write_bgen(path, samples, variants, **settings):
    """Each variant is its chromosome, position, alleles, probabilities and keywords. It gets an index."""
    with BgenWriter(path, len(variants[0][3]), samples, **settings) as writer:
        for number, (chromosome, position, alleles, probabilities, keywords) in enumerate(variants):
            values = np.array(probabilities, float)
            writer.add_variant("", f"v{number}", chromosome, position, alleles, values, **keywords)
    return path


def convert(source, directory, dosages):
    """The genotype options of each format, for the PLINK 2 options of one study."""
    directory.mkdir(exist_ok=True)
    pgen, plain = directory / "pgen", ["id-paste=iid", *["vcf-dosage=DS"] * dosages]
    plink2(*source, "--make-pgen", "--out", pgen)
    plink2(*source, "--make-pgen", "vzs", "--out", directory / "zst")
    plink2(*source, "--export", "bgen-1.2", "--out", directory / "last")
    plink2(*source, "--export", "bgen-1.3", "ref-first", "id-paste=iid", "--out", directory / "first")
    plink2(*source, "--export", "vcf", *plain, "--out", directory / "text")
    vcf, last = directory / "text.vcf", ["--sample", directory / "last.sample", "--bgen-ref", "last"]
    with (
        BgenReader(directory / "first.bgen") as reader,
        BgenWriter(directory / "indexed.bgen", len(reader.samples), reader.samples) as writer,
    ):
        for variant in reader:
            writer.add_variant_direct(variant)
    return {
        "pgen": ["--pfile", pgen],
        "pvar.zst": ["--pfile", directory / "zst.pgen"],
        "bgen-1.2-ref-last": ["--bgen", directory / "last.bgen", *last],
        "bgen-1.3-indexed": ["--bgen", directory / "indexed.bgen"],
        "vcf": ["--vcf", vcf],
        "vcf.gz-tbi": ["--vcf", compress(vcf, index="tbi")],
        "bcf-csi": ["--vcf", compress(vcf, "bcf", "csi")],
    }


def opened(threads=2, **options):
    return open_genotypes(GenotypeOptions(**options), threads)


def listing(source, regions=None):
    tables = list(source.variants(regions))
    return pa.concat_tables(tables).to_pandas() if tables else None


def load(**options):
    """A file's variant records, its dosages as (variants, samples), and its samples."""
    with opened(**options) as source:
        variants = listing(source)
        return variants, source.read_dosages(variants.locator.to_numpy()).values, source.samples
