"""A report, parsed."""

import os
from html.parser import HTMLParser

from gwas2stage.commands.report.digest import Digest, totals_of
from gwas2stage.commands.report.families import families_of
from gwas2stage.results.finished import Results
from tests.support import succeed


def reported(directory, *options):
    succeed("report", directory, *options)
    return Page(directory)


def figures(directory):
    return sorted(os.listdir(directory / "figures"))


def estimate(text):
    """The beta and the standard error of a cell."""
    return [float(word) for word in text.replace(",", "").strip(")").split(" (")]


def digests(directory, trait, mac=5):
    results = Results(directory)
    return [Digest(trait, family, totals_of(results, trait), mac) for family in families_of(results)]


class Page(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.elements, self.tables, self.pieces, self._cell = [], [], [], None
        self.titles, self._in_head = [], False
        self.feed((directory / "report.html").read_text())
        self.text = "".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "thead":
            self.titles.append([])
            self._in_head = True
        elif tag == "tbody":
            self._in_head = False
            self.tables.append([])
        elif tag == "td":
            if self.elements[-2][0] == "tr":
                self.tables[-1].append([])
            self._cell = []
            self.tables[-1][-1].append(self._cell)

    def handle_endtag(self, tag):
        if tag == "td":
            self._cell = None

    def handle_data(self, data):
        self.pieces.append(data)
        if self._in_head:
            self.titles[-1].append(data)
        if self._cell is not None:
            self._cell.append(data)

    def table(self, title):
        """The first table with this column."""
        return next(rows for rows, titles in zip(self.tables, self.titles, strict=True) if title in titles)

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]
