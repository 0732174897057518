"""Figures as small panels, which sit side by side on a laptop and stack on a phone."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib as mpl
import seaborn as sns
from IPython.display import Image, display
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from enginelab.engines import ENGINES
from enginelab.report.markup import Html

MAX_PANELS = 12
_WIDTH_IN, _DPI = 5.2, 150
_ENGINE_COLORS = {name: engine.color for name, engine in ENGINES.items() if engine.color}
_SPARE_COLORS = ("#332288", "#999933", "#555555", "#AA4499")
_MARKERS = "os^DvP<X>ph*"
_DASHES = ("-", "--", ":", "-.")
_RC: dict[Any, Any] = {"text.parse_math": False, "font.size": 10, "axes.titlesize": 10.5, "grid.color": "0.9"}


@dataclass(frozen=True)
class Look:
    color: str
    marker: str
    linestyle: str


def looks(engines: Mapping[str, str | None]) -> dict[str, Look]:
    """An engine has one colour everywhere. Its arms differ in their dashes, and all arms in their markers."""
    free = [color for engine, color in _ENGINE_COLORS.items() if engine not in engines.values()]
    spare = cycle([*_SPARE_COLORS, *free] if any(engines.values()) else [*free, *_SPARE_COLORS])
    uses, found = Counter[str](), {}
    for (arm, engine), marker in zip(engines.items(), cycle(_MARKERS), strict=False):
        color = _ENGINE_COLORS.get(engine or "") or next(spare)
        found[arm] = Look(color, marker, _DASHES[uses[color] % len(_DASHES)])
        uses[color] += 1
    return found


class View:
    """Panels and text, in the order shown."""

    def __init__(self, *parts: Image | Html) -> None:
        self.parts = list(parts)

    def _ipython_display_(self) -> None:
        for part in self.parts:
            display(part)

    @contextmanager
    def figure(self, alt: str, height_in: float = 3.5, width_in: float = _WIDTH_IN) -> Iterator[Figure]:
        with styled():
            figure = Figure(figsize=(width_in, height_in), layout="constrained")
            yield figure
            self.add(figure, alt)

    @contextmanager
    def panel(self, title: str, xlabel: str, ylabel: str, legend: Mapping[str, Look]) -> Iterator[Axes]:
        columns = max(1, min(4, 62 // (max(map(len, map(short, legend)), default=0) + 8)))
        with self.figure(
            f"{title}: {ylabel} against {xlabel}", 3.3 + 0.21 * math.ceil(len(legend) / columns)
        ) as figure:
            axes = figure.subplots()
            plain_numbers(axes.yaxis)
            yield axes
            axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
            if legend:
                handles = [Line2D([], [], ms=5, **vars(look)) for look in legend.values()]
                names = list(map(short, legend))
                figure.legend(
                    handles, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
                )

    def draw(self, make: Callable[[], Figure], alt: str) -> None:
        with styled():
            self.add(make(), alt)

    def add(self, figure: Figure, alt: str) -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=_DPI, metadata={"Software": None})
        self.parts.append(Image(png.getvalue(), width=round(96 * figure.get_figwidth()), alt=alt))


@contextmanager
def styled() -> Iterator[None]:
    with sns.axes_style("whitegrid"), mpl.rc_context(_RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an arm's name may be in any script
        yield


def short(name: str) -> str:
    return name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}"


def plain_numbers(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


def log_ticks(axis: Axis, decades: float) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    axis.set_minor_locator(NullLocator())
    plain_numbers(axis)


def value_axis(axes: Axes, which: str, values: Iterable[float]) -> None:
    """Start the axis at zero, or make it logarithmic where the values span too much for that."""
    known = [value for value in values if value > 0]
    axis = axes.xaxis if which == "x" else axes.yaxis
    if known and max(known) > 30 * min(known):
        axes.set(**{f"{which}scale": "log", f"{which}lim": (min(known) / 1.6, max(known) * 1.6)})
        log_ticks(axis, math.log10(max(known) / min(known)))
    elif known:
        # An interval from two repeats can be enormous, and must not flatten everything else.
        top = (axes.get_xlim() if which == "x" else axes.get_ylim())[1]
        axes.set(**{f"{which}lim": (0, min(max(top, 1.08 * max(known)), 1.7 * max(known)))})
        plain_numbers(axis)


def level_axis(axes: Axes, levels: Iterable[float]) -> None:
    ticks = sorted(set(levels))
    if ticks[0] > 0 and ticks[-1] >= 4 * ticks[0]:
        axes.set_xscale("log")
    ticks = ticks[:: math.ceil(len(ticks) / 10)]
    axes.set_xticks(ticks, [f"{tick:,g}" if tick else "unknown" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
