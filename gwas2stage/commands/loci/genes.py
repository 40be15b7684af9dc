"""Genes from a GTF, GFF3 or BED file."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gwas2stage.arrays import Ints
from gwas2stage.errors import InputError, require
from gwas2stage.genome import Genome, united
from gwas2stage.text.lines import BLANKS, TextFile, split, unpacked_name
from gwas2stage.text.tables import listing

# The first of these that a file has stands for its genes. UCSC's files have no gene lines.
_FEATURES = (("gene",), ("transcript", "mRNA"), ("exon",))
_NAMES = ("gene_name", "Name", "gene", "gene_id", "ID")
_BIOTYPES = ("gene_type", "gene_biotype", "biotype")
_COMMENTS = ("#", "track ", "track\t", "browser ")


class Gene(NamedTuple):
    """A gene covers `start` to `end`, counted from 1, both included."""

    gene: str
    start: int
    end: int
    strand: str | None


class _Feature(NamedTuple):
    chromosome: str
    gene: Gene
    transcript: str = ""  # Of an exon.
    coding: bool = False


def _lines(file: TextFile) -> Iterator[tuple[int, str]]:
    for number, line in file.lines():
        if line.startswith("##FASTA"):
            return
        if line.strip() and not line.startswith(_COMMENTS):
            yield number, line


def _gene(file: TextFile, line: int, name: str, start: str, end: str, strand: str, origin: int) -> Gene:
    if not all(cell.isdecimal() and len(cell) < 16 for cell in (start, end)) or int(start) > int(end):
        raise file.fault(line, "the start and the end must be whole numbers, in that order")
    first = int(start) + 1 - origin
    return Gene(name, first, max(first, int(end)), strand if strand in ("+", "-") else None)


def _bed_features(file: TextFile) -> Iterator[_Feature]:
    for place, (number, line) in enumerate(_lines(file)):
        cells = split(line, "\t" if "\t" in line else BLANKS)
        if len(cells) < 4 or not cells[3]:
            raise file.fault(number, "a BED file of genes needs a chromosome, a start, an end and a name")
        chromosome, start, end, name, _, strand = [*cells, "", ""][:6]
        if place or any(map(str.isdigit, start + end)):  # Otherwise it is a header.
            yield _Feature(chromosome, _gene(file, number, name, start, end, strand, origin=0))


def _gff_features(file: TextFile, kinds: Collection[str]) -> Iterator[_Feature]:
    require("genes", "gffutils")
    from gffutils.feature import feature_from_line

    for number, line in _lines(file):
        cells = line.rstrip().split("\t")
        if len(cells) != 9:
            raise file.fault(number, "GTF and GFF3 have nine columns, split by tabs. BED must be named .bed")
        if cells[2] in kinds:  # Parsing every line's attributes would take minutes.
            try:
                attributes = feature_from_line("\t".join(cells)).attributes
            except (ValueError, IndexError):
                raise file.fault(number, "its positions or attributes cannot be read") from None
            values = {key: ",".join(found) for key, found in attributes.items() if any(found)}
            if not (name := next(filter(None, map(values.get, _NAMES)), None)):
                raise file.fault(number, f"the {cells[2]} has none of {', '.join(_NAMES)}")
            gene = _gene(file, number, name, cells[3], cells[4], cells[6], origin=1)
            transcript = values.get("transcript_id", name) if cells[2] == "exon" else ""
            yield _Feature(cells[0], gene, transcript, "protein_coding" in map(values.get, _BIOTYPES))


def _features(path: Path) -> list[_Feature]:
    file = TextFile(path)
    if unpacked_name(path).lower().endswith(".bed"):
        return list(_bed_features(file))
    return next(filter(None, (list(_gff_features(file, kinds)) for kinds in _FEATURES)), [])


class Genes:
    """These are a file's genes or, if it says which code for proteins, those alone."""

    def __init__(self, path: Path, genome: Genome, chromosomes: Collection[str]) -> None:
        """`chromosomes` are the canonical names of those with hits."""
        if not (features := _features(path)):
            raise InputError(f"{path} has no gene, transcript or exon")
        self._genome = genome
        spans: dict[tuple[str, str, str | None], dict[object, tuple[int, int]]] = defaultdict(dict)
        for place, (chromosome, gene, transcript, _) in enumerate(
            [f for f in features if f.coding] or features
        ):
            own = spans[self._key(chromosome), gene.gene, gene.strand]
            start, end = own.get(transcript or place, (gene.start, gene.end))
            own[transcript or place] = min(start, gene.start), max(end, gene.end)
        self._genes: dict[str, list[Gene]] = defaultdict(list)
        for (chromosome, name, strand), own in spans.items():  # Transcripts that overlap are one gene.
            self._genes[chromosome] += [Gene(name, *span, strand) for span in united(own.values())]
        self._ends = {}
        for chromosome, genes in self._genes.items():
            genes.sort(key=lambda gene: gene.start)
            self._ends[chromosome] = np.transpose([(gene.start, gene.end) for gene in genes])
        self.lacking = sorted(name for name in chromosomes if self._key(name) not in self._ends)
        if (
            chromosomes
            and not any(map(genome.is_standard, self._ends))
            and len(self.lacking) == len(chromosomes)
        ):
            raise InputError(
                f"{path} names its chromosomes {listing(list(self._ends))}, and the hits are on"
                f" {listing(self.lacking)}: use a file with the genotypes' names"
            )

    def _key(self, chromosome: str) -> str:
        name = self._genome.canonical(chromosome)
        return "X" if name == "XY" else name

    def _distances(self, chromosome: str, start: int, end: int) -> Ints:
        starts, ends = self._ends.get(self._key(chromosome), np.empty((2, 0), int))
        return np.maximum(np.maximum(starts - end, start - ends), 0)

    def overlapping(self, chromosome: str, start: int, end: int) -> list[Gene]:
        places = np.flatnonzero(self._distances(chromosome, start, end) == 0)
        return [self._genes[self._key(chromosome)][place] for place in places]

    def nearest(self, chromosome: str, position: int) -> dict[str, object]:
        """Return the columns `nearest_gene`, with all that tie, and `gene_distance`."""
        if not len(distances := self._distances(chromosome, position, position)):
            return {}
        least = int(distances.min())
        names = (gene.gene for gene in self.overlapping(chromosome, position - least, position + least))
        return {"nearest_gene": ",".join(dict.fromkeys(names)), "gene_distance": least}
