"""One study, saved in every way that is supported, gives one result."""

import gzip
import os
import threading

import numpy as np
import pandas as pd
import pytest

from gwas2stage.errors import InputError
from gwas2stage.text import lines as text
from gwas2stage.text import tables
from gwas2stage.text.regular import read_regular
from tests import naive
from tests.support import assert_same_results, invoke, make_study, read_results, succeed

APPROACH = "RN-Resid-Adj"
MISSING = ["", "NA", "na", "NaN", "nan", "N/A", "n/a", ".", "NONE", "None", "-9", "-9.0"]


@pytest.fixture
def study(tmp_path):
    study = make_study(tmp_path, samples=90, variants=6)
    study.covar["clinic"] = study.covar.clinic.replace({"east": "São Paulo", "west": "Zürich; Nord, 2"})
    study.pheno = study.pheno.drop(columns="normal").rename(columns={"skewed": "größe"})
    study.pheno.loc[[3, 70], "größe"] = np.nan
    study.covar.loc[[5, 80], "pc"] = np.nan
    study.covar.loc[[7, 60], "clinic"] = np.nan
    return study.write()


def assert_right(study, *options):
    found = study.scan("--approach", APPROACH, *options)
    assert set(found.trait) == {"größe"} and set(found.n) == {84}
    naive.assert_accurate(found, naive.scan(study, "größe", APPROACH))


def rewrite(study, change):
    for name in ("pheno.tsv", "covar.tsv"):
        path = study.directory / name
        changed = change(path.read_text(encoding="utf-8"))
        path.write_bytes(changed if isinstance(changed, bytes) else changed.encode())


def joined(content, delimiter, quote_all=False):
    def spelt(cell):
        return f'"{cell}"' if quote_all or set(cell) & set(" ,;") else cell

    return "".join(delimiter.join(map(spelt, line.split("\t"))) + "\n" for line in content.splitlines())


def numbered(content, heading, delimiter):
    header, *rows = joined(content, delimiter, quote_all=True).splitlines(keepends=True)
    return heading + header + "".join(f'"{number}"{delimiter}{row}' for number, row in enumerate(rows, 1))


