"""A report in Chromium. Whatever the reader asks, the page must answer as Python does."""

import json
import random
import re
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

from enginelab import load_run
from enginelab.common import resources
from enginelab.report.text.controls import ALL_LENGTHS
from enginelab.report.text.deploying import deploy_command
from helpers import CHROMIUM
from made_up import sweep
from made_up_fleet import Layout, fleet_run
from readers import pythons_answer, questions, questions_on_demand

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium to run the page"),
]
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    return cache(lambda name: load_run(name).write_report(folder / f"{name}.html"))


@pytest.fixture(scope="module")
def example(reports):
    return reports("example")


@pytest.fixture
def visit(browser):
    faults, pages = [], []

    def visit(file, **options):
        pages.append(page := browser.new_page(**PHONE, **options))
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request)
        )
        page.goto(file.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


def part(page, name):
    return page.text_content(f"[data-part={name}]")


def ask(page, run, arms, slo):
    for box, name in zip(page.query_selector_all(".arms input"), run.arms, strict=True):
        box.set_checked(name in arms)
    for key, limit in slo.items():
        page.fill(f"[name={key}]", str(limit))
    return run.select(arm=arms).rejudge(slo=slo)


# Sets every control at once, as typing and ticking would, and returns what the page then says.
SET_CONTROLS = """({arms, limits, lengths, price, demand}) => {
  const form = document.querySelector(".ask form");
  const all = (selector) => [...form.querySelectorAll(selector)];
  for (const box of all(".arms input")) box.checked = arms.includes(box.value);
  for (const box of all(".limit [type=number]")) box.value = limits[box.name] ?? "";
  if (form.elements.lengths) form.elements.lengths.value = lengths;
  form.elements.price.value = price;
  if (form.elements.demand) form.elements.demand.value = demand ?? "";
  form.dispatchEvent(new Event("input"));
  return Object.fromEntries(all("[data-part]").map((part) => [part.dataset.part, part.textContent]));
}"""


@pytest.mark.parametrize("name", sorted(resources.examples()))
def test_the_page_agrees_with_rejudge_for_any_limits_and_arms(visit, reports, name):
    run = load_run(name)
    page = visit(reports(name))
    assert part(page, "headline") == page.text_content(".headline")
    keys = [box.get_attribute("name") for box in page.query_selector_all(".limit [type=number]")]
    scopes = page.locator("[name=lengths] option").all_text_contents() or [ALL_LENGTHS]
    headlines = set()
    for asked in questions(run, keys, scopes, 150, seed=1):
        shown = page.evaluate(SET_CONTROLS, vars(asked))
        headline, margin, arms, cost = pythons_answer(run, asked)
        assert (shown["headline"], shown["margin"]) == (headline, margin), asked
        commands = [line for line in shown["deploy"].splitlines() if line.startswith("enginelab")]
        deploying = {arm: deploy_command(run.results, arm) for arm in arms}
        assert commands == [command + arms[arm] for arm, command in deploying.items() if command], asked
        assert not cost or f"tokens cost {cost} with" in shown["cost"], asked
        headlines.add(headline)
    assert len(headlines) > 5


def test_the_page_agrees_with_rejudge_for_any_demand(visit, out, tmp_path):
    layouts = {"one": Layout(10, lucky=10.05), "two": Layout(17, replicas=2), "tp2": Layout(19, tp=2)}
    run = fleet_run(
        out, layouts, demand={"request_rate": 15, "headroom_percent": 20}, gpu_price_per_hour=2.25
    )
    page = visit(run.write_report(tmp_path / "fleet.html"))
    assert part(page, "headline") == page.text_content(".headline") == run.answer.headline
    assert "Cost a month against demand" in page.text_content("svg")
    page.fill("[name=demand]", "5")  # 1,642.5 a month, which both must round alike
    assert page.inner_text(".headline") == run.rejudge(demand={"request_rate": 6}).answer.headline
    assert not page.locator("th", has_text="Cost a month").is_visible()
    for typed, words in {"": "above zero", "1e6": "larger than this page"}.items():
        page.fill("[name=demand]", typed)
        assert words in part(page, "headline")
    data = json.loads(page.text_content(".ask script"))
    headlines = set()
    for asked in questions_on_demand(run, data, 80):
        shown = page.evaluate(SET_CONTROLS, vars(asked))
        assert (shown["headline"], shown["margin"]) == pythons_answer(run, asked)[:2], asked
        headlines.add(shown["headline"])
    assert len(headlines) > 10


def test_a_run_without_a_demand_takes_one_for_its_own_limits(visit, example):
    page = visit(example)
    page.fill("[name=demand]", "30")
    assert part(page, "headline") == load_run("example").rejudge(demand={"users": 30}).answer.headline
    assert "enginelab deploy example --arm ollama --out deploy --replicas 8" in part(page, "deploy")
    page.fill("[name=ttft_p95_ms]", "123")
    assert "only for the study's own limits" in part(page, "headline")


# Where each part of the first screen is, all the text on it, and the size of the picture's smallest text.
MEASURE_FIRST_SCREEN = """() => {
  const box = (selector) => document.querySelector(selector).getBoundingClientRect().toJSON();
  const picture = document.querySelector("svg");
  const scale = picture.getScreenCTM().a;
  const isOnScreen = (part) => part.checkVisibility() && part.getBoundingClientRect().top < innerHeight;
  const shown = [...document.querySelectorAll("p, li, text")].filter(isOnScreen);
  const sizes = [...picture.querySelectorAll("text")].map((text) => parseFloat(text.style.fontSize));
  return {
    answer: box(".answer"), picture: box("svg"), catch: box(".catch"), controls: box("form"),
    text: shown.map((part) => part.textContent).join(" "),
    leastTextPx: scale * Math.min(...sizes),
    overflowPx: document.documentElement.scrollWidth - innerWidth,
  };
}"""
SHOWN_DATA = """() => [...document.querySelectorAll("text, .spot, td, th")]
  .filter((part) => part.getBoundingClientRect().width).map((part) => part.textContent).join(" | ")"""


@pytest.mark.parametrize("name", sorted(resources.examples()))
def test_the_first_screen_and_what_follows_the_controls(visit, reports, name):
    run = load_run(name)
    page = visit(reports(name))
    page.set_viewport_size({"width": 390, "height": 844})
    phone = page.evaluate(MEASURE_FIRST_SCREEN)
    assert 0 <= phone["picture"]["top"] - phone["answer"]["bottom"] < 20
    assert phone["picture"]["bottom"] <= phone["catch"]["top"] < phone["catch"]["bottom"] < 844
    assert (phone["leastTextPx"] >= 11, phone["overflowPx"]) == (True, 0)
    page.set_viewport_size({"width": 1280, "height": 800})
    laptop = page.evaluate(MEASURE_FIRST_SCREEN)
    assert max(laptop[piece]["bottom"] for piece in ("answer", "picture", "catch")) < 800
    assert laptop["controls"]["top"] > 800
    assert run.answer.question in laptop["text"]
    assert not re.findall(r"\b(?:KL|nats|needles|TTFT|TPOT|SLO|arms?)\b", laptop["text"])

    (leader,) = run.decided.recommendation.arms
    names_leader = re.compile(rf"(?<![\w-]){re.escape(leader)}(?![\w-])", re.IGNORECASE)
    whole = page.evaluate(SHOWN_DATA)
    assert names_leader.search(whole)
    page.locator("form").scroll_into_view_if_needed()
    top = page.locator("form").bounding_box()["y"]
    unticked = [arm for arm in run.arms if arm in (leader, f"{leader}-tuned")]
    for arm in unticked:
        page.locator(f".arms [value='{arm}']").evaluate("box => box.click()")
    others = run.select(arm=[arm for arm in run.arms if arm not in unticked])
    assert page.inner_text(".headline") == others.answer.headline
    assert page.locator("form").bounding_box()["y"] == pytest.approx(top, abs=1)
    left = page.evaluate(SHOWN_DATA).split(" | ")
    assert [text for text in left if names_leader.match(text.strip())] == []
    page.click("[name=restore]")
    assert (page.inner_text(".headline"), page.evaluate(SHOWN_DATA)) == (run.answer.headline, whole)


def test_the_slo_column_follows_the_limits_and_the_lengths(visit, example):
    page, run = visit(example), load_run("example")
    page.select_option("[name=lengths]", "32 in, 8 out")
    asked = ask(page, run, list(run.arms), {"ttft_p95_ms": 400, "tpot_p95_ms": 60}).select(
        asked_output_tokens=8
    )
    shown = page.locator("[data-slo]:visible").evaluate_all(
        "all => all.map(td => [td.dataset.slo, td.textContent])"
    )
    assert dict(shown) == {cell.name: "met" if cell.meets_slo else "missed" for cell in asked.results.cells}
    assert set(dict(shown).values()) == {"met", "missed"}
    page.select_option("[name=lengths]", ALL_LENGTHS)
    hollow = page.locator("[data-if-missed]:visible").evaluate_all(
        "all => all.filter(g => getComputedStyle(g.querySelector('use')).fillOpacity === '1')"
        ".map(g => g.dataset.ifMissed)"
    )
    longest = run.rejudge(slo=asked.study.slo).select(asked_output_tokens=24).results.cells
    assert set(hollow) == {cell.name for cell in longest if not cell.meets_slo} != set()


def test_the_page_says_what_is_wrong_with_a_question(visit, example):
    page = visit(example)
    page.fill("[name=ttft_p95_ms]", "0")
    assert part(page, "headline") == "A limit or a price must be a number above zero."
    page.fill("[name=ttft_p95_ms]", "2000")
    for box in page.query_selector_all(".arms input"):
        box.uncheck()
    assert (part(page, "headline"), part(page, "deploy")) == ("Tick at least one arm.", "")


def test_a_limit_inside_an_interval_brings_the_reports_own_warning(visit, example):
    page, run = visit(example), load_run("example")
    assert part(page, "closeCalls") == ""
    limit_ms = round(run.decided.recommendation.leaders[0].figures["ttft_p95_ms"] + 1)
    asked = ask(page, run, ["ollama"], {"ttft_p95_ms": limit_ms, "tpot_p95_ms": 250})
    assert part(page, "closeCalls") in asked.answer.details


def test_the_first_screen_of_a_phone_needs_no_script(visit, example):
    page = visit(example, java_script_enabled=False)
    for selector, words in {
        ".question": "Which",
        ".headline": "Ollama",
        ".margin": "llama.cpp",
        "svg": "83.3 tokens/s",
    }.items():
        box = page.locator(selector).first.bounding_box()
        assert words in page.text_content(selector)
        assert box["y"] + box["height"] < 667
    assert "slow build" in page.inner_text(".catch")
    assert not page.locator("form").is_visible()


def test_the_lengths_the_price_and_a_slider_move_the_answer(visit, example):
    page, run = visit(example), load_run("example")
    assert part(page, "headline") == page.text_content(".headline")
    page.select_option("[name=lengths]", "32 in, 8 out")
    page.fill("[name=price]", "3.6")
    asked = run.select(asked_output_tokens=8).rejudge(gpu_price_per_hour=3.6)
    cost = asked.cells.query("arm == 'ollama' and concurrency == 4")["cost_per_million_tokens"].item()
    assert part(page, "headline") == asked.answer.headline
    assert f"cost {cost:.3g} with Ollama" in part(page, "cost")
    assert part(page, "command") == run.arms["ollama"].latest.command
    assert part(page, "commandLabel").startswith("The measured command")
    assert part(page, "deploy") == "enginelab deploy example --arm ollama --out deploy"
    page.locator("[type=range]").first.press("Home")
    assert (part(page, "headline")[:9], part(page, "command")) == ("No engine", "")


def test_a_tap_shows_a_points_value_and_interval(visit, example):
    page = visit(example)
    (spot := page.locator(".spot", has_text="Ollama, 4 users, 32 in, 24 out").first).tap()
    assert "Output tokens/s: 83.3 (63.0–110)" in page.inner_text(".tooltip")
    # The spot lies on the marker that matplotlib drew.
    drawn = "spot => [...spot.ownerSVGElement.querySelectorAll('use, path')].map(each => each.getBBox())"
    x, y = (float(spot.get_attribute(name)) for name in ("cx", "cy"))
    centres = spot.evaluate(f"{drawn}.map(box => [box.x + box.width / 2, box.y + box.height / 2])")
    assert min(abs(x - at[0]) + abs(y - at[1]) for at in centres) < 1


def test_twelve_arms_at_twenty_loads(visit, out, tmp_path):
    paces = {f"<b>arm</b>-{number}": 10 + number**2 / 20 for number in range(12)}
    run = load_run(sweep(out, paces, levels=range(1, 21), tokens=256, slo={"tpot_p95_ms": 100}))
    file = run.write_report(tmp_path / "large.html")
    assert file.stat().st_size < 5e6
    page, rng, outcomes = visit(file), random.Random(0), set()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    for _ in range(6):
        arms = [*rng.sample(list(paces), 3), *list(paces)[1 : rng.choice((1, 3))]]
        asked = ask(page, run, arms, {"tpot_p95_ms": rng.choice((25, 100))})
        outcomes.add(asked.answer.headline[:3])
        assert (part(page, "headline"), part(page, "margin")) == (asked.answer.headline, asked.answer.margin)
        assert all(arm in part(page, "headline") for arm in asked.decided.recommendation.arms)
        assert part(page, "headline").endswith(f"for {asked.decided.point.users} users.")
    assert {"Run", "<b>"} <= outcomes  # a winner and a tie
    table = page.locator(".scroll", has_text="TTFT p95, ms").first
    table.evaluate("box => box.scrollTo(400, 2000)")
    box, corner = table.bounding_box(), table.locator("th.pinned").bounding_box()
    assert (corner["x"], corner["y"]) == pytest.approx((box["x"], box["y"]), abs=1)


def test_capacity_follows_the_limit(visit, reports):
    run = load_run("example-capacity")
    page, answers = visit(reports("example-capacity")), set()
    for arms in (list(run.arms), ["three-slots"]):
        for limit in (600, 1000, 60_000):
            headline = ask(page, run, arms, {"ttft_p90_ms": limit}).answer.headline
            assert part(page, "headline") == headline
            answers.add(headline)
    assert len(answers) > 2
