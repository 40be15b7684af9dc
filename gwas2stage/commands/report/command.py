"""`report`: one self-contained page, and its figures as files."""

import base64
import re
from collections.abc import Sequence
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.drawing import WIDTH, Drawing, render
from gwas2stage.commands.report.families import families_of
from gwas2stage.commands.report.findings import findings, residual_shape
from gwas2stage.commands.report.markup import Html, counted, join, note, tag
from gwas2stage.commands.report.options import TRAITS_WITH_FIGURES, ReportOptions
from gwas2stage.commands.report.sections import association, calibration, leads, model
from gwas2stage.errors import InputError
from gwas2stage.options.declare import refuse_unknown
from gwas2stage.progress import Progress, log, messages
from gwas2stage.record import RunRecord
from gwas2stage.results.finished import Results, check_trait, read_record
from gwas2stage.results.report_files import FIGURES, REPORT, check_replaceable, signature, write_report
from gwas2stage.results.schema import VARIANTS
from gwas2stage.results.verdict import advice, on_paper_approach
from gwas2stage.text.tables import listing

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_LONGEST_SLUG, _LONGEST_TITLE = 40, 45


class _TraitSection:
    """One trait's part of the page is written by `html`, which also draws its `figures`."""

    def __init__(self, results: Results, trait: str, with_figures: bool, mac: float) -> None:
        self._record, self._trait, self._with_figures = results.run, trait, with_figures
        totals = dict(zip(self._record.null_models[trait].approaches, results.tallies(trait), strict=True))
        self.digests = [Digest(results, trait, family, totals, mac) for family in families_of(self._record)]
        # The number keeps names apart that differ only in case, or in what a file's name cannot hold.
        number = list(self._record.null_models).index(trait) + 1
        slug = re.sub(r"[^A-Za-z0-9]+", "_", trait)[:_LONGEST_SLUG].strip("_")
        self.anchor = f"{number:02}-{slug or 'trait'}"
        self.figures: dict[str, bytes] = {}

    def _figure(self, drawing: Drawing, test: Digest | None = None) -> Html:
        label = [test.family.title] if test and len(self.digests) > 1 else []
        name = "-".join([self.anchor, *map(str.lower, label), drawing.kind]) + ".png"
        title = " ".join(self._trait.split())
        title = title if len(title) <= _LONGEST_TITLE else title[: _LONGEST_TITLE - 1] + "…"
        self.figures[name], small = render(drawing, ", ".join([title, *label]), signature(name))
        source = "data:image/png;base64," + base64.b64encode(small).decode()
        width = f"width:{drawing.width / WIDTH:.0%}"
        image = tag("img", src=source, alt=f"{self._trait}: {drawing.kind}", style=width)
        return tag("figure", image, tag("figcaption", drawing.caption, " ", tag("code", f"{FIGURES}/{name}")))

    def _of_test(self, test: Digest) -> list[Html]:
        family, drawn = test.family, self._with_figures
        prefix = f"{family.title}: " if len(self.digests) > 1 else ""

        def heading(text: str) -> Html:
            return tag("h3", prefix + text if prefix else text.capitalize())

        parts = [heading("calibration"), calibration.calibration_table(test)]
        parts += [self._figure(calibration.inflation(test), test)] if drawn else []
        if test.hidden == test.tested:
            return parts
        parts += [self._figure(calibration.qq(test), test)] if drawn else []
        parts.append(heading(f"hits and lead {family.unit}s"))
        parts += [self._figure(item, test) for item in association.manhattan(test)] if drawn else []
        parts.append(leads.leads_table(test))
        if drawn and (figures := [self._figure(item, test) for item in association.adjustment(test)]):
            parts += [heading("what the covariates do in stage 2"), *figures]
        return parts

    def html(self) -> Html:
        fit = self._record.null_models[self._trait]
        sentences = [
            tag("p", tag("b", advice(fit)), " ", on_paper_approach(fit)),
            tag("p", residual_shape(fit)),
        ]
        for test in self.digests:
            lead_in = [tag("b", f"{test.family.title}. ")] if len(self.digests) > 1 else []
            first, *rest = findings(test)
            sentences += [tag("p", *lead_in, first), *(tag("p", text) for text in rest)]
        parts = [tag("h2", self._trait), tag("div", *sentences, class_="findings")]
        for test in self.digests:
            parts += self._of_test(test) if test.tested else []
        parts.append(tag("h3", "Null model"))
        if self._with_figures:
            parts.append(self._figure(model.residuals(fit)))
        return tag("section", *parts, model.null_model(self._record, self._trait), id=self.anchor)


