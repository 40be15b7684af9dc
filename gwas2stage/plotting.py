"""The look that all figures share. Importing this module does not import matplotlib."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette. The unadjusted approaches have the warm colours.
APPROACH_COLOURS = {
    "Resid-Adj": "#56B4E9",
    "Resid-Unadj": "#E69F00",
    "RN-Resid-Adj": "#0072B2",
    "RN-Resid-Unadj": "#D55E00",
    "RN-Trait-Adj": "#CC79A7",
    "RN-Aligned-Adj": "#009E73",
}
INK, GUIDE_COLOUR = "#222222", "#777777"

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # A dollar sign in a user's name stays a dollar sign.
    "axes.titlesize": 10,
    "axes.labelcolor": INK,
    "axes.edgecolor": GUIDE_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "xtick.color": GUIDE_COLOUR,
    "ytick.color": GUIDE_COLOUR,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "figure.titlesize": 11,
    "figure.labelsize": 10,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
}


@contextmanager
def styled_figure(width: float, height: float) -> Iterator["Figure"]:
    """A figure of that many inches, to be drawn and saved inside the block. It needs no display."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", STYLE]):
        yield Figure(figsize=(width, height))
