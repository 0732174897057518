"""A view: figures and text in the order shown, with the DataFrame behind them."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from enginelab.common.text import count
from enginelab.report import markup
from enginelab.report.markup import Html
from enginelab.report.style import Look, plain_numbers, short
from enginelab.report.svg import SVG_TYPE, Spot, as_svg

_WIDTH_IN, _DPI = 5.2, 150  # such panels sit side by side on a laptop, and stack on a phone
_RC: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.titlesize": 10.5,
    "grid.color": "0.9",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
}


@contextmanager
def _styled() -> Iterator[None]:
    with sns.axes_style("whitegrid"), mpl.rc_context(_RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an arm's name may be in any script
        yield


class Chart(Figure):
    """A matplotlib Figure that Jupyter displays without pyplot. Its label is its alternative text."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.spots: list[Spot] = []

    def savefig(self, *args: Any, **options: Any) -> None:
        with _styled():  # matplotlib makes ticks and grid lines only when it draws
            super().savefig(*args, **options)

    def _repr_png_(self) -> tuple[str, dict[str, Any]]:
        self.savefig(png := io.BytesIO(), format="png", dpi=_DPI, metadata={"Software": None})
        about = {"width": round(96 * self.get_figwidth()), "alt": str(self.get_label())}
        return base64.b64encode(png.getvalue()).decode(), about

    def bundle(self) -> tuple[dict[str, str], dict[str, Any]]:
        png, about = self._repr_png_()
        layout = self.get_layout_engine()
        self.set_layout_engine("none")  # the PNG has just settled it, and it is most of the work
        try:
            return {"image/png": png, SVG_TYPE: as_svg(self, self.spots)}, {"image/png": about}
        finally:
            self.set_layout_engine(layout)


def mark(axes: Axes, x: float, y: float, text: str) -> None:
    """In a report, show this text when the reader points at that place."""
    if isinstance(figure := axes.get_figure(), Chart):
        figure.spots.append(Spot(axes, x, y, text))


class View:
    """What a `show` function returns. Jupyter displays it as it is at that moment, restyled or not.

    `figures` lists its matplotlib Figures, and `data` is the DataFrame behind them or behind its table.
    """

    def __init__(self, *parts: Chart | Html, data: pd.DataFrame | None = None, applies: bool = True) -> None:
        self.applies = applies  # otherwise a notebook says why not, and a report leaves its section out
        self.parts = list(parts)
        self.data = pd.DataFrame() if data is None else data.reset_index(drop=True)

    @property
    def figures(self) -> list[Figure]:
        return [part for part in self.parts if isinstance(part, Figure)]

    def outputs(self) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
        """Each part as a notebook stores it: its content and its metadata, both by MIME type."""
        for part in self.parts:
            if isinstance(part, Html):
                yield (
                    {"text/html": part._repr_html_()},
                    {"text/html": {"title": part.title, "applies": self.applies}},
                )
            else:
                yield part.bundle()

    def _ipython_display_(self) -> None:
        for content, metadata in self.outputs():
            display(content, metadata=metadata, raw=True)

    def _repr_html_(self) -> str:
        parts = (part if isinstance(part, Html) else markup.image(*part._repr_png_()) for part in self.parts)
        return markup.joined(parts)._repr_html_()

    def __repr__(self) -> str:
        return f"<View: {count(len(self.figures), 'figure')}, {count(len(self.data), 'row')} of data>"

    @contextmanager
    def figure(self, alt: str, height_in: float = 3.5) -> Iterator[Figure]:
        with _styled():
            yield (figure := Chart(figsize=(_WIDTH_IN, height_in), layout="constrained"))
        figure.set_label(alt)
        self.parts.append(figure)

    @contextmanager
    def panel(self, title: str, xlabel: str, ylabel: str, legend: Mapping[str, Look]) -> Iterator[Axes]:
        names = list(map(short, legend))
        columns = max(1, min(4, 62 // (max(map(len, names), default=0) + 8)))
        height_in = 3.3 + 0.21 * math.ceil(len(legend) / columns)
        with self.figure(f"{title}: {ylabel} against {xlabel}", height_in) as figure:
            axes = figure.subplots()
            plain_numbers(axes.yaxis)
            yield axes
            axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
            if legend:
                handles = [Line2D([], [], ms=5, **vars(look)) for look in legend.values()]
                figure.legend(
                    handles, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
                )

    def draw(self, make: Callable[[], Chart], alt: str) -> None:
        with _styled():
            self.parts.append(figure := make())
        figure.set_label(alt)