def _chosen_traits(results: Results, given: Sequence[str]) -> list[str]:
    known = results.run.null_models
    names = [
        part for item in given for part in ([item] if item in known else map(str.strip, item.split(",")))
    ]
    for name in names:
        check_trait(results, name)
    return list(dict.fromkeys(names)) or list(known)


def _header(record: RunRecord, traits: list[str], tested: int) -> tuple[str, Html]:
    kind, unit = ("Single-variant", "variant") if record.table == VARIANTS else ("Rare-variant set", "set")
    title = f"{kind} tests of {traits[0] if len(traits) == 1 else counted(len(traits), 'trait')}"
    most = max(record.null_models[trait].n for trait in traits)
    sizes = f"{'Up to ' * (len(traits) > 1)}{counted(most, 'sample')} and {counted(tested, unit)} tested"
    facts = f"{sizes} · gwas2stage {record.versions['gwas2stage']} · {record.finished[:10]}"
    parts = [tag("h1", title), tag("p", facts, class_="facts")]
    if (seed := record.permutation_seed) is not None:
        parts.append(tag("p", f"The traits were permuted (seed {seed}): no hit is real.", class_="alert"))
    if inflated := [trait for trait in traits if record.null_models[trait].recommended is None]:
        names = f"For {listing(inflated)}. " * (len(traits) > 1)
        parts.append(tag("p", names, advice(record.null_models[inflated[0]]), class_="alert"))
    return title, tag("header", *parts)


def _document(title: str, body: Sequence[Html]) -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="generator", content=signature(REPORT)),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title),
        tag("style", Html(files(__package__).joinpath("style.css").read_text("utf-8"))),
    )
    page = tag("html", head, tag("body", tag("main", *body)), lang="en")
    return f"<!DOCTYPE html>\n{page}\n".encode(errors="backslashreplace")


def _build(results: Results, options: ReportOptions) -> tuple[bytes, dict[str, bytes]]:
    record, traits = results.run, _chosen_traits(results, options.trait)
    drawn = len(traits) if options.trait else TRAITS_WITH_FIGURES
    overview = calibration.Overview([record.null_models[name] for name in traits], record.table != VARIANTS)
    sections, figures, tested, hidden = [], dict[str, bytes](), 0, 0
    with Progress(len(traits), "traits", options.quiet) as progress:
        for index, trait in enumerate(traits):
            section = _TraitSection(results, trait, index < drawn, options.mac)
            sections.append(section.html())
            figures |= section.figures
            for test in section.digests:
                overview.add(test, section.anchor)
                tested = max(tested, test.tested)
            hidden += max(test.hidden for test in section.digests)
            progress.advance(1)
    if hidden:
        log.info(
            f"Results with fewer than {options.mac:g} minor alleles are counted but not shown"
            f" ({hidden:,} in all the traits). --mac 0 shows them"
        )

    title, header = _header(record, traits, tested)
    opening = [header, tag("h2", "Overview"), overview.html()] if len(traits) > 1 else [header]
    if len(traits) > drawn:
        limit = f"Only the first {drawn} traits have figures. For others, run the report with --trait NAME."
        opening.append(note(limit))
        log.info(limit)
    closing = {
        "Samples": model.samples(record, traits),
        "Approaches": model.approaches(record, traits),
        "Command": model.command(record),
    }
    ending = [tag("section", join(tag("h2", name), content)) for name, content in closing.items()]
    return _document(title, [*opening, *sections, *ending]), figures


def report(directory: str | PathLike[str], **keywords: Any) -> Path:
    """Write report.html and figures/ in a finished run's directory, and return the page's path.

    The keywords are `trait`, `mac` and `quiet`.
    """
    refuse_unknown(keywords, ReportOptions)
    options, results = ReportOptions.among(keywords), Results(directory)
    record, page = results.run, results.directory / REPORT
    check_replaceable(page)
    with messages(options.quiet):
        content, figures = _build(results, options)
        if read_record(results.directory) != record:
            raise InputError(
                f"{results.directory} was replaced while it was being read: run the report again"
            )
        write_report(results.directory, content, figures)
        log.info(f"Report: {page}\nFigures: {results.directory / FIGURES}")
    return page
