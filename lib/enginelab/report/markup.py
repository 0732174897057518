"""Pieces of HTML for a notebook to show. Every function escapes the text that it is given."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

import pandas as pd

from enginelab.analysis.export import to_csv
from enginelab.common.text import strip_controls

_MAX_ROWS = 500
_MAX_CSV_BYTES = 1 << 20
_WORD_CHARS = 18  # a longer cell may wrap
_PROSE_CHARS = 36


@dataclass(frozen=True)
class Html:
    markup: str = ""

    def _repr_html_(self) -> str:
        return f'<div class="lab tex2jax_ignore mathjax_ignore">{self.markup}</div>'

    def __repr__(self) -> str:
        return "<HTML>"

    def __add__(self, other: "Html") -> "Html":
        return Html(self.markup + other.markup)


def _text(text: object) -> str:
    return escape(strip_controls(str(text)))


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", _text(text))


def joined(parts: Iterable[Html]) -> Html:
    return Html("".join(part.markup for part in parts))


def heading(text: str, level: int = 3) -> Html:
    return Html(f"<h{level}>{_text(text)}</h{level}>")


def paragraph(text: str) -> Html:
    return Html(f"<p>{_prose(text)}</p>")


def note(text: str) -> Html:
    return Html(f'<p class="note">{_prose(text)}</p>')


def code(text: str) -> Html:
    return Html(f'<pre style="white-space:pre-wrap;overflow-wrap:anywhere">{_text(text)}</pre>')


def bullets(lines: Iterable[str]) -> Html:
    items = "".join(f"<li>{_prose(line)}</li>" for line in lines)
    return Html(items and f"<ul>{items}</ul>")


def folded(summary: str, body: Html) -> Html:
    return Html(f"<details><summary>{_text(summary)}</summary>{body.markup}</details>")


def verdict_box(headline: str, body: Html) -> Html:
    return Html(
        f'<div class="answer"><p class="headline"><strong>{_text(headline)}</strong></p>{body.markup}</div>'
    )


def table(shown: pd.DataFrame, name: str, data: pd.DataFrame | None = None) -> Html:
    """`shown` holds text. `data` is what its CSV file holds, if that is more."""
    if shown.empty:
        return Html()
    rows = shown.head(_MAX_ROWS).astype(object).where(shown.notna(), "")
    kinds = [_kind(rows[column]) for column in rows.columns]
    head = "".join(
        f'<th class="{kind}">{_text(column)}</th>' for column, kind in zip(rows.columns, kinds, strict=True)
    )
    body = "".join(
        "<tr>"
        + "".join(
            f'<td class="{kind}">{_cell(value, kind)}</td>' for value, kind in zip(row, kinds, strict=True)
        )
        + "</tr>"
        for row in rows.itertuples(index=False)
    )
    markup = f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    cut = f"The first {_MAX_ROWS} of {len(shown):,} rows. " * (len(shown) > _MAX_ROWS)
    return Html(f'{markup}<p class="note">{cut}{_csv_link(shown if data is None else data, name)}</p>')


def _cell(value: object, kind: str) -> str:
    """An interval is set small, and moves under its figure where the table is wide."""
    figure, bracket, rest = _text(value).partition(" (")
    return f"{figure} <small>({rest}</small>" if bracket and kind == "number" else _text(value)


def _kind(column: Iterable[object]) -> str:
    texts = [text for text in map(str, column) if text]
    longest = max(map(len, texts), default=0)
    if all(text[0] in "0123456789-+≈–" for text in texts) and longest <= _PROSE_CHARS:
        return "word" if any(", " in text or "user" in text for text in texts) else "number"
    return "prose" if longest > 2 * _PROSE_CHARS else "phrase" if longest > _WORD_CHARS else "word"


def _csv_link(data: pd.DataFrame, name: str) -> str:
    if len(csv := to_csv(data).encode("utf-8-sig")) > _MAX_CSV_BYTES:  # with a BOM, Excel reads it as UTF-8
        return "This table is too large to embed as CSV; use <code>enginelab export</code>."
    return (
        f'<a download="{_text(name)}.csv" '
        f'href="data:text/csv;base64,{base64.b64encode(csv).decode()}">Save as CSV</a>'
    )