SPELLINGS = {
    "spaces": lambda content: joined(content, " "),
    "aligned": lambda content: "  " + joined(content, "   ").replace("\n", " \n  "),
    "commas": lambda content: joined(content, ","),
    "semicolons": lambda content: joined(content, ";"),
    "quoted": lambda content: joined(content, ",", quote_all=True),
    "padded": lambda content: joined(content, " , "),
    "tabs and spaces": lambda content: joined(content, "\t").replace("\t", " ", 1),
    "CRLF": lambda content: content.replace("\n", "\r\n"),
    "CR": lambda content: content.replace("\n", "\r"),
    "byte-order mark": lambda content: "\ufeff" + content,
    "gzip": lambda content: gzip.compress(content.encode()),
    "blank rows": lambda content: "\n" + content.replace("\n", "\n\n \n\t\t\n"),
    "Excel": lambda content: "\ufeffsep=;\r\n" + joined(content, ";").replace("\n", ";;\r\n") + ";;;;;;\r\n",
    "no last newline": str.rstrip,
    "trailing tab in rows": lambda content: content.replace("\n", "\t\n").replace("\t\n", "\n", 1),
    "trailing tab in header": lambda content: content.replace("\n", "\t\n", 1),
    "title": lambda content: "Visit 2, listed by IID\n\n# made on Monday\n" + content,
    "#FID": lambda content: "#" + content,
    "lower case": lambda content: content.replace("FID\tIID", "fid\tiid"),
    "#IID": lambda content: "#" + "\n".join(line.split("\t", 1)[1] for line in content.splitlines()),
    "write.table": lambda content: numbered(content, "", " "),
    "write.csv": lambda content: numbered(content, '"",', ","),
    "pandas index": lambda content: numbered(content, "Unnamed: 0,", ","),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling(study, spelling):
    rewrite(study, SPELLINGS[spelling])
    assert_right(study)


def test_parquet(study):
    study.pheno.set_index(["FID", "IID"]).to_parquet(study.directory / "pheno.tsv")
    covar = study.covar.astype({"clinic": "category", "age": "int16"}).sample(frac=1, random_state=0)
    covar.rename(columns={"pc": "age.pc"}).to_parquet(study.directory / "covar.tsv", row_group_size=20)
    assert_right(study)


@pytest.mark.parametrize("kind", [int, float])
def test_numeric_ids_in_parquet(study, kind):
    numbers = 10**15 + 10**10 * np.arange(90)
    study.fam["IID"] = numbers
    study.write()
    study.pheno.assign(IID=numbers.astype(kind)).to_parquet(study.directory / "pheno.tsv")
    study.covar.assign(IID=numbers.astype(kind)).to_parquet(study.directory / "covar.tsv")
    assert_right(study)


def test_id_column_in_one_table_and_iid_in_the_other(study):
    pheno = study.pheno.drop(columns="FID").rename(columns={"IID": "eid"})
    pheno[["größe", "eid"]].to_csv(study.directory / "pheno.tsv", index=False)
    assert_right(study, "--id-column", "eid")


def test_a_note_with_a_line_break_in_an_unused_column(study):
    notes = ["seen twice,\nthen moved" if row % 9 == 0 else "5'11\"" for row in range(90)]
    study.pheno.assign(notes=notes).to_csv(study.directory / "pheno.tsv", index=False)
    assert_right(study, "--pheno-name", "größe")


def test_pedigree_columns_are_not_traits(study):
    study.pheno.assign(PAT=0, MAT="m1", SEX=np.arange(90) % 3).to_csv(
        study.directory / "pheno.tsv", index=False
    )
    assert_right(study)


def test_a_pipe(study):
    path = study.directory / "pheno.tsv"
    content = path.read_bytes()
    path.unlink()
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    assert_right(study)


def random_spelling(frame, rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    delimiter, newline, quote_all = pick("\t", " ", ",", ";"), pick("\n", "\r\n"), pick(False, False, True)
    padding = pick("", "", " ") if delimiter != " " else pick("", " ", "\t")
    frame = frame.sample(frac=1, random_state=rng).drop(columns=pick([], ["FID"]))
    names = [pick(name, name.lower()) if name.endswith("ID") else name for name in frame]
    lines = []
    for row in [[pick("", "#") + names[0], *names[1:]], *frame.to_numpy(object)]:
        cells = []
        for value in row:
            if pd.isna(value):
                value = pick(*MISSING[delimiter == " " :])
            elif not isinstance(value, str):
                value = pick(repr(float(value)), f"{value:.17e}", f"{value:+.17G}")
            cells.append(f'"{value}"' if quote_all or {delimiter, " "} & set(value) else value)
        lines.append((padding + delimiter + padding).join(cells))
        if rng.random() < 0.01:
            lines.append(pick("", "  ", delimiter * 3))
    content = (pick("", "\ufeff") + newline.join(lines) + pick("", newline, newline * 3)).encode()
    return pick(content, gzip.compress(content))


@pytest.mark.parametrize("seed", range(4))
def test_any_mixture_of_spellings_gives_the_same_result(study, seed, monkeypatch):
    clean, rng = study.scan("--approach", APPROACH), np.random.default_rng(seed)
    for _ in range(8):
        monkeypatch.setattr(text, "_PIECE_BYTES", int(rng.choice([100, 1000, 10**6])))
        (study.directory / "pheno.tsv").write_bytes(random_spelling(study.pheno, rng))
        (study.directory / "covar.tsv").write_bytes(random_spelling(study.covar, rng))
        assert_same_results(study.scan("--approach", APPROACH), clean)


def test_arrow_and_the_row_reader_agree_wherever_arrow_answers(tmp_path, monkeypatch):
    rng, path, answered = np.random.default_rng(0), tmp_path / "table", 0
    cells = [
        "a",
        "1",
        "",
        " ",
        "b c",
        '"d,e"',
        '"',
        ' "f"',
        '"g" ',
        '"h\ni"',
        "\t",
        "\u00a0",
        '""',
        "j,k",
        "\r",
    ]
    weights = np.array([30, 30, *[1] * (len(cells) - 2)])
    for _ in range(400):
        delimiter = rng.choice(["\t", " ", ","])
        rows = [["IID", "x", "y"], *rng.choice(cells, (4, 3), p=weights / weights.sum())]
        path.write_bytes("\n".join(map(delimiter.join, rows)).encode())
        outcomes = []
        for reader in (read_regular, lambda *_: None):
            monkeypatch.setattr(tables, "read_regular", reader)
            try:
                columns = tables.open_table(path, ["IID"]).read([0, 1])
                outcomes.append([columns[0].to_pylist(), columns[1].to_pylist()])
            except InputError as error:
                outcomes.append(str(error))
        assert outcomes[0] == outcomes[1], path.read_bytes()
        answered += isinstance(outcomes[0], list)
    assert answered > 100


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at = int(rng.integers(len(content) + 1) * rng.choice([0.02, 1]))
        pieces = [b"", b'"', b"\t", b",", b" ", b"\n", b"\r", b"\0", b"#", b"-9", b"e999", rng.bytes(3)]
        content[at : at + int(rng.choice([0, 1, 1, 20, 10**6], p=[0.3, 0.3, 0.2, 0.15, 0.05]))] = pieces[
            rng.integers(len(pieces))
        ]
    return bytes(content)


@pytest.mark.parametrize("form", ["text", "gzip", "Parquet", "keep"])
def test_mutated_bytes_give_a_result_or_one_line(study, form):
    rng, out = np.random.default_rng(len(form)), study.directory / "out"
    path, options = study.directory / "covar.tsv", ["--approach", APPROACH, "--quiet", "--overwrite"]
    content = {
        "text": path.read_bytes(),
        "gzip": gzip.compress(path.read_bytes(), mtime=0),
        "Parquet": study.covar.to_parquet(compression=None),
        "keep": (study.directory / "study.fam").read_bytes(),
    }[form]
    if form == "keep":
        path = study.directory / "keep.txt"
        options += ["--keep", path]
    path.write_bytes(content)
    succeed("scan", *study.inputs, *options, "--out", out)
    refused = 0
    for _ in range(25):
        path.write_bytes(mutated(content, rng))
        result = invoke("scan", *study.inputs, *options, "--out", out)
        lines = [line for line in result.stderr.splitlines() if not line.startswith("Warning: ")]
        if result.exit_code:
            refused += 1
            assert result.exit_code == 1 and len(lines) == 1 and lines[0].startswith("Error: "), result.stderr
        else:
            assert not lines and read_results(out).n.max() <= 88
    assert refused
