"""Compiled kernels on a shared home directory."""

import os
import subprocess

import pytest

from tests.interrupt import contents
from tests.support import COMMAND, ROOT, assert_same_results, read_results

ONE = ["--approach", "RN-Resid-Adj", "--pheno-name", "normal"]


def start(study, out, before=(), **variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    words = [
        *before,
        *COMMAND,
        "scan",
        *study.inputs,
        *ONE,
        "--kernel",
        "packed",
        "--threads",
        "1",
        "--quiet",
    ]
    return subprocess.Popen(
        [*words, "--out", study.directory / out], env=kept | variables, stderr=subprocess.PIPE
    )


def assert_right(study, runs):
    expected = study.scan(*ONE, "--kernel", "dosage")
    for out, process in runs.items():
        assert (process.communicate()[1], process.returncode) == (b"", 0)
        assert_same_results(read_results(study.directory / out), expected)


def test_cold_starts_at_once_and_two_cpu_types_on_one_cache(study, tmp_path):
    cache = tmp_path / "home/.cache"
    assert_right(study, {out: start(study, out, HOME=cache.parent) for out in "abc"})
    native = contents(cache)
    assert native

    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert_right(study, {"d": start(study, "d", XDG_CACHE_HOME=cache, **generic)})
    both = contents(cache)
    assert native.items() < both.items() and len(both) == 2 * len(native)

    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    warm = {
        "e": start(study, "e", NUMBA_CACHE_DIR=cache),
        "f": start(study, "f", NUMBA_CACHE_DIR=cache, **generic),
    }
    assert_right(study, warm)
    assert written == {path: path.stat().st_mtime_ns for path in cache.rglob("*")}

    damaged = cache / min(native, key=lambda path: len(native[path]))
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert_right(study, {"g": start(study, "g", NUMBA_CACHE_DIR=cache)})


_READ_ONLY = """
for folder in "$1" "$HOME"; do
  mount --bind "$folder" "$folder" && mount -o remount,bind,ro "$folder" && [ ! -w "$folder" ] || exit 9
done
shift
exec "$@"
"""


def test_a_read_only_install_and_home(study, tmp_path):
    if subprocess.run(["sh", "-c", "unshare -m true"], capture_output=True).returncode:
        pytest.skip("read-only mounts need root, and a mount namespace of their own")
    (tmp_path / "home").mkdir()
    mounting = ["unshare", "-m", "sh", "-c", _READ_ONLY, "sh", ROOT / "gwas2stage"]
    assert_right(study, {"a": start(study, "a", mounting, HOME=tmp_path / "home")})
