"""An executed notebook as one HTML file, with no code, no script and nothing to fetch."""

import re
from html import escape, unescape
from pathlib import Path
from typing import Any

import nbformat
from nbconvert.filters.markdown_mistune import markdown2html_mistune

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{style}</style>
</head>
<body><main>
{body}
</main></body>
</html>
"""
_PANEL_PX = 500  # a wider figure scrolls on a phone, where it would shrink past reading
WORKBENCH = "workbench"  # the tag of cells that serve whoever runs the notebook, not the report's reader


def page(body: str) -> str:
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return _PAGE.format(title=escape(title_of(body)), style=style, body=body)


def title_of(html: str) -> str:
    return unescape(found[1]) if (found := re.search(r"<h1>([^<]*)", html)) else "enginelab"


def headline_of(html: str) -> str:
    return unescape(found[1]) if (found := re.search(r'class="headline"><strong>([^<]*)', html)) else ""


def render(notebook: Path) -> str:
    parts = []
    for cell in nbformat.read(notebook, as_version=4).cells:
        if WORKBENCH in cell.metadata.get("tags", ()):
            continue
        if cell.cell_type == "markdown":
            parts.append(re.sub(r'<a class="anchor-link".*?</a>', "", markdown2html_mistune(cell.source)))
        elif outputs := "".join(map(_output, cell.get("outputs", ()))):
            parts.append(f'<div class="outputs">{outputs}</div>')
    return page("\n".join(parts))


def _output(output: Any) -> str:
    data = output.get("data", {})
    if "image/png" in data:
        about = output.metadata.get("image/png", {})
        width, alt = int(about.get("width", _PANEL_PX)), escape(about.get("alt", "A figure"))
        image = f'<img alt="{alt}" width="{width}" src="data:image/png;base64,{data["image/png"].strip()}">'
        return f'<div class="wide">{image}</div>' if width > _PANEL_PX else image
    if "text/html" in data:
        return f"<div>{data['text/html']}</div>"
    text = data.get("text/plain") or (output.get("name") == "stdout" and output.text)
    return f"<div><pre>{escape(text)}</pre></div>" if text else ""
