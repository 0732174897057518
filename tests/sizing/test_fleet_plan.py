"""`plan --request-rate`: a fleet from arithmetic."""

import json
import math
import re
from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from enginelab import sizing
from enginelab.serving.weights.config import known_config
from enginelab.sizing.arrivals import LatencyLimit, Replica
from enginelab.sizing.fleet import replicas_needed
from enginelab.sizing.speed import prompt_and_step_s
from helpers import ROOT, cli

pytestmark = pytest.mark.usefixtures("offline")

LLAMA_70B = ("-m", "meta-llama/Llama-3.1-70B-Instruct", "--gpu", "h100-sxm", "--context", "8k")
LENGTHS = ("--input-tokens", "1024", "--output-tokens", "256")


def plan(*flags):
    return cli("plan", *LLAMA_70B, *LENGTHS, *flags).stdout


def fleet(*flags):
    return {row["tp"]: row for row in json.loads(plan("--json", *flags))["fleet"]}


def test_each_tp_that_fits_gets_its_replicas_gpus_and_cost():
    rows = fleet("--request-rate", "40", "--headroom-percent", "20", "--gpu-price-per-hour", "2.5")
    assert list(rows) == [2, 4, 8]
    for tp, row in rows.items():
        assert row["replicas"] == math.ceil(48 / row["load_per_replica"])
        assert row["gpus"] == tp * row["replicas"]
        assert row["cost_per_month"] == row["gpus"] * 2.5 * 730
        assert row["origin"] == "predicted"
        assert row["replicas_range"][0] <= row["replicas"] < row["replicas_range"][1]
        deployment = sizing.deploy(known_config("Llama-3.1-70B"), "h100-sxm", tp=tp)
        ceiling = sizing.floor(deployment, sizing.Load(1024, 1024, 256)).output_tokens_per_s
        assert 256 * row["load_per_replica"] < ceiling


def test_a_tighter_slo_leaves_less_load_for_a_replica():
    slos = [(), ("--slo", "tpot_p95_ms=60"), ("--slo", "tpot_p95_ms=30", "--slo", "ttft_p99_ms=900")]
    rows = [fleet("--request-rate", "40", *slo)[4] for slo in slos]
    assert rows[0]["load_per_replica"] > rows[1]["load_per_replica"] > rows[2]["load_per_replica"] > 0
    assert rows[0]["cost_per_month"] is None


def test_the_text_names_the_cheapest_fleet_and_describes_its_memory():
    flags = ("--request-rate", "40", "--slo", "tpot_p95_ms=50", "--gpu-price-per-hour", "2")
    cheapest = min(fleet(*flags).values(), key=lambda row: row["gpus"])
    said = plan(*flags)
    assert f"which is {cheapest['gpus']} GPUs, at {cheapest['cost_per_month']:,.0f} a month" in said
    assert f"on {cheapest['tp']} × h100-sxm" in said
    assert "Fleet, predicted" in said
    assert "With tp 1, a sequence of 8,192 tokens does not fit" in said


def test_an_slo_that_one_request_misses_has_no_fleet():
    flags = ("--request-rate", "1", "--slo", "tpot_p95_ms=2")
    assert {(row["replicas"], row["gpus"]) for row in fleet(*flags).values()} == {(None, None)}
    assert "even one request misses the SLO" in plan(*flags)


def test_a_model_that_fits_nowhere_has_no_fleet():
    said = plan("--request-rate", "1", "--gpu", "8GB, 300GB/s")
    assert "does not fit even with tp 8" in said


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--request-rate", "40"), "give --input-tokens and --output-tokens"),
        ((*LENGTHS, "--request-rate", "0"), "--request-rate: input should be greater than 0"),
        ((*LENGTHS, "--request-rate", "nan"), "--request-rate: "),
        ((*LENGTHS, "--request-rate", "4", "--slo", "ttft_p96_ms=1"), "--slo: unknown limit"),
        ((*LENGTHS, "--request-rate", "4", "--slo", "500"), "--slo takes LIMIT=MS"),
        (("--slo", "ttft_p95_ms=500"), "--slo is for sizing a fleet, so it needs --request-rate"),
        (("--gpu-price-per-hour", "2"), "needs --request-rate"),
    ],
)
def test_a_flag_that_cannot_be_used_is_refused(flags, cause):
    assert cause in cli("plan", *LLAMA_70B, *flags, status=2).stderr


def test_a_demand_that_divides_evenly_gets_no_extra_replica():
    assert replicas_needed(10 * 1.1, 5.5) == 2
    assert replicas_needed(11.01, 5.5) == 3


def batched_latencies_ms(deployment, load, rate, requests=4000):
    """An engine that batches continuously and reads new prompts first, one step at a time."""
    times_s = [prompt_and_step_s(deployment, replace(load, users=users + 1)) for users in range(load.users)]
    arrived_s = np.cumsum(np.random.default_rng(0).exponential(1 / rate, requests))
    first_s, last_s, last_steps = [], [], deque()
    now_s = step = 0
    while len(last_s) < requests:
        if not last_steps:
            now_s = max(now_s, arrived_s[len(first_s)])
        while len(first_s) < requests and arrived_s[len(first_s)] <= now_s and len(last_steps) < load.users:
            now_s += times_s[0][0]
            first_s.append(now_s)
            last_steps.append(step + load.steps)
        now_s += times_s[len(last_steps) - 1][1]
        step += 1
        while last_steps and last_steps[0] <= step:
            last_steps.popleft()
            last_s.append(now_s)
    return {
        "ttft": 1e3 * (first_s - arrived_s),
        "tpot": 1e3 * np.subtract(last_s, first_s) / load.steps,
        "latency": 1e3 * (last_s - arrived_s),
    }


@pytest.mark.parametrize(("lengths", "tolerance"), [((1024, 256), 0.1), ((4000, 100), 0.25)])
@pytest.mark.parametrize("limit", [("ttft", 95, 1000), ("tpot", 95, 30), ("latency", 99, 10_000)])
def test_the_highest_rate_agrees_with_a_simulated_engine(lengths, tolerance, limit):
    limit = LatencyLimit(*limit)
    deployment = sizing.deploy(known_config("Llama-3.1-70B"), "h100-sxm", tp=2, quantization="fp8")
    load = sizing.Load(48, *lengths)
    rate = Replica(deployment, load).highest_rate([limit])

    def simulated_ms(factor):
        latencies_ms = batched_latencies_ms(deployment, load, factor * rate)
        return np.percentile(latencies_ms[limit.latency], limit.percentile)

    assert simulated_ms(1 - tolerance) < limit.limit_ms < simulated_ms(1 + tolerance)


def test_the_walkthrough_quotes_the_real_table():
    page = (ROOT / "docs" / "how-many-gpus.md").read_text(encoding="utf-8")
    command, table = re.search(r"```sh\n./lab (plan .*?)```.*?```text\n(.*?)```", page, re.S).groups()
    assert table in cli(*command.replace("\\\n", "").split()).stdout
