"""`report`: one self-contained page, and its figures as files."""

import base64
import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

from gwas2stage.commands.report.drawing import Gallery
from gwas2stage.commands.report.families import families_of
from gwas2stage.commands.report.markup import SORTING, Html, join, note, short, tag
from gwas2stage.commands.report.options import MOST_SECTIONS, PANEL_SECTIONS, ReportOptions
from gwas2stage.commands.report.sections import model
from gwas2stage.commands.report.sections.loci import TraitLoci
from gwas2stage.commands.report.sections.overview import Overview
from gwas2stage.commands.report.trait import TraitSection
from gwas2stage.errors import InputError
from gwas2stage.options.declare import refuse_unknown
from gwas2stage.progress import Progress, counted, log, messages
from gwas2stage.record import RunRecord
from gwas2stage.results.finished import Results, check_trait
from gwas2stage.results.report_files import FIGURES, REPORT, check_replaceable, signature, write_report
from gwas2stage.results.schema import RECORD
from gwas2stage.results.tables.loci import read_loci
from gwas2stage.results.verdict import advice, cuts
from gwas2stage.text.tables import listing

_SCRIPT_HASH = base64.b64encode(hashlib.sha256(SORTING.encode()).digest()).decode()
_POLICY = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH}'"
_LONGEST_SLUG, _LONGEST_TITLE = 40, 45
_LOCI_IN_PAGE, _LOCI_IN_SECTION = 60, 20  # The regional plots that the page itself holds.
_KINDS = {"variant": "Single-variant", "set": "Rare-variant set", "gene": "Gene-based"}


def _anchor(record: RunRecord, trait: str) -> str:
    """The number keeps names apart that differ only in case, or in what a file's name cannot hold."""
    slug = re.sub(r"[^A-Za-z0-9]+", "_", trait)[:_LONGEST_SLUG].strip("_")
    return f"{list(record.null_models).index(trait) + 1:02}-{slug or 'trait'}"


def _chosen_traits(results: Results, given: Sequence[str]) -> list[str]:
    known = results.run.null_models
    names = [
        part for item in given for part in ([item] if item in known else map(str.strip, item.split(",")))
    ]
    for name in names:
        check_trait(results, name)
    return list(dict.fromkeys(names)) or list(known)


def _header(record: RunRecord, traits: list[str], tested: int, unit: str) -> tuple[str, Html]:
    title = f"{_KINDS[unit]} tests of {traits[0] if len(traits) == 1 else counted(len(traits), 'trait')}"
    most = max(record.null_models[trait].n for trait in traits)
    sizes = f"{'Up to ' * (len(traits) > 1)}{counted(most, 'sample')} and {counted(tested, unit)} tested"
    facts = f"{sizes} · gwas2stage {record.versions['gwas2stage']} · {record.finished[:10]}"
    parts = [tag("h1", title), tag("p", facts, class_="facts"), *map(note, cuts(record))]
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
    page = tag("html", head, tag("body", tag("main", *body), tag("script", Html(SORTING))), lang="en")
    return f"<!DOCTYPE html>\n{page}\n".encode(errors="backslashreplace")


def _build(results: Results, options: ReportOptions) -> tuple[bytes, dict[str, bytes]]:
    record, traits = results.run, _chosen_traits(results, options.trait)
    families, loci, figures = families_of(results), read_loci(results), dict[str, bytes]()
    overview, is_panel = Overview(results, traits, families, options.mac), len(traits) > MOST_SECTIONS
    chosen = overview.by_evidence[:PANEL_SECTIONS] if is_panel and not options.trait else traits
    anchors = {trait: _anchor(record, trait) for trait in chosen}
    with_loci = set(loci.signals["trait"].to_pylist()) & set(chosen) if loci else set()
    plots = min(_LOCI_IN_SECTION, _LOCI_IN_PAGE // max(len(with_loci), 1)), options.regional_plots
    sections, hidden = [], 0
    with Progress(len(chosen), "traits", options.quiet) as progress:
        for trait, anchor in anchors.items():
            own = TraitLoci(loci, trait, options.mac, *plots) if loci and trait in with_loci else None
            gallery = Gallery(figures, anchor, short(trait, _LONGEST_TITLE))
            section = TraitSection(trait, families, own, gallery, options.mac)
            sections.append(section.html())
            hidden += max(digest.hidden for digest in section.digests)
            progress.advance(1)
    if hidden:
        log.info(
            f"Results with fewer than {options.mac:g} minor alleles are counted but not shown"
            f" ({hidden:,} in all the traits). --mac 0 shows them"
        )

    title, header = _header(record, traits, overview.tested, families[0].unit)
    opening = [header, tag("h2", "Overview")] if len(traits) > 1 else [header]
    if is_panel:
        gallery = Gallery(figures, "overview", counted(len(traits), "trait"))
        opening += map(gallery.show, [*overview.calibration(), *overview.positions()])
    if len(traits) > 1:
        opening.append(overview.table(anchors))
    if len(chosen) < len(traits):
        limit = f"The {len(chosen)} traits with the strongest hits have sections. --trait NAME gives others."
        opening.append(note(limit))
        log.info(limit)
    closing = {
        "Samples": model.samples(record, traits),
        "Approaches": model.approaches(record, traits),
        "Command": model.command(record),
    }
    ending = [tag("section", join(tag("h2", name), content)) for name, content in closing.items()]
    return _document(title, [*opening, *sections, *ending]), figures


def _stamp(results: Results) -> tuple[int, int] | None:
    """This changes when the run is replaced. A panel's run.json is too large to read twice for that."""
    with suppress(OSError):
        status = (results.directory / RECORD).stat()
        return status.st_ino, status.st_mtime_ns
    return None


def report(directory: str | PathLike[str], **keywords: Any) -> Path:
    """Write report.html and figures/ in a finished run's directory, and return the page's path.

    The keywords are `trait`, `regional_plots`, `mac` and `quiet`.
    """
    refuse_unknown(keywords, ReportOptions)
    options, results = ReportOptions.among(keywords), Results(directory)
    stamp, page = _stamp(results), results.directory / REPORT
    check_replaceable(page)
    with messages(options.quiet):
        content, figures = _build(results, options)
        if _stamp(results) != stamp:
            raise InputError(
                f"{results.directory} was replaced while it was being read: run the report again"
            )
        write_report(results.directory, content, figures)
        log.info(f"Report: {page}\nFigures: {results.directory / FIGURES}")
    return page
