"""A report, parsed."""

from html.parser import HTMLParser

from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.families import families_of
from gwas2stage.results.finished import Results


def digests(directory, trait, mac=5):
    results = Results(directory)
    totals = dict(zip(results.run.null_models[trait].approaches, results.tallies(trait), strict=True))
    return [Digest(results, trait, family, totals, mac) for family in families_of(results.run)]


class Page(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.elements, self.tables, self.pieces, self._cell = [], [], [], None
        self.feed((directory / "report.html").read_text())
        self.text = "".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "tbody":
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
        if self._cell is not None:
            self._cell.append(data)

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]
