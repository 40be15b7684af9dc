"""What the report's figures share: marks, axes of -log10 p, thinned scatter plots and rendering."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats, to_numpy
from gwas2stage.commands.report.markup import Html, tag
from gwas2stage.plotting import APPROACH_COLOURS, GUIDE_COLOUR, INK, styled_figure
from gwas2stage.results.report_files import FIGURES, signature

WIDTH, DPI = 10, 200
BAND_COLOUR = "#E8E8E8"
NEG_LOG_P = "\N{MINUS SIGN}log₁₀ p"
GUIDE: dict[str, Any] = {"color": GUIDE_COLOUR, "linewidth": 0.8, "linestyle": "--"}
CELLS = 1600
HIGHEST = 1e6  # Of -log10 p. It keeps infinity off the axes.
# For strata and set tests, which must not be taken for approaches.
OTHER_MARKS: list[dict[str, Any]] = [
    {"color": colour, "marker": marker, "mew": 0, "ls": ""}
    for colour, marker in zip(
        [INK, "#AA4499", "#44AA99", "#999933", "#332288", "#882255"], "os^vDP", strict=True
    )
]
_LINEAR_UP_TO, _LONGEST_LINEAR = 20, 40
_MARKERS = {"residual": "s", "ranked residual": "o", "ranked trait": "D", "aligned rank": "P"}
_UNADJUSTED_MARKERS = {"residual": "v", "ranked residual": "^"}


def marks(approach: str, size: float) -> dict[str, Any]:
    """Keywords for `plot`. Each approach has a shape as well as a colour, for print in grey."""
    row = APPROACHES[approach]
    marker = (_MARKERS if row.adjusted else _UNADJUSTED_MARKERS)[row.outcome]
    size *= {"s": 0.85, "D": 0.8, "o": 1}.get(marker, 1.15)
    return {"color": APPROACH_COLOURS[approach], "marker": marker, "markersize": size, "mew": 0, "ls": ""}


def dot_size(count: int) -> float:
    return 3.5 if count < 5000 else 2.5


def legend(figure: Figure, approaches: Iterable[str], recommended: str | None, columns: int = 6) -> None:
    handles = [
        Line2D([], [], label=name + " (recommended)" * (name == recommended), **marks(name, 6.5))
        for name in approaches
    ]
    figure.legend(
        handles=handles, loc="outside lower center", ncols=columns, handletextpad=0.1, columnspacing=1.1
    )


def p_axis(axes: Axes, which: str, highest: float, headroom: float = 0.05) -> None:
    """An axis of -log10 p. It turns logarithmic where a few strong hits would flatten all the rest."""
    axis, top = getattr(axes, f"{which}axis"), max(highest, 1) * (1 + headroom)
    if highest > _LONGEST_LINEAR:
        decades = np.log10(highest / _LINEAR_UP_TO)
        getattr(axes, f"set_{which}scale")(
            "symlog", linthresh=_LINEAR_UP_TO, linscale=max(decades, 0.5) * 1.5
        )
        top = highest * 10 ** (2.4 * headroom * max(decades, 0.5))
        steps = (1, 2, 5) if decades < 1 else (1, 3) if decades < 2 else (1,)
        far = [
            step * 10**power
            for power in range(1, 7)
            for step in steps
            if _LONGEST_LINEAR < step * 10**power < top
        ]
        ticks = [0, 5, 10, 15, _LINEAR_UP_TO, *far]
        axis.set_ticks(ticks, map(str, ticks))
        axis.set_minor_locator(NullLocator())
        if which == "y":
            axes.axhline(_LINEAR_UP_TO, color=BAND_COLOUR, lw=0.8, zorder=0)
            along = axes.get_yaxis_transform()
            axes.text(
                0.015, 1.03 * _LINEAR_UP_TO, "log scale above", transform=along, size=7, color=GUIDE_COLOUR
            )
    else:
        axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    getattr(axes, f"set_{which}lim")(0, top)


def heights(table: pa.Table, column: str) -> Floats:
    """A column of -log10 p, as it is drawn."""
    return np.minimum(to_numpy(table[column]), HIGHEST)


def panels(figure: Figure, count: int, columns: int) -> Sequence[Axes]:
    grid = list(figure.subplots(-(-count // columns), columns, squeeze=False).flat)
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def p_share(neg_log_p: Floats) -> Floats:
    """-log10 p on a scale of 0 to 1, whose cells are 0.03 wide near 0 and 0.8% wide far out."""
    return np.log1p(np.abs(neg_log_p) / 4) / np.log1p(HIGHEST / 4)


class Points:
    """A scatter plot of millions of rows keeps one point in each cell of a fine grid."""

    def __init__(self) -> None:
        self._taken = np.zeros((CELLS + 1) ** 2, bool)
        self._kept = [np.empty((2, 0))]

    def add(self, x: Floats, y: Floats, x_share: Floats, y_share: Floats) -> None:
        """The shares place each point in the grid. A point with one outside 0 to 1, or NaN, is left out."""
        rows = np.flatnonzero((x_share >= 0) & (x_share <= 1) & (y_share >= 0) & (y_share <= 1))
        across, up = ((share[rows] * CELLS).astype(np.intp) for share in (x_share, y_share))
        cells = up * (CELLS + 1) + across
        fresh = ~self._taken[cells]
        cells, firsts = np.unique(cells[fresh], return_index=True)
        self._taken[cells] = True
        rows = rows[fresh][firsts]
        self._kept.append(np.array([x[rows], y[rows]]))

    def coordinates(self) -> Floats:
        """The (2, points) x and y of those that were kept."""
        return np.concatenate(self._kept, axis=1)


@dataclass(frozen=True)
class Drawing:
    """A drawing is a figure that is yet to be drawn. Its size is in inches."""

    kind: str  # For the file's name.
    caption: str
    height: float
    draw: Callable[[Figure], None]
    width: float = WIDTH


def _png(image: Image.Image, **settings: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", **settings)
    return buffer.getvalue()


def _render(drawing: Drawing, title: str) -> Image.Image:
    with styled_figure(drawing.width, drawing.height) as figure, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.set_dpi(DPI)
        figure.suptitle(title, x=0.005, ha="left", fontweight="bold", fontsize=10)
        drawing.draw(figure)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


@dataclass(frozen=True)
class Gallery:
    """A gallery renders drawings, and keeps each as a PNG for figures/."""

    files: dict[str, bytes]  # By name. All the galleries of a page share it.
    stem: str  # Of the files' names.
    title: str

    def titled(self, words: str, stem: str = "") -> "Gallery":
        """A gallery for one part of this one's subject."""
        return replace(
            self, stem=f"{self.stem}-{stem}" if stem else self.stem, title=f"{self.title}, {words}"
        )

    def save(self, drawing: Drawing) -> tuple[str, Image.Image]:
        """Return the file's path from the page, and the picture."""
        name, image, metadata = f"{self.stem}-{drawing.kind}.png", _render(drawing, self.title), PngInfo()
        metadata.add_text("Software", signature(name))
        self.files[name] = _png(image, pnginfo=metadata, dpi=(DPI, DPI), compress_level=3)
        return f"{FIGURES}/{name}", image

    def show(self, drawing: Drawing) -> Html:
        """Save the drawing, and return it for the page in 256 colours, which is several times smaller."""
        path, image = self.save(drawing)
        palette = image.quantize(method=Image.Quantize.FASTOCTREE)
        # The octree averages white with its neighbours, which shows against the page.
        palette.putpalette([255 if level > 250 else level for level in palette.getpalette() or []])
        source = "data:image/png;base64," + base64.b64encode(_png(palette)).decode()
        size = f"--share:{drawing.width / WIDTH:.2f}"
        picture = tag("img", src=source, alt=f"{self.title}: {drawing.kind}", style=size)
        return tag("figure", picture, tag("figcaption", drawing.caption, " ", tag("code", path)))
