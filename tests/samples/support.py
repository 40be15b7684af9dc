"""What the tests of tables and matrices share."""

import gzip

import numpy as np
from scipy import sparse

from gwas2stage.arrays import texts
from gwas2stage.samples.ids import unsexed
from gwas2stage.samples.relatedness.formats import open_relatedness
from tests import naive
from tests.support import (
    refusal,
    succeed,
)

APPROACH = "Resid-Adj"


def refused(study, *options, status=1):
    return refusal("scan", *study.inputs, *options, "--out", study.directory / "refused", status=status)


def logged(study, *options):
    return succeed("scan", *study.inputs, *options, "--out", study.directory / "out", "--overwrite").stderr


def assert_right(study, *options):
    """The files on disk give what the study's frames define."""
    naive.assert_accurate(study.scan("--approach", APPROACH, *options), naive.scan(study, "normal", APPROACH))


COUNT = 300


IDS = unsexed("study.fam", texts(f"f{i}" for i in range(COUNT)), texts(f"s{i}" for i in range(COUNT)))


PAIRS = "ID1 ID2 Kinship\ns0 s1 0.25\ns2 s1 0.125\n"


def read(path, samples=None, ids=IDS):
    file = open_relatedness(path, ids)
    return file.on(np.flatnonzero(file.covers) if samples is None else samples).matrix


def full(matrix):
    return sparse.csr_array(matrix).toarray()


def write_matrix(path, matrix, people):
    stem = path.name.removesuffix(".gz").removesuffix(".bin").removesuffix(".sp")
    path.with_name(f"{stem}.id").write_text("".join(f"f{i}\ts{i}\n" for i in people))
    lower = np.tril_indices(len(matrix))
    if path.suffix == ".bin":
        return matrix[lower].astype("<f4").tofile(path)
    if path.suffix == ".sp":
        lines = [f"{i} {j} {matrix[i, j]}" for i, j in zip(*np.nonzero(np.tril(matrix)), strict=True)]
    elif ".grm" in path.name:
        lines = [f"{i + 1}\t{j + 1}\t99\t{matrix[i, j]}" for i, j in zip(*lower, strict=True)]
    else:
        lines = ["\t".join(map(str, row[: i + 1])) for i, row in enumerate(matrix)]
    data = "\n".join(lines).encode()
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)


def ids_of(*labels):
    words = [label.split() for label in labels]
    family = texts(pair[0] for pair in words) if len(words[0]) == 2 else None
    return unsexed("file", family, texts(pair[-1] for pair in words))
