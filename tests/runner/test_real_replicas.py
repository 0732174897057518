"""Real llama.cpp replicas behind the real router."""

import pytest

from enginelab import show
from helpers import MODEL, measure, study

pytestmark = pytest.mark.engine
AGENTS = {
    **dict.fromkeys(["input_tokens", "output_tokens", "requests"]),
    "notebook": "capacity",
    "model": MODEL,
    "context": 256,
    "users": 3,  # two replicas that take turns cannot keep an odd number of users in step
    "max_users": 3,
    "sessions": {"system_tokens": 1, "depth_tokens": 48, "new_tokens": 8, "output_tokens": 2, "think_s": 0.3},
    "duration_s": 5,
    "slo": {"ttft_p50_ms": 60_000},
}


def test_cache_aware_gets_more_cache_hits_than_round_robin(out):
    policies = ("round_robin", "cache_aware")
    arms = {policy: {"engine": "llama.cpp", "replicas": 2, "router": policy} for policy in policies}
    run = measure(study(out, arms, **AGENTS))
    assert run.requests["ok"].all()
    assert (run.requests["output_tokens"] == 2).all()
    tokens = run.requests.groupby("arm")[["cached_tokens", "reusable_tokens"]].sum()
    found = tokens["cached_tokens"] / tokens["reusable_tokens"]
    assert found["cache_aware"] > 0.99
    assert found["round_robin"] < 0.98
    routed = show.replicas(run).data.groupby("arm")["requests"].sum()
    assert list(routed) == list(run.requests.groupby("arm").size())
