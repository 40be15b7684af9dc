"""How much of a scan's work only one thread can do, which is what caps its speed on a large node.

    python -m benchmarks.serial [biobank] [cohort] [traits] [sets] [bgen]

It needs py-spy, which samples each scan twice: the threads at work, and the one that holds the GIL. Work is
serial if it is outside the pools, or if it holds the GIL. Start-up is left out: the imports, the tables and
the null models, none of which grows with the variants. The BGEN file is that of `benchmarks.imputed`.
"""

import argparse
import re
import shutil
import sys
from collections import Counter

from benchmarks import harness, imputed, scan

CASES = ("biobank", "cohort", "traits", "sets", "bgen")
# A stack counts as the first kind whose marks it has. With one thread, shared work runs in its caller.
_KINDS = [
    ("idle", ("<module> (gwas2stage/commands", "wait (threading.py", "sync (", "start_writing_out (")),
    ("pool", ("_Lines.of (", "RecordFile.read.<locals>", "add_tallies.<locals>.concluded (")),
    ("alone", ("engine/loop.py", "engine/finish.py", "_save (", "Plan.__init__", "SiteSource.variants")),
    ("pool", ("engine/sink.py", "/chunk.py")),
]


def samples(options: argparse.Namespace, words: list[object], *flags: str) -> Counter[str]:
    """How often each kind of work was seen."""
    out, profile = harness.results(options) / "out", options.directory / "profile.txt"
    shutil.rmtree(out, ignore_errors=True)
    spy = ["py-spy", "record", "--nonblocking", "--rate", 200, "--format", "raw", "--output", profile, *flags]
    command = [sys.executable, "-P", "-m", "gwas2stage", *words, "--threads", options.threads, "--out", out]
    harness.measure([*spy, "--", *command])
    seen = Counter[str]()
    # A stack that changed while it was being read can have any bytes in it.
    for stack, count in re.findall(r"(?m)^(.*) (\d+)$", profile.read_text(errors="replace")):
        kinds = (kind for kind, marks in _KINDS if any(mark in stack for mark in marks))
        seen[next(kinds, "idle")] += int(count)
    del seen["idle"]
    return seen


def words_of(options: argparse.Namespace, case: str) -> list[object]:
    if case == "bgen":
        path = imputed.files(options, "bgen-zlib")[-1]
        return ["scan", "--bgen", path, *harness.tables(options.directory / "imputed")]
    prefix = harness.workload("sequence" if case == "sets" else case, options.directory, options.scale)
    return [*(["sets", "--window", scan.WINDOWS] if case == "sets" else ["scan"]), *harness.inputs(prefix)]


def main() -> None:
    options = harness.parser(__doc__.splitlines()[0], CASES).parse_args()
    harness.print_header("Case", "Outside the pools", "In them, with the GIL", "Serial share")
    for case in options.cases:
        words = words_of(options, case)
        working, holding = samples(options, words), samples(options, words, "--gil")
        shares = [count / working.total() for count in (working["alone"], holding["pool"])]
        harness.print_row(case, *(f"{share:.1%}" for share in (*shares, sum(shares))))


if __name__ == "__main__":
    main()
