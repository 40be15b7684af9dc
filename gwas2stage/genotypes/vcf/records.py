"""The header of a VCF or BCF file, and where its records begin and end. htslib parses their genotypes."""

import re
import struct
from abc import ABC, abstractmethod

import numpy as np

from gwas2stage.errors import InputError
from gwas2stage.genome import stated_chr_set
from gwas2stage.genotypes.sites import Site
from gwas2stage.genotypes.vcf.bgzf import BgzfFile, Cursor
from gwas2stage.genotypes.vcf.decoding import DOSAGE_FIELDS
from gwas2stage.options.genotypes import MAX_POSITION

_MOST_RECORD_BYTES = 2**30
_FIXED_COLUMNS = 9
_SITE = re.compile(rb"(?:[^\t]*+\t){5}")  # Splitting a record would copy its genotypes.
_BCF_MAGIC = b"BCF\x02"
_FORMAT_DEFINITION = re.compile(rb"^(##FORMAT=<(?:[^\"\n]*,)?ID=(\w+)[,>].*)", re.MULTILINE)
# With no other definitions, htslib leaves the other fields as text, which is quicker.
_TEXT_HEADER = b"""##fileformat=VCFv4.2
##contig=<ID=1>
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
##FORMAT=<ID=HDS,Number=.,Type=Float,Description="">
##FORMAT=<ID=GP,Number=.,Type=Float,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"""
_TEXT_SITE = b"1\t1\t.\tN\t.\t.\t.\t.\t"


class Records(ABC):
    """The header has been read, and the records can be taken one by one."""

    first: int  # The offset of the first record.
    header: bytes  # What htslib must read before some records.
    samples: list[str]
    has_dosages: bool
    contigs: dict[int, str]  # By the numbers that records and the index use.

    def __init__(self, file: BgzfFile, header: bytes) -> None:
        self._file, self.contigs = file, {}
        columns = header.rstrip(b"\0\r\n").rpartition(b"\n")[2].decode(errors="replace").rstrip().split("\t")
        if columns[0] != "#CHROM":
            raise InputError(f"{file.path}: the header does not end with a tab-separated #CHROM line")
        self.samples = columns[_FIXED_COLUMNS:]
        if not self.samples:
            raise InputError(f"{file.path} has no samples")
        self._definitions = {name: line for line, name in _FORMAT_DEFINITION.findall(header)}
        self.has_dosages = any(name.encode() in self._definitions for name in DOSAGE_FIELDS)
        self.chr_set = next(filter(None, map(stated_chr_set, header.splitlines())), None)

    @abstractmethod
    def next(self, cursor: Cursor) -> bytes:
        """The record at the cursor."""

    def beginning(self, cursor: Cursor) -> bytes:
        """Go past a record, and give as much of it as `site` needs, or nothing at a blank line."""
        return self.next(cursor)

    @abstractmethod
    def site(self, offset: int, end: int, record: bytes) -> Site: ...

    def for_htslib(self, record: bytes) -> bytes:
        return record


