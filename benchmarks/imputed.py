"""Time a scan of imputed biobank data, most of whose variants are rare.

    python -m benchmarks.imputed [bgen-zlib] [bgen-zstd] [vcf] [pgen]

100,000 people, 12 covariates and 40,000 variants, or a tenth of those in the VCF. A BGEN or VCF scan is set
beside merely decompressing the file on the same threads, and a PGEN scan beside PLINK 2. The last column
leaves out start-up, which is the time of the same commands on 64 variants.
"""

import argparse
import multiprocessing
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import deflate
import numpy as np
import pyarrow as pa
from pgenlib import PgenWriter

from benchmarks import harness
from benchmarks.workloads import Workload, write_samples

WORK = Workload(100_000, 40_000, 12)
POOL, FEW, VCF_SHARE = 256, 64, 0.1
CASES = {"bgen-zlib": ".zlib.bgen", "bgen-zstd": ".zstd.bgen", "vcf": ".vcf.gz", "pgen": ".pgen"}
IDS = [f"s{i}" for i in range(WORK.samples)]


def imputed_pool() -> np.ndarray:
    """Dosages in 255ths. Frequencies are uniform in their logarithm, from 0.00002 to 0.5.

    Carriers are often uncertain, and as many others have a small dosage.
    """
    rng, pool = np.random.default_rng(1), np.empty((POOL, WORK.samples), np.int16)
    for row, frequency in zip(pool, np.exp(rng.uniform(np.log(2e-5), np.log(0.5), POOL)), strict=True):
        calls = rng.binomial(2, frequency, WORK.samples)
        doubt = np.rint(255 * rng.random(WORK.samples) ** 6 / 2)
        doubt *= rng.random(WORK.samples) < np.where(calls > 0, 0.5, min(2 * frequency, 0.1))
        row[:] = 255 * calls + np.where(calls > 0, -doubt, doubt)
    return pool


