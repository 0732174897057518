"""A report in Chromium. Whatever the reader asks, the page must answer as Python does."""

import random

import pytest
from playwright.sync_api import sync_playwright

from enginelab import load_run
from enginelab.analysis.kinds import decide
from helpers import CHROMIUM
from made_up import sweep

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium to run the page")
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return load_run("example").write_report(tmp_path_factory.mktemp("page") / "example.html")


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
    return decide(run.select(arm=arms).rejudge(slo=slo))


def test_the_first_screen_of_a_phone_needs_no_script(visit, example):
    page = visit(example, java_script_enabled=False)
    for name, words in {
        "question": "Which",
        "headline": "Ollama",
        "margin": "llama.cpp",
        "catch": "slow build",
    }.items():
        box = page.locator(f".{name}").bounding_box()
        assert words in page.text_content(f".{name}")
        assert box["y"] + box["height"] < 667
    assert page.locator("svg").first.is_visible()
    assert not page.locator("form").is_visible()


def test_the_lengths_the_price_and_a_slider_move_the_answer(visit, example):
    page, run = visit(example), load_run("example")
    assert part(page, "headline") == page.text_content(".headline")
    page.select_option("[name=lengths]", "32 in, 8 out")
    page.fill("[name=price]", "3.6")
    asked = run.select(asked_output_tokens=8).rejudge(gpu_price_per_hour=3.6)
    cost = asked.cells.query("arm == 'ollama' and concurrency == 4")["cost_per_million_tokens"].item()
    assert part(page, "headline") == decide(asked).headline
    assert f"cost {cost:.3g} with Ollama" in part(page, "cost")
    assert part(page, "command") == run.arms["ollama"].latest.command
    assert part(page, "commandLabel").startswith("The measured command")
    assert part(page, "deploy") == "enginelab deploy example --arm ollama --out deploy"
    page.locator("[type=range]").first.press("Home")
    assert (part(page, "headline")[:9], part(page, "command")) == ("No engine", "")


def test_a_tap_shows_a_points_value_and_interval(visit, example):
    page = visit(example)
    (spot := page.locator(".spot", has_text="ollama, 4 users, 32 in, 24 out").first).tap()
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
        found = ask(page, run, arms, {"tpot_p95_ms": rng.choice((25, 100))})
        outcomes.add(found.headline[:3])
        if "95% interval" in found.margin:
            assert part(page, "headline").startswith(found.headline[:12])
            assert part(page, "margin").startswith(found.margin)
        assert all(arm in part(page, "headline") for arm in found.arms)
        assert part(page, "headline").endswith(f"for {found.point.users} users.")
    assert {"Run", "<b>"} <= outcomes  # a winner and a tie
    table = page.locator(".scroll", has_text="TTFT p95, ms").first
    table.evaluate("box => box.scrollTo(400, 2000)")
    box, corner = table.bounding_box(), table.locator("th.pinned").bounding_box()
    assert (corner["x"], corner["y"]) == pytest.approx((box["x"], box["y"]), abs=1)


def test_capacity_follows_the_limit(visit, tmp_path):
    run = load_run("example-capacity")
    page, answers = visit(run.write_report(tmp_path / "capacity.html")), set()
    for arms in (list(run.arms), ["three-slots"]):
        for limit in (600, 1000, 60_000):
            found = ask(page, run, arms, {"ttft_p90_ms": limit})
            answers.add(said := part(page, "headline").partition(". The study")[0])
            assert (
                said in found.headline.replace(". It supports", " supports")
                if found.arms
                else said.startswith("No engine")
            )
    assert len(answers) > 2
