"""How much the factor of a sparse covariance fills in, which decides whether it is fitted as a dense one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spilu

from gwas2stage.arrays import Ints
from gwas2stage.samples.cohort import Factor, Relatedness

LARGEST_FAMILY = 32  # A connected component up to this size is inverted outright.
UNPIVOTED = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
_CHEAP_CORE = 500


def link_pattern(samples: int, relatedness: Sequence[Relatedness], effects: Sequence[Factor]) -> Any:
    """The pattern of [[S, Z], [Z', I]]: a node for each sample, and then one for each level of an effect."""
    pairs = sum((abs(item.matrix) for item in relatedness), sparse.csr_array((samples, samples)))
    members = sparse.hstack([sparse.csr_array((samples, 0)), *(factor.indicators() for factor in effects)])
    links = sparse.block_array([[pairs, members], [members.T, None]], format="csr")
    return (links + sparse.eye_array(links.shape[0])).astype(bool).astype(float)


def components(pattern: Any, samples: int) -> tuple[Ints, Ints]:
    """The label of each node's connected component, and the number of samples with each label."""
    count, labels = connected_components(pattern, directed=False)
    return labels, np.bincount(labels[:samples], minlength=count)


def elimination_order(pattern: Any) -> Ints:
    """Minimum degree. Hubs go last without being looked at, as they make that search quadratic."""
    degrees = np.diff(pattern.indptr)
    is_hub = degrees > 10 * np.sqrt(len(degrees))
    rest = np.flatnonzero(~is_hub)
    if len(rest):
        dominant = pattern[rest][:, rest] + sparse.diags_array(degrees[rest] + 1.0)
        # SciPy offers the order only with a factorisation, so this one drops all its fill.
        ordered = spilu(dominant.tocsc(), drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A", **UNPIVOTED)
        rest = rest[np.argsort(ordered.perm_c)]
    return np.append(rest, np.flatnonzero(is_hub))


def dense_core(ordered: Any) -> int:
    """A lower bound on the size of the factor's largest dense part, which decides its cost.

    Eliminating a connected set of nodes joins all its remaining neighbours to each other.
    """
    core, left = 0, ordered.shape[0] * 9 // 10
    while left > core:
        count, labels = connected_components(ordered[:-left, :-left], directed=False)
        members = sparse.csr_array(
            (np.ones(len(labels)), (labels, np.arange(len(labels)))), (count, len(labels))
        )
        core = max(core, int(np.diff((members @ ordered[:-left, -left:]).indptr).max()))
        left = left * 3 // 4
    return core


def is_nearly_full(core: int, samples: int) -> bool:
    """Whether a covariance whose factor has that dense core is sparse in name only."""
    return core > max(samples // 3, _CHEAP_CORE)


def fills_in(samples: int, relatedness: Sequence[Relatedness], effects: Sequence[Factor]) -> bool:
    """Whether these sparse terms will be fitted as dense, found without factorising them."""
    pattern = link_pattern(samples, relatedness, effects)
    labels, sizes = components(pattern, samples)
    large = np.flatnonzero(sizes[labels] > LARGEST_FAMILY)
    if not is_nearly_full(len(large), samples):
        return False
    order = large[elimination_order(pattern[large][:, large])]
    return is_nearly_full(dense_core(pattern[order][:, order]), samples)
