"""The whole scan, with six approaches and both tests, beside `plink2 --glm` running one approach."""

import argparse
import random
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import inputs, print_row, ratio, tables, time_ours, time_plink2

MAIN = ("biobank", "array", "sequence", "cohort", "traits", "traits-complete", "small")
WINDOWS = "5000,10000,50000"
Words = list[object]


def lines_of(path: str) -> list[str]:
    return Path(path).read_text().splitlines(keepends=True)


def written(path: Path, lines: list[str]) -> Path:
    path.write_text("".join(lines))
    return path


def subset(prefix: Path, scratch: Path) -> tuple[Words, Words]:
    header, *rows = lines_of(f"{prefix}.pheno.tsv")
    pheno = written(scratch / "subset.tsv", [header, *random.Random(1).sample(rows, len(rows) * 6 // 10)])
    words = ["--bfile", prefix, "--pheno", pheno, "--covar", f"{prefix}.covar.tsv"]
    return words, words


def condition(prefix: Path, scratch: Path) -> tuple[Words, Words]:
    words = [*inputs(prefix), "--condition", lines_of(f"{prefix}.bim")[1000].split()[1]]
    return words, words


def chromosome_x(prefix: Path, scratch: Path) -> tuple[Words, Words]:
    """Every other sample becomes a male, and is made homozygous."""
    renamed = scratch / "x"
    written(
        renamed.with_suffix(".bim"), ["X\t" + line.partition("\t")[2] for line in lines_of(f"{prefix}.bim")]
    )
    fam = [
        line.replace("0 -9", f"{1 + index % 2} -9") for index, line in enumerate(lines_of(f"{prefix}.fam"))
    ]
    written(renamed.with_suffix(".fam"), fam)
    haploid = bytes(byte | byte >> 1 & 0b00010001 for byte in range(256))
    with open(f"{prefix}.bed", "rb") as source, open(renamed.with_suffix(".bed"), "wb") as target:
        target.write(source.read(3))
        while block := source.read(2**22):
            target.write(block.translate(haploid))
    words = ["--bfile", renamed, *tables(prefix)]
    return words, words


def extract(prefix: Path, scratch: Path) -> tuple[Words, Words]:
    ids = [line.split()[1] + "\n" for line in lines_of(f"{prefix}.bim")[::100]]
    words = [*inputs(prefix), "--extract", written(scratch / "ids.txt", ids)]
    return words, words


def region(prefix: Path, scratch: Path) -> tuple[Words, Words]:
    theirs = ["--chr", 6, "--from-bp", 1, "--to-bp", 3_000_000]
    return [*inputs(prefix), "--region", "6:1-3000000"], [*inputs(prefix), *theirs]


def plain(prefix: Path, scratch: Path) -> tuple[Words, Words]:
    return inputs(prefix), inputs(prefix)


# A workload, its scale, and what makes our options and PLINK 2's.
CASES: dict[str, tuple[str, float, Callable[[Path, Path], tuple[Words, Words]]]] = {
    **{name: (name, 1, plain) for name in (*MAIN, "samples-500k", "covariates-60", "traits-200")},
    "subset": ("biobank", 1, subset),
    "condition": ("biobank", 1, condition),
    "x": ("biobank", 0.5, chromosome_x),
    "extract": ("biobank", 1, extract),
    "region": ("biobank", 1, region),
}


def compare(options: argparse.Namespace, name: str) -> None:
    workload, scale, make = CASES[name]
    prefix = harness.workload(workload, options.directory, scale * options.scale)
    mine, theirs = make(prefix, options.directory)
    ours, peer = time_ours(options, "scan", *mine), time_plink2(options, *theirs)
    one = time_ours(options, "scan", *mine, "--approach", "recommended")
    earlier = [time_ours(options, "scan", *mine, PYTHONPATH=options.earlier)] if options.earlier else []
    print_row(name, peer, ours, ratio(peer, ours), one, ratio(peer, one), *earlier)
    if name == "sequence":
        words = ["sets", *mine, "--window", WINDOWS]
        sets = time_ours(options, *words)
        earlier = [time_ours(options, *words, PYTHONPATH=options.earlier)] if options.earlier else []
        print_row(f"sets --window {WINDOWS}", peer, sets, ratio(peer, sets), "", "", *earlier)


def compile_kernels(options: argparse.Namespace, **environment: str) -> None:
    """It is done once for each install, and `conditions` times it apart."""
    words = [*inputs(harness.workload("traits", options.directory, 0.001)), "--kernel", "packed"]
    time_ours(options, "scan", *words, **environment)
    time_ours(options, "sets", *words, "--window", WINDOWS, "--max-maf", 0.05, **environment)


def main() -> None:
    parser = harness.parser(__doc__, list(CASES))
    parser.add_argument("--earlier", metavar="DIR", help="a checkout of another version, to time beside this")
    options = parser.parse_args()
    compile_kernels(options)
    if options.earlier:
        compile_kernels(options, PYTHONPATH=options.earlier)
    names = ["Case", "PLINK 2", "Six approaches", "Ratio", "Recommended alone", "Ratio"]
    harness.print_header(*names, *["The other version"] * bool(options.earlier))
    for name in options.cases:
        compare(options, name)


if __name__ == "__main__":
    main()
