"""One trait's section of the page: the verdict, then its hits, then the comparison of approaches."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from gwas2stage.commands.report.digest import Digest, totals_of
from gwas2stage.commands.report.drawing import Gallery
from gwas2stage.commands.report.families import Family, Masks
from gwas2stage.commands.report.findings import findings, left_out, polygenic_gain, residual_shape
from gwas2stage.commands.report.markup import Html, note, tag
from gwas2stage.commands.report.sections import calibration, genes, model
from gwas2stage.commands.report.sections.adjustment import adjustment
from gwas2stage.commands.report.sections.leads import choose_leads, leads_table, peaks
from gwas2stage.commands.report.sections.loci import TraitLoci
from gwas2stage.commands.report.sections.manhattan import manhattan
from gwas2stage.commands.report.sections.strata import strata_effects
from gwas2stage.results.verdict import advice, on_paper_approach

_INTERACTIONS = {"interaction": "The genotype's product with", "joint": "The genotype and its product with"}


class TraitSection:
    """A section is written by `html`, which draws its figures into the gallery."""

    def __init__(
        self, trait: str, families: Sequence[Family], loci: TraitLoci | None, gallery: Gallery, mac: float
    ) -> None:
        self._trait, self._loci, self._gallery, self._results = trait, loci, gallery, families[0].results
        self._record, self._totals = self._results.run, totals_of(self._results, trait)
        self.digests = [Digest(trait, family, self._totals, mac) for family in families]

    def _is_named(self, digest: Digest) -> bool:
        """Whether its test must be told from others. A scan's own test needs no name."""
        return len(self.digests) > 1 and digest.family.test != "wald"

    def _heading(self, digest: Digest, text: str) -> Html:
        return tag("h3", f"{digest.family.title}: {text}" if self._is_named(digest) else text.capitalize())

    def _gallery_of(self, digest: Digest) -> Gallery:
        family = digest.family
        return self._gallery.titled(family.title, family.test) if self._is_named(digest) else self._gallery

    def _verdict(self) -> Iterator[Html]:
        fit = self._record.null_models[self._trait]
        yield tag("p", tag("b", advice(fit)), " ", on_paper_approach(fit))
        yield tag("p", " ".join([residual_shape(fit), *polygenic_gain(fit)]))
        for digest in self.digests:
            first, *rest = findings(digest)
            if self._loci and digest.family.test == "wald":
                rest[0] += f" {self._loci.sentence()}"
            yield tag("p", *[tag("b", f"{digest.family.title}. ")] * self._is_named(digest), first)
            yield from (tag("p", text) for text in rest)
        if any(digest.hidden for digest in self.digests):
            yield tag("p", left_out(self.digests))

    def _strata(self, whole: Digest) -> Mapping[str, Digest]:
        return {
            f"{stratum.column} = {stratum.level}": Digest(
                name, whole.family, totals_of(self._results, name), whole.mac
            )
            for name, fit in self._record.null_models.items()
            if (stratum := fit.stratum) and stratum.trait == self._trait
        }

    def _hits(self, digest: Digest) -> Iterator[Html]:
        family, gallery = digest.family, self._gallery_of(digest)
        loci = self._loci if family.test == "wald" else None
        signals = pa.Table.from_pandas(loci.signals, preserve_index=False) if loci else None
        leads = choose_leads(digest, signals)
        if not leads:
            return
        yield self._heading(digest, "hits and loci" if loci else f"hits and lead {family.unit}s")
        if subject := _INTERACTIONS.get(family.test):
            yield note(
                f"{subject} {self._record.interaction}. An interaction depends on the scale of the outcome:"
                " normal scores under the RN- approaches, and the trait's own units under the others."
            )
        yield from map(gallery.show, manhattan(digest, loci.labels() if loci else peaks(digest, leads)))
        if loci:
            yield from (loci.table(), *loci.plots(gallery))
        if not loci or len(digest.approaches) > 1:
            yield from [tag("h3", "Lead variants under each approach")] * bool(loci)
            yield leads_table(digest, leads, by_distance=not signals)
        if family.unit == "gene" and (tables := list(genes.gene_variants(digest))):
            yield from (tag("h3", "The variants of each significant gene"), *tables)
        if family.test == "wald" and (strata := self._strata(digest)):
            yield tag("h3", "Effects in each stratum")
            yield from strata_effects(digest, strata, signals, gallery)

    def _comparison(self, digest: Digest) -> Iterator[Html]:
        family, gallery = digest.family, self._gallery_of(digest)
        yield self._heading(digest, "calibration")
        yield calibration.calibration_table(digest)
        if len(digest.strata) > 1 or len(digest.approaches) > 1:  # One point says no more than the table.
            yield gallery.show(calibration.inflation(digest))
        if digest.hidden == digest.tested:
            return
        yield gallery.show(calibration.qq(digest))
        if family.unit == "gene":
            own = {digest.focus: self._totals[digest.focus]}
            masks = [Masks(self._results, test) for test in family.scheme.tests if test != family.test]
            tests = [Digest(self._trait, item, own, digest.mac) for item in masks]
            yield tag("h3", "Calibration of each mask")
            yield from (genes.mask_table(tests), gallery.show(genes.mask_qq(tests)))
        # The rows that --max-p keeps are no fair sample, and need not be the same under both approaches.
        is_comparable = (
            family.unit != "gene" and family.test not in _INTERACTIONS and self._record.max_p is None
        )
        if is_comparable and (figures := list(map(gallery.show, adjustment(digest)))):
            yield from (self._heading(digest, "what the covariates do in stage 2"), *figures)

    def html(self) -> Html:
        tested = [digest for digest in self.digests if digest.tested]
        parts = [tag("h2", self._trait), tag("div", *self._verdict(), class_="findings")]
        parts += [part for digest in tested for part in self._hits(digest)]
        parts += [part for digest in tested for part in self._comparison(digest)]
        parts += [tag("h3", "Null model"), self._gallery.show(model.residuals(self.digests[0].model))]
        return tag("section", *parts, model.null_model(self._record, self._trait), id=self._gallery.stem)
