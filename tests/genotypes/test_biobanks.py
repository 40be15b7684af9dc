"""Records of many thousand samples, most of whom carry nothing."""

import os
import struct
import zlib

import deflate
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgenlib import PgenReader, PgenWriter

from gwas2stage.errors import InputError
from gwas2stage.genotypes.vcf.bgzf import BgzfFile
from gwas2stage.genotypes.vcf.line_breaks import unbroken_bytes
from tests.formats import compress, listing, load, opened, write_bgen, write_vcf
from tests.support import needs

PEOPLE = 50_003
IDS = [f"s{number}" for number in range(PEOPLE)]
LONG_ALLELE = "".join(np.random.default_rng(0).choice(list("ACGT"), 150_000))


def imputed(variants=8):
    """Dosages in 255ths, from no carrier to many, with a few missing."""
    rng, shares = np.random.default_rng(1), np.geomspace(1e-6, 0.5, variants)[:, None]
    steps = rng.integers(1, 511, (variants, PEOPLE)) * (rng.random((variants, PEOPLE)) < shares)
    steps[-2] = 510 - steps[-2]
    return np.where(rng.random(steps.shape) < shares / 20, np.nan, steps / 255)


def member(stored):
    start = bytes.fromhex("1f8b08040000000000ff060042430200")
    return start + struct.pack("<H", len(stored) + 25) + stored + bytes(8)


def test_a_member_is_skipped_only_if_it_has_no_line_break():
    rng, skipped = np.random.default_rng(2), []
    for _ in range(1500):
        alphabet = rng.choice(np.arange(24, dtype=np.uint8), rng.integers(1, 24), replace=False)
        text = rng.choice(alphabet, rng.integers(1, 9000), p=rng.dirichlet(np.full(len(alphabet), 0.5)))
        packer = zlib.compressobj(rng.integers(10), wbits=-15, memLevel=rng.integers(1, 10))
        for stored in packer.compress(text) + packer.flush(), deflate.deflate_compress(text, 6):
            size = unbroken_bytes(b"xy" + member(stored) + bytes(64), 2)
            assert size in (0, len(member(stored))) and not (size and 10 in text)
            skipped += [size > 0] * (10 not in text and stored[0] & 7 == 0b101)
    assert len(skipped) > 500 and all(skipped)


def wide_vcf(path, dosages):
    cells = np.where(np.isnan(dosages), "./.:.", np.char.add("0|0:", dosages.round(3).astype(str)))
    alleles = ["G", LONG_ALLELE, *"G" * (len(dosages) - 2)]
    records = [[1, 10 + j, f"v{j}", "A", alleles[j], "GT:DS", *row] for j, row in enumerate(cells.tolist())]
    return write_vcf(path, IDS, records), alleles


@needs("bcftools")
def test_a_vcf_is_listed_without_decompressing_its_genotypes(tmp_path, monkeypatch):
    plain, alleles = wide_vcf(tmp_path / "wide.vcf", dosages := imputed())
    for path in plain, (compressed := compress(plain)):
        variants, values, _ = load(vcf=path)
        assert list(variants.effect_allele) == alleles
        assert_allclose(values, dosages.round(3), 0, 1e-12)
    sizes, contents = [], BgzfFile.contents
    monkeypatch.setattr(BgzfFile, "contents", lambda *both: sizes.append(len(x := contents(*both))) or x)
    with opened(vcf=compressed) as source:
        assert list(listing(source).id) == [f"v{j}" for j in range(8)]
    assert sum(sizes) < 0.7 * plain.stat().st_size


@pytest.mark.parametrize(("edit", "cause"), [(b"", "no line break"), (b"\t0|0:0\n", "50,013 columns")])
def test_the_end_of_a_long_vcf_record_is_checked(tmp_path, edit, cause):
    path, _ = wide_vcf(tmp_path / "wide.vcf", imputed(3))
    path.write_bytes(path.read_bytes()[:-1] + edit)
    with pytest.raises(InputError, match=cause):
        load(vcf=path)


def test_a_vcf_that_shrinks_after_it_was_listed(tmp_path):
    path, _ = wide_vcf(tmp_path / "wide.vcf", imputed(3))
    with opened(vcf=path) as source:
        locators = listing(source).locator.to_numpy()
        os.truncate(path, path.stat().st_size // 2)
        with pytest.raises(InputError, match="truncated"):
            source.read(locators)


@pytest.mark.parametrize(("bits", "compression"), [(8, "zlib"), (16, "zstd")])
def test_a_bgen_gives_its_dosages(tmp_path, bits, compression):
    dosages = imputed()
    probabilities = np.stack(
        [np.maximum(1 - dosages, 0), 1 - abs(dosages - 1), np.maximum(dosages - 1, 0)], 2
    )
    alleles = ["G", LONG_ALLELE, *"GGGGGG"]
    records = [("1", 1 + j, ["A", alleles[j]], p, {"bit_depth": bits}) for j, p in enumerate(probabilities)]
    variants, values, _ = load(bgen=write_bgen(tmp_path / "a.bgen", IDS, records, compression=compression))
    assert list(variants.effect_allele) == alleles
    assert_allclose(values, dosages, 0, 1e-4 if bits == 16 else 1e-12)


def test_a_pgen_s_lists_of_carriers_give_what_its_whole_rows_do(tmp_path):
    dosages, path = np.nan_to_num(imputed(), nan=-9).astype(np.float32), tmp_path / "a.pgen"
    with PgenWriter(bytes(path), PEOPLE, 8, False, dosage_present=True) as writer:
        writer.append_dosages_batch(dosages)
    path.with_suffix(".psam").write_text("\n".join(["#IID", *IDS]))
    path.with_suffix(".pvar").write_text("".join(f"1 v{j} 0 {j + 1} A G\n" for j in range(8)))
    with PgenReader(bytes(path)) as reader:
        assert 4 < sum(map(reader.has_sparse_dosages, range(8))) < 8
        reader.read_dosages_range(0, 8, dosages)
    assert_array_equal(load(pfile=path)[1], np.where(dosages == -9, np.nan, dosages))


def test_a_block_that_spans_files_keeps_its_lists(tmp_path):
    dosages = np.nan_to_num(imputed())[:, :300]
    probabilities = np.stack(
        [np.maximum(1 - dosages, 0), 1 - abs(dosages - 1), np.maximum(dosages - 1, 0)], 2
    )
    paths = [
        write_bgen(
            tmp_path / f"{name}.bgen",
            IDS[:300],
            [(name, 1 + j, ["A", "G"], probabilities[j], {}) for j in own],
        )
        for name, own in {"1": range(6), "2": [6], "3": [7]}.items()
    ]
    with opened(bgen=paths) as source:
        block = source.read(listing(source).locator.to_numpy())
    assert block.lists is not None
    assert_allclose(block.values, dosages, 0, 1e-12)
