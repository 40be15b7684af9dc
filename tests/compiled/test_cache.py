"""Compiled kernels on a shared home directory."""

import os
import shutil
import subprocess
import sys

import pytest
from scipy.stats import norm

from gwas2stage.compiled import jit
from gwas2stage.stats import tails
from tests.interrupt import contents
from tests.support import COMMAND, ROOT, assert_same_results, read_results

ONE = ["--approach", "RN-Resid-Adj", "--pheno-name", "normal", "--kernel", "packed", "--threads", "1"]
# Every kernel is cached in one way, so one that compiles quickly stands for all.
TAIL = "import numpy; from gwas2stage.stats import tails; print(*tails.neg_log10_p(numpy.array([3.0])))"


def start(words=(sys.executable, "-c", TAIL), **variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    return subprocess.Popen(words, env=kept | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def assert_right(*processes):
    for process in processes:
        answer, errors = process.communicate()
        assert (errors, process.returncode) == (b"", 0)
        assert 10 ** -float(answer) == pytest.approx(2 * norm.sf(3), rel=1e-9)


def test_cold_starts_at_once_and_two_cpu_types_on_one_cache(tmp_path):
    cache = tmp_path / "home/.cache"
    assert_right(*[start(HOME=cache.parent) for _ in range(3)])
    native = contents(cache)
    assert native

    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert_right(start(XDG_CACHE_HOME=cache, **generic))
    both = contents(cache)
    assert native.items() < both.items() and len(both) == 2 * len(native)

    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    assert_right(start(NUMBA_CACHE_DIR=cache), start(NUMBA_CACHE_DIR=cache, **generic))
    assert written == {path: path.stat().st_mtime_ns for path in cache.rglob("*")}

    damaged = cache / min(native)
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert_right(start(NUMBA_CACHE_DIR=cache))


def test_a_disabled_compiler_is_named_in_one_line(study, tmp_path):
    words = [*COMMAND, "scan", *study.inputs, *ONE, "--quiet", "--out", tmp_path / "out"]
    process = start(words, NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT="1")
    (line,) = process.communicate()[1].decode().splitlines()
    assert process.returncode and "NUMBA_DISABLE_JIT is set" in line


_READ_ONLY = """
for folder in "$1" "$HOME"; do
  mount --bind "$folder" "$folder" && mount -o remount,bind,ro "$folder" && [ ! -w "$folder" ] || exit 9
done
shift
exec "$@"
"""


def test_a_read_only_install_and_home(study, tmp_path):
    """Its cache has all the kernels but one, which must be compiled and cannot be stored."""
    if subprocess.run(["sh", "-c", "unshare -m true"], capture_output=True).returncode:
        pytest.skip("read-only mounts need root, and a mount namespace of their own")
    expected, warm = study.scan(*ONE), jit._cache_file(tails._interpolate.__wrapped__, ()).parent
    shutil.copytree(
        warm, tmp_path / "home/.cache/gwas2stage", ignore=shutil.ignore_patterns("_interp*", ".*")
    )
    mounting = ["unshare", "-m", "sh", "-c", _READ_ONLY, "sh", ROOT / "gwas2stage"]
    words = [*mounting, *COMMAND, "scan", *study.inputs, *ONE, "--out", tmp_path / "read-only"]
    process = start(words, HOME=tmp_path / "home")
    assert b"Compiling kernels" in process.communicate()[1] and process.returncode == 0
    assert_same_results(read_results(tmp_path / "read-only"), expected)
