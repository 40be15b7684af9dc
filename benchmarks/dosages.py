"""Time a scan of imputed dosages in each format, beside PLINK 2 reading the same file.

    python -m benchmarks.dosages [pgen] [bgen] [vcf]

20,000 people, 20,000 variants and 12 covariates. The BGEN has UK Biobank's encoding: version 1.2, 8 bits
and zlib. Memory is that of the largest process, which leaves out the workers that decode BGEN and VCF.
"""

import argparse
import multiprocessing
from pathlib import Path

import numpy as np
from pgenlib import PgenWriter

from benchmarks import harness
from benchmarks.workloads import POOL, Workload, write_samples

WORK = Workload(20_000, 20_000, 12)
# For each format: how PLINK 2 writes it, its file's ending, and how PLINK 2 reads it.
EXPORTS = {
    "bgen": (["bgen-1.2", "bits=8", "ref-first"], ".bgen", ["ref-first"]),
    "vcf": (["vcf", "bgz", "vcf-dosage=DS-force"], ".vcf.gz", ["dosage=DS"]),
}


def dosage_pool(rng: np.random.Generator) -> np.ndarray:
    """Genotypes drawn towards their mean, by an amount that differs between variants and between people."""
    shape = POOL, WORK.samples
    frequency = rng.uniform(0.01, 0.5, (POOL, 1))
    genotypes = (rng.random(shape) < frequency).astype(float) + (rng.random(shape) < frequency)
    doubt = rng.random(shape) ** rng.uniform(2, 40, (POOL, 1))
    return (np.round(255 * (genotypes + doubt * (2 * frequency - genotypes))) / 255).astype(np.float32)


def write_pgen(prefix: Path, variants: int) -> None:
    rng = np.random.default_rng(1)
    pool = dosage_pool(rng)
    with PgenWriter(bytes(prefix) + b".pgen", WORK.samples, variants, False, dosage_present=True) as writer:
        for _ in range(variants):
            writer.append_dosages(np.roll(pool[rng.integers(POOL)], rng.integers(WORK.samples)))
    records = (f"{1 + 22 * j // variants}\t{1500 * (j + 1)}\trs{j}\tG\tA\n" for j in range(variants))
    Path(f"{prefix}.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + "".join(records))
    write_samples(str(prefix), WORK, rng)
    Path(f"{prefix}.fam").unlink()
    for table in Path(f"{prefix}.pheno.tsv"), Path(f"{prefix}.covar.tsv"):  # VCF has no FID.
        table.write_text("".join(line.split("\t", 1)[1] for line in table.read_text().splitlines(True)))
    Path(f"{prefix}.psam").write_text("#IID\n" + "".join(f"s{i}\n" for i in range(WORK.samples)))


def genotype_options(
    options: argparse.Namespace, prefix: Path, case: str
) -> tuple[list[object], list[object]]:
    """Ours and PLINK 2's, for a file that is written once."""
    if case == "pgen":
        return ["--pfile", prefix], ["--pfile", prefix]
    export, ending, modifiers = EXPORTS[case]
    if not Path(f"{prefix}{ending}").exists():
        words = ["--pfile", prefix, "--export", *export, "--out", prefix]
        harness.measure([options.plink2, *words])
    ours = [f"--{case}", f"{prefix}{ending}"]
    if case == "vcf":
        return ours, [*ours, *modifiers]
    sample = ["--sample", f"{prefix}.sample"]
    return [*ours, *sample], [*ours, *modifiers, *sample]


def main() -> None:
    options = harness.parser(__doc__.splitlines()[0], ["pgen", *EXPORTS]).parse_args()
    variants = round(WORK.variants * options.scale)
    prefix = options.directory / f"dosages-{variants}"
    if not Path(f"{prefix}.psam").exists():
        options.directory.mkdir(parents=True, exist_ok=True)
        # In another process, because a child's peak memory starts at its parent's.
        with multiprocessing.Pool(1) as pool:
            pool.apply(write_pgen, (prefix, variants))
    harness.print_header("Format", "gwas2stage, six approaches", "PLINK 2, one approach", "Ratio")
    for case in options.cases:
        ours, theirs = genotype_options(options, prefix, case)
        harness.warm(prefix)
        mine = harness.time_ours(options, "scan", *ours, *harness.tables(prefix))
        peer = harness.time_plink2(options, *theirs, *harness.tables(prefix))
        harness.print_row(case.upper(), mine, peer, harness.ratio(peer, mine))


if __name__ == "__main__":
    main()
