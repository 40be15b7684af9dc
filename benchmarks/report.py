"""The report of a finished scan, beside PLINK 2's scan itself."""

import sys

from benchmarks import harness


def main() -> None:
    options = harness.parser(__doc__, ["cohort"]).parse_args()
    out = harness.results(options) / "out"
    harness.print_header("Workload", "report", "plink2 --glm", "PLINK 2 / report", "report.html")
    for name in options.cases:
        prefix = harness.workload(name, options.directory, options.scale)
        inputs = harness.inputs(prefix)
        ours = [sys.executable, "-m", "gwas2stage"]
        harness.measure([*ours, "scan", *inputs, "--threads", options.threads, "--out", out, "--overwrite"])
        report = harness.median_run([*ours, "report", out], options.repeats)
        peer = harness.time_plink2(options, *inputs)
        size = (out / "report.html").stat().st_size
        harness.print_row(name, report, peer, harness.ratio(peer, report), f"{size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
