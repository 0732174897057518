"""The manual stays true to the code: its keys, its quoted answers and its links."""

import json
import re
from collections import Counter
from typing import get_args

import mistune
import pytest
from bs4 import BeautifulSoup
from pydantic import BaseModel

from enginelab.common import resources
from enginelab.study.arm import Arm
from enginelab.study.report_studies import REPORT_STUDIES
from enginelab.study.schema import Study
from helpers import ROOT
from quoted_answers import PAGES, QUOTATION, refreshed

REFERENCE = ROOT / "docs" / "studies.md"
FIELDS = {
    key: field
    for model in (*REPORT_STUDIES.values(), Arm, Study)
    for key, field in model.model_fields.items()
}


def parsed(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells)
    return BeautifulSoup(mistune.html(text), "html.parser")


def code_in(element):
    return [span.text for span in element.find_all("code")]


def inner_keys(annotation):
    """The keys of the mapping that a key takes, wherever that is among the key's types."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return list(annotation.model_fields)
    return [key for part in get_args(annotation) for key in inner_keys(part)]


def test_the_reference_defines_every_key_once_and_no_other():
    tables = [table for table in parsed(REFERENCE).find_all("table") if table.th.text == "Key"]
    rows = [row for table in tables for row in table.tbody.find_all("tr")]
    defined = Counter(key for row in rows for key in code_in(row.td))
    assert [key for key, times in defined.items() if times > 1] == []
    assert {key.partition(".")[0] for key in defined} == FIELDS.keys()

    nested = {
        f"{key}.{inner}" for key in FIELDS.keys() - {"arms"} for inner in inner_keys(FIELDS[key].annotation)
    }
    in_parents_row = {f"{key}.{word}" for row in rows for key in code_in(row.td) for word in code_in(row)}
    assert {"images.width", "mix.label", "quality.max_kl", "speculation.tokens"} <= nested
    assert nested - in_parents_row == {key for key in defined if "." in key}


def test_the_reference_names_every_bundled_study():
    assert resources.studies().keys() <= set(code_in(parsed(REFERENCE)))


@pytest.mark.parametrize("name", ["pick-an-engine.md", "choose-a-quantization.md", "how-many-gpus.md"])
def test_a_walkthrough_quotes_the_real_answer(name):
    text = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert QUOTATION.search(text)
    assert text == refreshed(text), "run `.venv/bin/python tests/quoted_answers.py`"


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = parsed(page).find_all(re.compile(r"^h\d$"))
    return {re.sub(r"[^\w -]", "", heading.text.lower()).replace(" ", "-") for heading in headings}


def links():
    """Each link within the project: the file that holds it, the file that it leads to, and its anchor."""
    for page in [*PAGES, *resources.notebooks().values()]:
        for element in parsed(page).find_all(["a", "img"]):
            path, _, anchor = (element.get("href") or element["src"]).partition("#")
            if "://" not in path:
                yield page, (page.parent / path).resolve() if path else page, anchor
    patterns = ("lib/**/*.py", "lib/**/templates/*.*", "notebooks/*.ipynb", "notebooks/studies/*.yaml")
    for source in (source for pattern in patterns for source in ROOT.glob(pattern)):
        for path, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", source.read_text(encoding="utf-8")):
            yield source, ROOT / path, anchor


def test_every_link_leads_somewhere():
    found = list(links())
    anchors = {page: anchors_of(page) for page in PAGES}
    broken = [
        f"{source.name} links to {target.name}#{anchor}"
        for source, target, anchor in found
        if not target.exists() or (anchor and anchor not in anchors.get(target, ()))
    ]
    assert found
    assert broken == []
