"""`auto` finds the known limit of a server with a fixed number of slots."""

import numpy as np
import pytest

from enginelab import InputError, load_run, show
from enginelab.analysis.kinds import decide
from enginelab.study.slo import queue_grows
from helpers import cli, measure, study

SLOW = {"ttft_s": 0.02, "gap_s": 0.02}  # a request of 10 tokens takes 0.2 s


def test_the_most_users_are_the_servers_slots(serve, out):
    arms = {"three": serve(at_once=3, **SLOW), "six": serve(at_once=6, **SLOW)}
    parameters = study(out, arms, concurrency="Auto", slo={"ttft_p90_ms": 70}, stagger=False, requests=2)
    run = measure(parameters)
    assert run.capacity[["arm", "highest_passing", "lowest_failing"]].to_numpy().tolist() == [
        ["six", 6, 7],
        ["three", 3, 4],
    ]
    assert decide(run).headline.startswith("Run six. It supports 6 users, with ")
    assert len(measure(parameters).trials) == len(run.trials)
    assert run.rejudge(slo={"ttft_p90_ms": 5000}).capacity["lowest_failing"].isna().all()
    assert "The highest load" in run.write_report(out / "page.html").read_text()
    assert "The highest load" not in load_run("example").write_report(out / "page.html").read_text()


def test_a_rate_that_meets_a_loose_slo_fails_once_the_queue_grows(serve, out):
    keys = {"request_rate": "auto", "arrival": "constant", "requests": None, "duration_s": 2}
    run = measure(study(out, {"a": serve(at_once=2, **SLOW)}, slo={"ttft_p95_ms": 60_000}, **keys))
    (row,) = run.capacity.to_dict("records")
    assert 8.5 <= row["highest_passing"] < row["lowest_failing"] <= 12  # two slots serve 10 a second
    assert "the queue keeps growing" in show.capacity(run)._repr_html_()


@pytest.mark.parametrize(("use", "least", "most"), [(0.3, 0, 0.02), (0.8, 0, 0.1), (1.2, 0.9, 1), (2, 1, 1)])
def test_a_growing_queue_is_told_from_a_busy_one(use, least, most):
    def grows(rng):
        sent_s, free_s, took_s = np.cumsum(rng.exponential(1 / (use * 8), round(30 * use * 8))), [0.0] * 4, []
        for at_s in sent_s:  # four slots, and half a second for each request
            free_s = sorted([*free_s[1:], end_s := max(at_s, free_s[0]) + rng.uniform(0.25, 0.75)])
            took_s.append(end_s - at_s)
        unknown = dict.fromkeys(("ttft_ms", "tpot_ms", "output_tokens"), np.full(len(sent_s), np.nan))
        return queue_grows(
            unknown | {"ok": sent_s > 0, "sent_s": sent_s, "latency_ms": 1e3 * np.array(took_s)}
        )

    assert least <= np.mean([grows(np.random.default_rng(seed)) for seed in range(200)]) <= most


def test_profile_searches_too(serve, out):
    words = ["profile", "-u", serve(at_once=2, **SLOW).url, "-m", "m", "--osl", 10, "--concurrency", "auto"]
    assert "needs one" in cli(*words, status=2).stderr
    done = cli(*words, "--slo", "ttft_p90_ms=70", "--no-stagger", "--no-report", "--out", out)
    assert "endpoint supports 2 users" in done.stdout
    assert cli("export", out, "--table", "capacity").stdout.splitlines()[1] == "endpoint,True,2,3,concurrency"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"input_tokens": [8, 16]}, "takes one `input_tokens`"),
        ({"concurrency": "auto,4"}, "concurrency: input should be a valid integer"),
        ({"concurrency": None, "request_rate": "auto", "max_users": 3}, "`max_users` does not apply"),
    ],
)
def test_what_cannot_be_searched_is_refused(out, keys, said):
    with pytest.raises(InputError, match=said):
        measure(study(out, {"a": {"url": "localhost:1"}}, concurrency="auto", slo={"ttft_p50_ms": 9}) | keys)
