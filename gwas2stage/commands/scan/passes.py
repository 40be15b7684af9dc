"""A pass of a scan: some of the traits, with all that scores a block of genotypes for them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, TypeVar

import pyarrow as pa
from scipy.special import ndtri

from gwas2stage.commands.scan.draws import Draws, stand_ins
from gwas2stage.commands.scan.options import ScanOptions
from gwas2stage.commands.scan.windows import Windows
from gwas2stage.engine.blocks import Blocks
from gwas2stage.engine.request import Request
from gwas2stage.genotypes.source import Block
from gwas2stage.models.null import NullModel
from gwas2stage.options.run import TestOptions
from gwas2stage.products.interface import Counter
from gwas2stage.scores.projection import Scores
from gwas2stage.scores.scorer import Scorer
from gwas2stage.study.fitting import Models

PASS_TRAITS = 256  # Enough to repay reading the genotypes again.
NEIGHBOURS = 32  # With cis tests alone, so many traits are scored together, near any of their windows.
_LISTS_KEPT = 3  # The models of the autosomes, of X and of Y, since a file need not be sorted.
_MOST_EXACT_SHARE = 0.3  # Of the variants. With more, a rough first product would save nothing.
_Z_MARGIN = 0.1  # Far more than the error of a rough statistic.
Built = TypeVar("Built")


def _shared(build: Callable[[Any], Built], kept: int) -> Callable[[Any], Built]:
    """Return `build` with its last few results kept. Threads wait for one of them to build each."""
    cached, lock = lru_cache(kept)(build), threading.Lock()

    def get(key: Any) -> Built:
        with lock:
            return cached(key)

    return get


class TraitPass:
    """The chunks of a pass share this. It builds what depends on the null models when a block needs it."""

    def __init__(
        self, request: Request, blocks: Blocks, traits: range, windows: Windows | None, schema: pa.Schema
    ) -> None:
        self.blocks, self.traits, self.windows, self.schema = blocks, traits, windows, schema
        self.options, self.filters = request.options(ScanOptions), request.quality
        self.normal = request.options(TestOptions).wald_reference == "normal"
        self.approaches = list(blocks.models[0].fits)
        self.first_group = traits.start * len(self.approaches)
        self.cis_only = self.options.cis_only
        self.warns = self.cis_only or not traits.start  # Later passes would count the same variants again.
        self._together = NEIGHBOURS if self.cis_only else len(traits)
        # Under --max-p, only the tests that may be written or be hits need all their digits.
        kept = 1.0 if self.options.interaction else max(self.options.max_p or 1, self.options.hit_threshold)
        self._rough = kept * len(traits) * len(self.approaches) < _MOST_EXACT_SHARE
        self._exact_z = max(-ndtri(kept / 2) - _Z_MARGIN, 0) * self._rough
        scorer = partial(
            Scorer,
            blocks.kernel,
            len(blocks.source.samples),
            exposure=self.options.interaction,
            rough=self._rough,
        )
        self._scorer = _shared(scorer, _LISTS_KEPT * -(-len(traits) // self._together))
        self._stand_ins = _shared(lambda models: stand_ins([m.design for m in models]), _LISTS_KEPT)
        self._draws = _shared(partial(Draws, blocks.kernel, len(blocks.source.samples)), NEIGHBOURS)
        self._counter = _shared(
            lambda design: blocks.kernel.Counter(design.samples, len(blocks.source.samples)),
            _LISTS_KEPT * len(traits),
        )

    def scores(
        self, models: Models, traits: Sequence[int], block: Block, in_cis: bool
    ) -> Iterator[tuple[int, Scores]]:
        """Give the scores of these ascending places among the pass's `models`."""
        for first, own in groupby(traits, lambda index: index - index % self._together):
            found = self._scorer(models[first : first + self._together])(
                block, 0.0 if in_cis else self._exact_z
            )
            yield from ((index, found[index - first]) for index in own)

    def counter(self, model: NullModel) -> Counter:
        return self._counter(model.design)

    def draws(self, models: Models, traits: Sequence[int]) -> list[tuple[Draws, list[int]]]:
        """Return the null draws that these traits need, each with the traits that it serves."""
        served, designs = defaultdict(list), self._stand_ins(models) if traits else []
        for index in traits:
            served[designs[index]].append(index)
        return [(self._draws(design), own) for design, own in served.items()]

    def working_bytes(self, variants: int, threads: int) -> int:
        """Return the scorers' memory, with each thread on a block of so many variants."""
        lists = list(dict.fromkeys(treatment.models for treatment in self.blocks.treatments))
        return sum(
            self._scorer(models[: self._together]).working_bytes(variants, threads)
            for models in lists[:_LISTS_KEPT]
        )
