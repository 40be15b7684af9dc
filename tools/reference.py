"""Write the typed stub of the Python API and the manual's option reference from the options' declarations.

python -m tools.reference
"""

import inspect
import re
from dataclasses import MISSING, fields
from pathlib import Path

import gwas2stage
from gwas2stage.commands import COMMANDS
from gwas2stage.options.declare import flag_name

ROOT = Path(__file__).parents[1]
STUB_HEAD = """\
# Written by `python -m tools.reference` from the options' declarations.
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from pandas import DataFrame

from gwas2stage.commands.submit.command import Submission
from gwas2stage.errors import InputError as InputError
from gwas2stage.errors import UsageError as UsageError
from gwas2stage.results.finished import Results as Results

__version__: str
"""
PAGE_HEAD = """\
# Option reference

`gwas2stage COMMAND --help` shows the same text. In [Python](python.md) each option is a keyword, with
underscores for its hyphens. An option marked *list* can be repeated, and its names or numbers can be joined
by commas. `python -m tools.reference` writes this page from the options' declarations.
"""


def annotation(kind):
    text = kind if isinstance(kind, str) else inspect.formatannotation(kind)
    return re.sub(r"\b(?:\w+\.)+(?=\w)", "", text)


def stub():
    lines = [STUB_HEAD]
    for name, command in COMMANDS.items():
        signature = inspect.signature(getattr(gwas2stage, name))
        lines.append(f"def {name}(")
        keywords_begun = False
        for item in signature.parameters.values():
            if item.kind is item.KEYWORD_ONLY and not keywords_begun:
                lines.append("    *,")
            keywords_begun |= item.kind in (item.KEYWORD_ONLY, item.VAR_POSITIONAL)
            star, default = (
                "*" * (item.kind is item.VAR_POSITIONAL),
                " = ..." * (item.default is not item.empty),
            )
            lines.append(f"    {star}{item.name}: {annotation(item.annotation)}{default},")
        lines.append(f") -> {annotation(signature.return_annotation)}:")
        lines.append(f'    """{command.help.splitlines()[0]}"""\n')
    return "\n".join(lines)


def row(item):
    declared = item.metadata["option"]
    usage = " ".join(filter(None, [flag_name(item.name), declared.metavar]))
    default = ",".join(map(str, item.default)) if isinstance(item.default, tuple) else item.default
    default = "Required" if default is MISSING else "" if default is None or default is False else default
    cells = [f"`{usage}`" + " *list*" * declared.many, declared.help, str(default)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def page():
    lines, users = [PAGE_HEAD, "| Command | What it does |", "|---|---|"], {}
    for name, command in COMMANDS.items():
        usage = f"{name} {command.arguments}".strip().replace("|", "\\|")
        lines.append(f"| `{usage}` | {command.help.splitlines()[0]} |")
        for group in command.groups:
            users.setdefault(group, []).append(f"`{name}`")
    for group, names in users.items():
        lines += [f"\n## {group.title}\n\nFor {', '.join(names)}.\n", "| Option | Meaning | Default |"]
        lines += ["|---|---|---|", *map(row, fields(group))]
    return "\n".join(lines) + "\n"


FILES = {ROOT / "gwas2stage/__init__.pyi": stub, ROOT / "docs/options.md": page}

if __name__ == "__main__":
    for path, make in FILES.items():
        path.write_text(make())
