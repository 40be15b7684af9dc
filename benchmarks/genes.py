"""Time gene-based tests beside REGENIE's, and beside `plink2 --glm` on the single variants.

    python -m benchmarks.genes --directory FOLDER [--regenie PROGRAM]

The `sequence` workload is cut into genes of 100 variants, with two masks and three cut-offs. We run every
test in every row. REGENIE runs SKAT-O and ACAT-O at one cut-off, on a twentieth of the genes, so its time
is scaled up.
"""

import shutil
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks import harness

GENE_VARIANTS, PEER_EVERY = 100, 20
CATEGORIES = {"LoF": 0.2, "missense": 0.5, "synonymous": 0.3}


def write_genes(prefix: Path) -> int:
    """Write PREFIX.anno, .masks and, for the peer's share, .setlist. Return the number of genes."""
    records = [line.split() for line in Path(f"{prefix}.bim").read_text().splitlines()]
    chromosomes = [list(own) for _, own in groupby(records, lambda cells: cells[0])]
    genes = [own[at : at + GENE_VARIANTS] for own in chromosomes for at in range(0, len(own), GENE_VARIANTS)]
    drawn = iter(np.random.default_rng(1).choice(list(CATEGORIES), len(records), p=list(CATEGORIES.values())))
    with open(f"{prefix}.anno", "w") as annotations, open(f"{prefix}.setlist", "w") as sets:
        for number, gene in enumerate(genes):
            annotations.writelines(f"{cells[1]} G{number} {next(drawn)}\n" for cells in gene)
            if number % PEER_EVERY == 0:
                sets.write(f"G{number} {gene[0][0]} {gene[0][3]} {','.join(cells[1] for cells in gene)}\n")
    Path(f"{prefix}.masks").write_text("M1 LoF\nM2 LoF,missense\n")
    return len(genes)


def main() -> None:
    parser = harness.parser(__doc__.splitlines()[0], ["sequence"])
    parser.add_argument("--regenie", default=shutil.which("regenie"), help="default: the one on PATH")
    options = parser.parse_args()
    harness.print_header("Genes", "gwas2stage", "plink2 --glm", "Ratio", "REGENIE, scaled", "Ratio")
    for name in options.cases:
        prefix = harness.workload(name, options.directory, options.scale)
        genes, inputs = write_genes(prefix), harness.inputs(prefix)
        masks = ["--anno-file", f"{prefix}.anno", "--mask-def", f"{prefix}.masks"]
        choices = ["--max-maf", "0.01,0.001,singleton", "--approach", "recommended"]
        ours = harness.time_ours(options, "sets", *inputs, *masks, *choices)
        single = harness.time_plink2(options, *inputs)
        cells: list[object] = ["not found", ""]
        if options.regenie:
            command = [options.regenie, "--step", 2, "--bed", prefix, "--ignore-pred", "--bsize", 200, *masks]
            command += [
                "--phenoFile",
                f"{prefix}.pheno.tsv",
                "--covarFile",
                f"{prefix}.covar.tsv",
                "--minMAC",
                1,
            ]
            command += ["--set-list", f"{prefix}.setlist", "--aaf-bins", "0.01,0.001", "--vc-maxAAF", 0.01]
            command += ["--vc-tests", "skato,acato", "--threads", options.threads]
            part = harness.measure([*command, "--out", options.directory / "regenie"])
            peer = harness.Timing(part.seconds * genes / len(range(0, genes, PEER_EVERY)), part.peak_bytes)
            cells = [peer, harness.ratio(peer, ours)]
        harness.print_row(f"{genes:,}", ours, single, harness.ratio(single, ours), *cells)


if __name__ == "__main__":
    main()
