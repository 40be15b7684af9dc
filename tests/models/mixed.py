"""Seeded mixed models of every kind."""

import numpy as np
from scipy import sparse

from gwas2stage.models.mixed import (
    mixed_regression,
)
from gwas2stage.samples.cohort import Factor, Relatedness

KINDS = ["groups", "households", "families", "giant", "crossed", "dense", "dense+groups", "everything"]


def factor(name, codes):
    levels, codes = np.unique(codes, return_inverse=True)
    return Factor(name, tuple(map(str, levels)), codes)


def family_matrix(rng, count, chained=0):
    """Scattered sibships of 1 to 5, the first `chained` people of which are linked into one pedigree."""
    labels = np.repeat(np.arange(count), rng.integers(1, 6, count))[:count]
    members = sparse.csr_array((np.ones(count), (np.arange(count), labels)))
    links = sparse.diags_array(0.125 * (np.arange(count - 1) < chained), offsets=1, shape=(count, count))
    matrix = 0.5 * members @ members.T + sparse.diags_array(rng.normal(0.5, 0.01, count)) + links + links.T
    order = rng.permutation(count)
    return sparse.csr_array(matrix)[order][:, order]


def genomic_matrix(rng, count):
    """Centred on these samples, so singular."""
    scores = rng.normal(size=(count, 2 * count))
    scores -= scores.mean(axis=0)
    return (scores @ scores.T / (2 * count)).astype(np.float32)


def orthonormal(covariates):
    return np.linalg.qr(covariates - covariates.mean(axis=0))[0]


class Model:
    def __init__(self, kind, seed=0, count=150):
        self.rng = rng = np.random.default_rng(seed)
        self.basis = orthonormal(rng.normal(size=(count, 2)))
        household = factor("household", rng.integers(count // 2, size=count))
        area, study = (
            factor("area", rng.integers(4, size=count)),
            factor("study", rng.integers(3, size=count)),
        )
        families, giant = (Relatedness("kin", family_matrix(rng, count, n)) for n in (0, count // 2))
        dense = Relatedness("grm", genomic_matrix(rng, count))
        self.parts = {
            "groups": ([], [], study),
            "households": ([], [household], study),
            "families": ([families], [], None),
            "giant": ([giant], [], study),
            "crossed": ([families], [household, area], None),
            "dense": ([dense], [], None),
            "dense+groups": ([dense], [], study),
            "everything": ([dense, families], [household], study),
        }[kind]

    def regression(self):
        return mixed_regression(self.basis, *self.parts)

    def matrices(self):
        relatedness, effects, groups = self.parts
        codes = groups.codes if groups else np.zeros(len(self.basis), int)
        return np.array(
            [sparse.csr_array(item.matrix).toarray() for item in relatedness]
            + [effect.codes[:, None] == effect.codes for effect in effects]
            + [np.diag(codes == code) for code in np.unique(codes)],
            float,
        )

    def outcome(self, variances=None):
        matrices = self.matrices()
        variances = self.rng.uniform(0.3, 1.5, len(matrices)) if variances is None else variances
        values, vectors = np.linalg.eigh(np.tensordot(variances, matrices, 1))
        noise = vectors @ (np.sqrt(values.clip(0)) * self.rng.normal(size=len(values)))
        return 5 + self.basis @ [8, -4] + noise

    def design(self, adjusted=True):
        return np.column_stack([np.ones(len(self.basis)), self.basis[:, : 2 * adjusted]])
