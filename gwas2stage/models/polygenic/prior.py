"""The prior of the variants' effects: a mixture of normals whose weights are learnt from the trait.

Effects are in units of their standard errors, so that a variant's statistic z is its effect plus N(0, 1).
The weights vary with the region and with the allele frequency, as heritability does.
"""

import numpy as np

from gwas2stage.arrays import Floats, Ints

FREQUENCY_CLASSES = 3
STEPS_PER_Z = 8
_VARIANCES = np.array([0, 0.5, 2, 8, 32, 128, 512, 4096])
_FIRST_WEIGHTS = np.array([0.8, 0.15, 0.04, 0.008, 0.0015, 0.0004, 0.00009, 0.00001])
_Z = np.arange(12 * STEPS_PER_Z + 1) / STEPS_PER_Z
# (z, components), with each row scaled so that none underflows.
_LIKELIHOODS = np.exp(-np.outer(_Z**2 / 2, 1 / (1 + _VARIANCES) - 1 / (1 + _VARIANCES[-1])))
_LIKELIHOODS /= np.sqrt(1 + _VARIANCES)
_BORROWED_VARIANTS = 30  # A class's weights are drawn to the genome's as if by so many variants.
_EM_STEPS = 30


def first_weights(regions: int) -> Floats:
    """(regions, frequency classes, components)."""
    return np.tile(_FIRST_WEIGHTS, (regions, FREQUENCY_CLASSES, 1))


def shrinkage(weights: Floats) -> Floats:
    """(classes, z): the posterior mean of an effect over its z, on a grid of `STEPS_PER_Z`."""
    flat = weights.reshape(-1, len(_VARIANCES))
    shares = (flat * _VARIANCES / (1 + _VARIANCES)) @ _LIKELIHOODS.T / (flat @ _LIKELIHOODS.T)
    return shares.astype(np.float32)


def learnt_weights(weights: Floats, classes: Ints, z: Floats) -> Floats:
    """Raise the likelihood of the variants' `z` by EM, with a factor for the region and one for frequency."""
    shape = *weights.shape[:2], len(_Z)
    places = np.minimum(np.rint(np.abs(z) * STEPS_PER_Z), len(_Z) - 1).astype(np.intp)
    histograms = np.bincount(classes * len(_Z) + places, minlength=np.prod(shape)).reshape(-1, len(_Z))
    for _ in range(_EM_STEPS):
        likelihoods = weights.reshape(len(histograms), -1) @ _LIKELIHOODS.T
        members = weights * ((histograms / likelihoods) @ _LIKELIHOODS).reshape(weights.shape) + 1e-9
        overall = members.sum(axis=(0, 1)) / members.sum()
        by_frequency, by_region = (
            members.sum(axis, keepdims=True) + _BORROWED_VARIANTS * overall for axis in (0, 1)
        )
        weights = by_region * by_frequency / overall
        weights /= weights.sum(axis=2, keepdims=True)
    return weights
