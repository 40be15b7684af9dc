import pytest
from PIL import Image


@pytest.fixture
def undrawn(monkeypatch):
    """Blank figures, for tests of the page's text: drawing is most of a report's time."""
    monkeypatch.setattr("gwas2stage.commands.report.drawing._render", lambda *_: Image.new("RGB", (2, 2)))
