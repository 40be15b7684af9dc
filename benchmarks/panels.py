"""Thousands of traits, beside NumPy's product alone, PLINK 2 and tensorQTL; and the cost of --interaction.

    python -m benchmarks.panels --directory DIR [--tensorqtl PYTHON] [CASE...]

PYTHON is an interpreter that has tensorQTL. PLINK 2 and tensorQTL are timed on a share of the work, which is
printed, and their times are scaled up. `--scale` shrinks the variants and `--traits` the traits.
"""

import argparse
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import Timing, inputs, print_row, ratio, time_ours, time_plink2
from benchmarks.workloads import Workload, write_workload

PANELS = {
    "omics": Workload(10_007, 200_000, 16, traits=2_000, missing_traits=0.02),
    "cis": Workload(1_000, 5_000_000, 16, traits=20_000),
    "limit": Workload(500, 2_000, 4, traits=50_000, missing_traits=0.01),
}
RECOMMENDED = ["--approach", "recommended"]
PEER_SHARE = 20
CIS_GAP = 600  # Between variants, as for five million along the human genome.
PRODUCT = """
import sys, time, numpy as np
samples, variants, traits = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
block, outcomes = rng.random((2000, samples), np.float32), rng.random((samples, traits), np.float32)
block @ outcomes
start = time.perf_counter()
for _ in range(10):
    block @ outcomes
print((time.perf_counter() - start) * variants / 20_000)
"""
# It prints the seconds of the pass itself. Reading the inputs is not counted.
TENSORQTL = """
import sys, time, numpy as np, pandas as pd, torch
from tensorqtl import cis, trans
prefix, mode, share, threads, out = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), sys.argv[5]
torch.set_num_threads(threads)
traits, covariates = (pd.read_csv(f"{prefix}.{kind}.tsv", sep="\\t", index_col="IID").iloc[:, 1:]
                      for kind in ("pheno", "covar"))
bim = pd.read_csv(f"{prefix}.bim", sep="\\t", names="chrom id cm pos a b".split(), dtype={"chrom": str})
bim = bim[: len(bim) // share].set_index("id")
rows = np.fromfile(f"{prefix}.bed", np.uint8, len(bim) * -(-len(traits) // 4), offset=3)
calls = np.array([2, -9, 1, 0], np.int8)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3][rows]
calls = pd.DataFrame(calls.reshape(len(bim), -1)[:, : len(traits)], bim.index, traits.index)
start = time.perf_counter()
if mode == "cis":
    places = pd.read_csv(f"{prefix}.cis.tsv", sep="\\t", index_col="trait", dtype={"chr": str})
    places = places[: len(places) // share]
    cis.map_nominal(calls, bim, traits.T.loc[places.index], places, "tensorqtl", covariates_df=covariates,
                    output_dir=out, verbose=False)
else:
    trans.map_trans(calls, traits.T, covariates, pval_threshold=1e-5, maf_threshold=0, verbose=False)
print((time.perf_counter() - start) * share)
"""


def panel(options: argparse.Namespace, name: str, complete: bool = False) -> tuple[Path, Workload]:
    work = PANELS[name]
    work = replace(
        work, variants=round(work.variants * options.scale), traits=round(work.traits * options.traits)
    )
    work = replace(work, missing_traits=0) if complete else work
    prefix = options.directory / f"{name}-{work.variants}-{work.traits}{'-complete' * complete}"
    if not Path(f"{prefix}.pheno.tsv").exists():
        options.directory.mkdir(parents=True, exist_ok=True)
        writer = (
            "from benchmarks.panels import *; write_panel"  # A child's peak memory starts at its parent's.
        )
        harness.measure([sys.executable, "-c", f"{writer}({str(prefix)!r}, {work!r})"])
    harness.warm(prefix)
    return prefix, work


