"""Kernels as cached machine code."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from gwas2stage.compiled.jit import kernel
from gwas2stage.products.packed import amx, lookup
from gwas2stage.products.packed import panels as packed

SCRIPT = """
import numpy as np
from formulas.line import shifted
from gwas2stage.compiled.jit import kernel
from limits import FACTOR

@kernel()
def apply(values):
    values[0] = FACTOR * shifted(values[0])

for values in np.array([1.5]), np.array([1]):
    apply(values)
    print(values[0])
"""
FORMULA = "from gwas2stage.compiled.jit import inline\n@inline\ndef shifted(x):\n    return x + {}\n"
FOR_ANOTHER_CPU = """
import numpy as np
from gwas2stage.compiled import compiler, jit
from gwas2stage.products.packed import amx
from gwas2stage.products.packed import lookup

def compile_only(function, parameters, fastmath, check):
    print(len(compiler.object_code(compiler.compile_kernel(function, parameters, fastmath))))
    raise InterruptedError

jit._load = compile_only
for unit in lookup, amx:
    try:
        unit.Product(np.zeros((16, 8), np.int16))(*np.zeros((2, 32), np.int64), 8, np.zeros((1, 8), np.int32))
    except InterruptedError:
        pass
"""
WITH_A_FAULT = """
import logging, sys
from gwas2stage.products.packed import amx
from gwas2stage.products.packed import lookup
from gwas2stage.products.packed import panels as packed

logging.getLogger("gwas2stage").addHandler(logging.StreamHandler(sys.stdout))
amx.is_usable, add_group = lambda: False, lookup._add_group
# The last column of a panel of three is lost.
lookup._add_group = lambda *arguments: add_group(*arguments[:-1], arguments[-1] - (arguments[-1] == 3))
print(packed.fastest_product().__module__)
"""


def output(*words, **variables):
    done = subprocess.run(
        [sys.executable, "-B", *words], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_change_to_anything_that_a_kernel_names_compiles_it_again(tmp_path):
    for folder in ("main", "formulas"):
        (tmp_path / folder).mkdir()
    (tmp_path / "main/script.py").write_text(SCRIPT)
    for factor, shift, expected in (2, 1, ["5.0", "4"]), (3, 1, ["7.5", "6"]), (3, 2, ["10.5", "9"]):
        (tmp_path / "limits.py").write_text(f"FACTOR = {factor}")
        (tmp_path / "formulas/line.py").write_text(FORMULA.format(shift))
        variables = {
            "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
            "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        }
        assert output(tmp_path / "main/script.py", **variables) == expected


@pytest.mark.parametrize("values", [np.zeros(4), np.zeros((2, 2), np.int64), np.zeros(8, np.int64)[::2]])
def test_arrays_that_a_kernel_would_misread_are_refused(values):
    with pytest.raises(TypeError, match="needs"):
        kernel("int64[::1]")(lambda values: None)(values)


def test_a_wrong_product_is_neither_used_nor_cached(tmp_path):
    words = output("-c", WITH_A_FAULT, NUMBA_CACHE_DIR=str(tmp_path))
    assert "lookup gives wrong sums" in " ".join(words) and words[-1] == "gwas2stage.products.packed.plain"
    assert not list(tmp_path.rglob("*.o"))


def test_a_right_product_is_used():
    assert packed.fastest_product() is (amx if amx.is_usable() else lookup).Product


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for an x86 CPU")
def test_the_widest_products_compile_on_a_machine_that_cannot_run_them():
    sizes = output("-c", FOR_ANOTHER_CPU, NUMBA_CPU_NAME="sapphirerapids", NUMBA_CPU_FEATURES="")
    assert len(sizes) == 2 and min(map(int, sizes)) > 1000