def places(variants: int) -> list[tuple[str, int, str, int]]:
    """Each variant's chromosome, position, ID and row of the pool."""
    return [(str(1 + 22 * j // variants), 1500 * (j + 1), f"rs{j}", j % POOL) for j in range(variants)]


def counted(text: str, width: int = 2) -> bytes:
    return len(text).to_bytes(width, "little") + text.encode()


def write_bgen(path: Path, pool: np.ndarray, variants: int, codec: str) -> None:
    bodies = []
    for row in pool:
        pairs = np.column_stack([np.maximum(255 - row, 0), 255 - abs(row - 255)]).astype(np.uint8)
        plain = struct.pack("<IHBB", len(IDS), 2, 2, 2) + b"\2" * len(IDS) + b"\0\10" + pairs.tobytes()
        stored = deflate.zlib_compress(plain) if codec == "zlib" else pa.compress(plain, codec, asbytes=True)
        bodies.append(struct.pack("<II", len(stored) + 4, len(plain)) + stored)
    names, flags = b"".join(map(counted, IDS)), 2**31 + 8 + (1 if codec == "zlib" else 2)
    with path.open("wb") as file:
        file.write(
            struct.pack(
                "<4I4s3I", 28 + len(names), 20, variants, len(IDS), b"bgen", flags, 8 + len(names), len(IDS)
            )
        )
        file.write(names)
        for chromosome, position, name, row in places(variants):
            file.write(counted("") + counted(name) + counted(chromosome) + struct.pack("<IH", position, 2))
            file.write(counted("G", 4) + counted("A", 4) + bodies[row])


def bgzf(text: bytes) -> bytes:
    members = (deflate.gzip_compress(text[at : at + 65280])[10:] for at in range(0, max(len(text), 1), 65280))
    header = bytes.fromhex("1f8b08040000000000ff060042430200")
    return b"".join(header + struct.pack("<H", len(member) + 17) + member for member in members)


def write_vcf(path: Path, pool: np.ndarray, variants: int) -> None:
    cells = np.array(
        [f"{('0|0', '0|1', '1|1')[round(k / 255)]}:{round(k / 255, 3):g}" for k in range(511)], object
    )
    bodies = [bgzf(("\t".join(cells[row]) + "\n").encode()) for row in pool]
    header = "##fileformat=VCFv4.2\n" + "\t".join(
        ["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *IDS]
    )
    with path.open("wb") as file:
        file.write(bgzf(f"{header}\n".encode()))
        for chromosome, position, name, row in places(variants):
            file.write(
                bgzf(f"{chromosome}\t{position}\t{name}\tG\tA\t.\t.\t.\tGT:DS\t".encode()) + bodies[row]
            )
        file.write(bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000"))


def write_pgen(path: Path, pool: np.ndarray, variants: int) -> None:
    dosages = (pool / 255).astype(np.float32)
    with PgenWriter(bytes(path), len(IDS), variants, False, dosage_present=True) as writer:
        for *_, row in places(variants):
            writer.append_dosages(dosages[row])
    lines = (
        f"{chromosome}\t{position}\t{name}\tG\tA\n" for chromosome, position, name, _ in places(variants)
    )
    path.with_suffix(".pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + "".join(lines))
    path.with_suffix(".psam").write_text("\n".join(["#IID", *IDS, ""]))


def write_inputs(prefix: Path, case: str, paths: dict[int, Path]) -> None:
    if not Path(f"{prefix}.pheno.tsv").exists():
        write_samples(str(prefix), WORK, np.random.default_rng(1))
        for table in Path(f"{prefix}.pheno.tsv"), Path(f"{prefix}.covar.tsv"):  # These formats have no FID.
            table.write_text("".join(line.split("\t", 1)[1] for line in table.read_text().splitlines(True)))
    pool = imputed_pool()
    for variants, path in paths.items():
        if case.startswith("bgen"):
            write_bgen(path, pool, variants, case[-4:])
        else:
            (write_vcf if case == "vcf" else write_pgen)(path, pool, variants)


def decompress_bgen(path: str, threads: int) -> None:
    """Decompress every record with the libraries that a scan uses, and do nothing with it."""
    data = np.memmap(path, mode="r").data
    records, place = [], 4 + struct.unpack_from("<I", data)[0]
    while place < len(data):
        for width in 2, 2, 2:
            place += width + struct.unpack_from("<H", data, place)[0]
        stored, size = struct.unpack_from("<II", data, place + 16)  # After the position and two alleles.
        records.append((data[place + 24 : (place := place + 20 + stored)], size))

    def expand(first: int) -> None:
        for stored, size in records[first::threads]:
            deflate.zlib_decompress(stored, size) if "zlib" in path else pa.decompress(stored, size, "zstd")

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(expand, range(threads)))


def time_pair(options: argparse.Namespace, case: str, path: Path, tables: list[object]) -> list[float]:
    """Our seconds, and the peer's."""
    genotypes = ["--pfile", path.with_suffix("")] if case == "pgen" else [f"--{case.split('-')[0]}", path]
    harness.warm(path.with_suffix(""))
    ours = harness.time_ours(options, "scan", *genotypes, *tables)
    if case == "pgen":
        return [ours.seconds, harness.time_plink2(options, *genotypes, *tables).seconds]
    code = f"from benchmarks.imputed import decompress_bgen as run; run({str(path)!r}, {options.threads})"
    command = (
        ["bgzip", "--test", "-@", options.threads, path] if case == "vcf" else [sys.executable, "-c", code]
    )
    return [ours.seconds, harness.median_run(command, options.repeats).seconds]


def files(options: argparse.Namespace, case: str) -> list[Path]:
    """A file of a few variants, and the whole one. They are written once."""
    variants = round(WORK.variants * options.scale * (VCF_SHARE if case == "vcf" else 1))
    prefix = options.directory / "imputed"
    paths = {count: Path(f"{prefix}-{count}{CASES[case]}") for count in (FEW, variants)}
    if not paths[variants].exists():
        options.directory.mkdir(parents=True, exist_ok=True)
        with multiprocessing.Pool(1) as pool:  # A child's peak memory starts at its parent's.
            pool.apply(write_inputs, (prefix, case, paths))
    return list(paths.values())


def main() -> None:
    options = harness.parser(__doc__.splitlines()[0], list(CASES)).parse_args()
    tables = harness.tables(options.directory / "imputed")
    harness.print_header(
        "Format", "gwas2stage", "Decompressing, or PLINK 2", "Ours over theirs", "After start-up"
    )
    for case in options.cases:
        start, whole = (np.array(time_pair(options, case, path, tables)) for path in files(options, case))
        ratios = (f"{ours / theirs:.2f}" for ours, theirs in (whole, whole - start))
        harness.print_row(case, f"{whole[0]:.2f} s", f"{whole[1]:.2f} s", *ratios)


if __name__ == "__main__":
    main()