def write_panel(prefix: str, work: Workload) -> None:
    """Write a workload whose variants are CIS_GAP apart, with its traits spread evenly among them."""
    write_workload(prefix, work)
    length = -(-work.variants // 22)
    with open(f"{prefix}.bim", "w") as bim:
        bim.writelines(
            f"{1 + j // length}\trs{j}\t0\t{(1 + j % length) * CIS_GAP}\tA\tG\n" for j in range(work.variants)
        )
    places = np.arange(work.traits) * work.variants // work.traits
    lines = [f"trait{t + 1}\t{1 + j // length}\t{(1 + j % length) * CIS_GAP}\n" for t, j in enumerate(places)]
    Path(f"{prefix}.cis.tsv").write_text("".join(["trait\tchr\tpos\n", *lines]))


def printed_time(options: argparse.Namespace, *command: object) -> Timing:
    environment = harness.ENVIRONMENT | {"OPENBLAS_NUM_THREADS": str(options.threads)}
    done = subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.PIPE, check=True)
    return Timing(float(done.stdout.split()[-1]), 0)


def print_peer(case: str, ours: Timing, peer: Timing) -> None:
    print_row(case, ours, f"{peer.seconds:.1f} s", ratio(peer, ours))


def beside_tensorqtl(options: argparse.Namespace, prefix: Path, mode: str, ours: Timing) -> None:
    if options.tensorqtl:
        words = [prefix, mode, PEER_SHARE, options.threads, options.directory]
        peer = printed_time(options, options.tensorqtl, "-c", TENSORQTL, *words)
        print_peer(f"{mode}, against tensorQTL on 1/{PEER_SHARE} of the variants", ours, peer)


def omics(options: argparse.Namespace) -> None:
    prefix, work = panel(options, "omics")
    ours = time_ours(options, "scan", *inputs(prefix), *RECOMMENDED, "--max-p", 1e-5)
    product = printed_time(options, sys.executable, "-c", PRODUCT, work.samples, work.variants, work.traits)
    print_peer("omics, against NumPy's float32 product alone", ours, product)


def omics_complete(options: argparse.Namespace) -> None:
    prefix, _ = panel(options, "omics", complete=True)
    ours = time_ours(options, "scan", *inputs(prefix), *RECOMMENDED, "--max-p", 1e-5)
    peer = time_plink2(options, *inputs(prefix), "--chr", 1, "--pfilter", 1e-5)
    print_peer("omics-complete, against PLINK 2 on 1/22 of the variants", ours, Timing(22 * peer.seconds, 0))
    beside_tensorqtl(options, prefix, "trans", ours)


def cis(options: argparse.Namespace) -> None:
    prefix, _ = panel(options, "cis")
    ours = time_ours(options, "scan", *inputs(prefix), *RECOMMENDED, "--cis", f"{prefix}.cis.tsv")
    print_row("cis", ours, "", "")
    beside_tensorqtl(options, prefix, "cis", ours)


def limit(options: argparse.Namespace) -> None:
    prefix, work = panel(options, "limit")
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, before[1]))
    ours = time_ours(options, "scan", *inputs(prefix), *RECOMMENDED, "--max-p", 1e-5)
    resource.setrlimit(resource.RLIMIT_AS, before)
    print_row(f"{work.traits:,} traits in 6 GB of address space", ours, "", "")


def interaction(options: argparse.Namespace) -> None:
    for name in ("biobank", "cohort", "traits"):
        words = ["scan", *inputs(harness.workload(name, options.directory, options.scale / 2))]
        for approaches in ([], RECOMMENDED):
            plain = time_ours(options, *words, *approaches)
            ours = time_ours(options, *words, *approaches, "--interaction", "age")
            print_row(
                f"{name} {' '.join(approaches)}, against --interaction", plain, ours, ratio(ours, plain)
            )


CASES = {
    "omics": omics,
    "omics-complete": omics_complete,
    "cis": cis,
    "limit": limit,
    "interaction": interaction,
}


def main() -> None:
    parser = harness.parser(__doc__, list(CASES))
    parser.add_argument("--traits", type=float, default=1.0, help="multiplies the trait counts")
    parser.add_argument("--tensorqtl", help="a Python interpreter that has tensorQTL")
    options = parser.parse_args()
    harness.print_header("Case", "gwas2stage", "Peer", "Peer's time over ours")
    for name in options.cases:
        CASES[name](options)


if __name__ == "__main__":
    main()
