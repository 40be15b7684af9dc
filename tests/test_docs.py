"""Every `sh` and `python` block of the manual runs, and every link between its pages leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gwas2stage.cli import main
from tests.support import ROOT, succeed
from tools.reference import FILES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:sh|python)")], ids=lambda page: page.name
)
def test_commands_run(page, tmp_path):
    shell, python = blocks(page, "sh"), blocks(page, "python")
    if absent := [
        name
        for name in ("plink2", "bcftools")
        if re.search(rf"^{name} ", shell, re.M) and not shutil.which(name)
    ]:
        pytest.skip(f"{absent[0]} is not installed")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in (["bash", "-euc", shell], [sys.executable, "-c", python]):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    # A table that a page's own code prints is still the one on the page.
    for line in done.stdout.splitlines():
        assert not line.startswith("| ") or line in page.read_text()


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("command", main.list_commands(None))
def test_help_has_groups_and_an_example(command):
    text = succeed(command, "--help").stdout
    assert re.search(rf"^Example:\n  gwas2stage {command} ", text, re.MULTILINE) and "\nOptions:" not in text


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_generated_files_are_current(path):
    assert path.read_text() == FILES[path](), "run python -m tools.reference"