class TextRecords(Records):
    """A VCF file has a line for each record."""

    def __init__(self, file: BgzfFile, cursor: Cursor) -> None:
        lines = [cursor.line(_MOST_RECORD_BYTES).removeprefix(b"\xef\xbb\xbf")]
        if not lines[0].startswith((b"##", b"#CHROM")):
            raise InputError(f"{file.path} is not a VCF or BCF file: it does not start with ##fileformat")
        while lines[-1].startswith((b"##", b"\n", b"\r\n")):
            lines.append(cursor.line(_MOST_RECORD_BYTES))
        super().__init__(file, b"".join(lines))
        self.first = cursor.tell()
        keys = b"".join(cursor.line(_MOST_RECORD_BYTES).split(b"\t", _FIXED_COLUMNS)[8:9]).split(b":")
        self.has_dosages |= any(name.encode() in keys for name in DOSAGE_FIELDS)
        self.header = _TEXT_HEADER + "\t".join(map(str, range(len(self.samples)))).encode() + b"\n"

    def _fault(self, record: bytes, cause: str) -> InputError:
        start = " ".join(record[:60].decode(errors="replace").split()[:3])
        return InputError(f"{self._file.path}: the record that starts {start!r} {cause}")

    def next(self, cursor: Cursor) -> bytes:
        line = cursor.line(_MOST_RECORD_BYTES)
        if not line.endswith(b"\n"):
            raise self._fault(line, "is over 1 GB long")
        return line

    def beginning(self, cursor: Cursor) -> bytes:
        line = cursor.line(1)
        while not (
            line.endswith(b"\n") or _SITE.match(line) or cursor.at_end() or len(line) > _MOST_RECORD_BYTES
        ):
            line += cursor.line(len(line))
        ended = line.endswith(b"\n") or cursor.skip_line()
        if line.isspace():
            return b""
        if not ended:
            raise self._fault(line, "has no line break: the file is truncated")
        cursor.skip(b"\r\n")  # So that one record ends where the next starts.
        return line

    def _miscounted(self, record: bytes) -> InputError:
        columns = record.count(b"\t") + 1
        return self._fault(record, f"has {columns:,} columns, not {_FIXED_COLUMNS + len(self.samples):,}")

    def for_htslib(self, record: bytes) -> bytes:
        tabs = np.count_nonzero(np.frombuffer(record, np.uint8) == ord("\t"))
        if tabs + 1 != _FIXED_COLUMNS + len(self.samples):  # htslib ignores surplus columns.
            raise self._miscounted(record)
        # cyvcf2 overlooks faults in a record whose contig the header lacks.
        return _TEXT_SITE + record.split(b"\t", _FIXED_COLUMNS - 1)[-1]

    def site(self, offset: int, end: int, record: bytes) -> Site:
        if not (cells := _SITE.match(record)):
            raise self._miscounted(record)
        try:
            chromosome, position, name, reference, alleles, _ = cells[0].decode().split("\t")
        except UnicodeDecodeError:
            raise self._fault(record, "is not UTF-8 text") from None
        if not (position.isdecimal() and len(position) < 20 and int(position) < MAX_POSITION):
            raise self._fault(record, "has a position that is not a whole number")
        return Site(offset, end, chromosome, int(position), name, reference, alleles.split(","))


class BinaryRecords(Records):
    """A BCF record starts with the lengths of its two halves."""

    def __init__(self, file: BgzfFile, cursor: Cursor) -> None:
        start = cursor.read(len(_BCF_MAGIC) + 5)
        text = self._limited(file, cursor, int.from_bytes(start[-4:], "little"))
        super().__init__(file, text)
        self.first, self.header = cursor.tell(), start + text
        for place, line in enumerate(
            re.findall("^##contig=<(.*)>", text.decode(errors="replace"), re.MULTILINE)
        ):
            name, number = (re.search(f"(?:^|,){key}", line) for key in ("ID=([^,]*)", r"IDX=(\d{1,9})$"))
            self.contigs[int(number[1]) if number else place] = name[1] if name else ""
        if b"Type=Float" not in self._definitions.get(b"DS", b"Type=Float"):
            raise InputError(f"{file.path}: DS must have Type=Float")

    @staticmethod
    def _limited(file: BgzfFile, cursor: Cursor, count: int) -> bytes:
        if count > _MOST_RECORD_BYTES:
            raise file.truncated()
        return cursor.read(count)

    def next(self, cursor: Cursor) -> bytes:
        lengths = cursor.read(8)
        return lengths + self._limited(self._file, cursor, sum(struct.unpack("<II", lengths)))

    def site(self, offset: int, end: int, record: bytes) -> Site:
        try:
            contig, position, alleles, samples = struct.unpack_from("<8xii10xHI", record)
            words, place = [], 32
            for _ in range(1 + alleles):
                length, place = record[place] >> 4, place + 1
                if length == 15:  # The length follows, as a typed integer.
                    width = 2 ** (record[place] & 3) // 2
                    length = int.from_bytes(record[place + 1 : place + 1 + width], "little")
                    place += 1 + width
                words.append(record[place : place + length].rstrip(b"\0").decode() or ".")
                place += length
            if samples & 0xFFFFFF != len(self.samples):
                raise self._file.truncated()
            return Site(
                offset, end, self.contigs[contig], position + 1, words[0], words[1], words[2:] or ["."]
            )
        except (struct.error, LookupError, UnicodeDecodeError):
            raise self._file.truncated() from None


def open_records(file: BgzfFile) -> Records:
    binary = Cursor(file, 0).line(len(_BCF_MAGIC)).startswith(_BCF_MAGIC)
    return (BinaryRecords if binary else TextRecords)(file, Cursor(file, 0))
