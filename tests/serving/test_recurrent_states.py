"""SGLang matches no prefix of a hybrid model without its recurrent state, which lives in a fixed pool."""

import re
from dataclasses import replace

import pytest

from enginelab import sizing
from enginelab.serving import command
from enginelab.serving.model_files import expected_files
from enginelab.serving.setup import set_up
from enginelab.store.records import Launch
from enginelab.study.files import load_study
from enginelab.study.session_sizes import typical_session

pytestmark = pytest.mark.usefixtures("no_gpu")
KEYS = {"model": "Qwen/Qwen3.6-27B-FP8", "plan_gpu": "h100-nvl", "context": 131_072, "runtime": "docker"}
AGENTS = {"notebook": "capacity", "users": 30, "slo": {"ttft_p95_ms": 10_000}}
ARM = {"engine": "sglang", "quantization": "fp8", "kv_dtype": "fp8"}


def launch(keys, earlier=None):
    study = load_study(None, KEYS | {"arms": {"a": ARM}} | keys)
    setup = replace(set_up(study, "a", planning=True), earlier=earlier)
    return study, command.build(setup, study, expected_files(setup), command.LargestRequest(131_072), 1)


def pool(plan):
    return int(re.search(r"--max-mamba-cache-size (\d+)", plan.text())[1])


def test_each_session_that_is_predicted_to_fit_has_two_states_beside_those_of_the_running_requests():
    study, plan = launch(AGENTS)
    sessions = sizing.sessions_that_fit(plan.memory.deployment, typical_session(study.sessions, 131_072))
    assert (sessions.likely, plan.config.sequences) == (20, 15)
    assert pool(plan) == 5 * 15 + 2 * 20
    assert "--mamba-max-states-per-path 1 " in plan.text()


def test_no_states_are_set_aside_for_more_agents_than_the_search_sends():
    _, plan = launch(AGENTS | {"users": 4, "max_users": 6})
    assert pool(plan) == 5 * 2 + 2 * 6


def test_a_sweep_keeps_no_history():
    _, plan = launch({"concurrency": 4})
    assert pool(plan) == 5 * 4
    assert "per-path" not in plan.text()


def test_a_resumed_arm_keeps_the_pool_that_its_stored_trials_had():
    _, plan = launch(AGENTS)
    now = plan.memory.record(131_072)
    before = now.model_copy(update={"pooled_states": 75, "pooled_sessions": 0})
    for memory, states in [(now, 115), (before, 75)]:
        _, resumed = launch(AGENTS, Launch.model_construct(equal_memory=True, memory=memory))
        assert pool(resumed) == states
        assert ("per-path" in resumed.text()) == (memory is now)
