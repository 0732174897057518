"""Several replicas behind a router: where they run, what is measured of them, and how they end."""

import json
import os
import re
import signal
import subprocess
import time
from itertools import islice

import psutil
import pytest

from enginelab import InputError, load_run, show
from enginelab.report.text.words import arm_words
from enginelab.serving import router
from enginelab.serving.runtimes import cores
from enginelab.serving.setup import set_up
from enginelab.store.allowlist import Hider
from enginelab.store.directory import RunDirectory
from enginelab.store.scrub import scrubbed_copy
from enginelab.study.schema import Study
from enginelab.workloads.prompts import Prompts
from enginelab.workloads.traces import read_trace
from enginelab.workloads.users import replayed
from helpers import (
    ENGINELAB,
    cell,
    cli,
    everything_in,
    fake_engine,
    measure,
    processes_naming,
    saved,
    study,
    trials_in,
    wait_for,
)
from made_up_launch import measured

NO_LENGTHS = dict.fromkeys(["input_tokens", "output_tokens", "requests"])


def replicated(replicas=2, router=None, second=None, **options):
    """`second` has the options of the replica on GPU 1 alone."""
    arm = fake_engine(**options, **{"with": {"GPU 1": second or {}}})
    return arm | {"replicas": replicas} | ({"router": router} if router else {})


def left_running(out):
    """The real router changes its title, so only its environment tells whose it is."""
    routers = processes_naming("vllm::router")
    own = [process for process in routers if str(out.parent) in process.environ().get("ENGINELAB_CACHE", "")]
    return [*processes_naming(out.parent), *own]


@pytest.mark.usefixtures("each_router", "nvml")
def test_each_replica_has_its_gpu_and_its_share_and_all_are_paid_for(checkpoint, out, monkeypatch):
    monkeypatch.setenv("MY_KEY", "a-key-of-some-length")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    arm = replicated(key="a-key-of-some-length") | {"api_key_env": "MY_KEY"}
    run = measure(study(out, {"a": arm}, model=checkpoint, concurrency=2, gpu_price_per_hour=3.6))
    row = cell(run, "a")
    assert (row["requests"], row["failed"], row["ranked"]) == (6, 0, True)
    assert row["cost_per_million_tokens"] == pytest.approx(2 * 1000 / row["output_tokens_per_s"])
    assert set(zip(run.requests["input_tokens"], run.requests["output_tokens"], strict=True)) == {(40, 10)}
    shares = show.replicas(run).data
    assert (list(shares["requests"]), list(shares["output_tokens"])) == ([3, 3], [30, 30])
    (trial,) = RunDirectory(out).trial_metadata()
    assert trial.samples[-1]["generated_tokens"] - trial.samples[0]["generated_tokens"] == 60
    assert trial.samples[-1]["kv_use"] == 0.25
    assert all(replica.samples[0]["generated_tokens"] >= 4 + 8 for replica in trial.replicas)  # warmed up
    launch = run.arms["a"].latest
    assert re.findall(r"CUDA_VISIBLE_DEVICES=(\S+)", launch.script) == ["0", "1"]
    assert "--host 127.0.0.1" in launch.other_commands[-1]
    assert "--prometheus-host 127.0.0.1" in launch.other_commands[-1]
    assert router.RELEASE in show.provenance(run)._repr_html_()
    (log,) = out.glob("logs/*")
    assert re.findall(r"(?m)^\[(.*)\]$", log.read_text())[:2] == ["replica 1 of 2", "replica 2 of 2"]
    assert b"a-key-of" not in everything_in(out)
    assert not left_running(out)


@pytest.mark.usefixtures("fake_router", "no_gpu")
def test_more_replicas_than_cores_take_turns_and_a_published_copy_names_no_path(checkpoint, out, tmp_path):
    replicas = min(len(cores.physical()) + 1, 5)
    arm = replicated(replicas) | {"args": ["--private", "my-own-words"]}
    run = measure(study(out, {"a": arm}, model=checkpoint, requests=2 * replicas))
    assert list(show.replicas(run).data["requests"]) == [2] * replicas
    scrubbed_copy(out, tmp_path / "public", Hider())
    public = load_run(tmp_path / "public")
    assert list(show.replicas(public).data["requests"]) == [2] * replicas
    assert len(public.arms["a"].latest.other_commands) == replicas
    assert not re.search(f"{tmp_path.name}|my-own-words".encode(), everything_in(tmp_path / "public"))


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize(
    ("replicas", "expected"),
    [(2, [(0, 4, 1, 5), (2, 6, 3, 7)]), (5, [(0, 4), (1, 5), (2, 6), (3, 7), (0, 4)])],
)
def test_replicas_on_a_cpu_get_whole_cores(monkeypatch, replicas, expected):
    monkeypatch.setattr(cores, "physical", lambda: [[0, 4], [1, 5], [2, 6], [3, 7]])
    setup = set_up(
        Study.parse({"model": "m", "arms": {"a": {"engine": "llama.cpp", "replicas": replicas}}}), "a"
    )
    assert [replica.replica_cpus for replica in setup.replicas] == expected


@pytest.mark.usefixtures("each_router", "nvml")
@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (
            {"die_after": 4, "last_words": "CUDA out of memory"},
            "ran out of memory on replica 2 of 2 at 2 users",
        ),
        ({"hang_after": 4}, "hung on replica 2 of 2 at 2 users"),
    ],
    ids=["crash", "hang"],
)
def test_a_replica_that_fails_under_load_is_named_and_ends_the_trial(checkpoint, out, fault, named):
    arms = {"a": replicated(second=fault)}
    run = measure(study(out, arms, model=checkpoint, concurrency=2, requests=200, timeout_s=0.5))
    row = cell(run, "a")
    assert not row["ranked"]
    assert named in row["not_ranked_because"]
    assert row["requests"] + row["failed"] < 100
    assert not left_running(out)


@pytest.mark.usefixtures("fake_router", "nvml")
def test_a_replica_that_dies_while_idle_spoils_a_trial_in_which_no_request_failed(
    checkpoint, out, monkeypatch
):
    def kill_the_second_replica(plan):
        counts = requests_routed(plan)
        if sum(counts) > 1:  # the trial has ended
            (process,) = processes_naming(f"--port {plan.worker_urls[1].rpartition(':')[2]}")
            process.kill()
            process.wait()
            time.sleep(0.2)  # for its guard to say so
        return counts

    requests_routed = router.requests_routed
    monkeypatch.setattr("enginelab.runner.trial.replica_metrics.requests_routed", kill_the_second_replica)
    row = cell(measure(study(out, {"a": replicated()}, model=checkpoint)), "a")
    assert (row["failed"], row["ranked"]) == (0, False)
    assert "crashed on replica 2 of 2 at 1 user" in row["not_ranked_because"]


@pytest.mark.usefixtures("fake_router", "no_gpu")
def test_a_router_that_dies_is_named(checkpoint, out, monkeypatch):
    monkeypatch.setenv("FAKE_ROUTER", json.dumps({"die_after": 4}))
    row = cell(measure(study(out, {"a": replicated()}, model=checkpoint)), "a")
    assert "the router crashed at 1 user" in row["not_ranked_because"]
    assert not left_running(out)


@pytest.mark.usefixtures("fake_router", "nvml")
@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"die_after": -1, "last_words": "no luck"}, "crashed on replica 2 of 2 while starting"),
        ({"die_after": 0, "last_words": "no luck"}, "crashed on replica 2 of 2 on its first request"),
        ({"refuse_every": 1}, "slow down, on replica 2 of 2"),
    ],
    ids=["start", "first request", "refusal"],
)
def test_one_replica_that_cannot_start_stops_them_all(checkpoint, out, fault, named):
    row = cell(measure(study(out, {"a": replicated(second=fault)}, model=checkpoint)), "a")
    assert named in row["error"]
    assert fault.get("last_words", "") in row["log_tail"]
    assert not left_running(out)


@pytest.mark.engine
@pytest.mark.usefixtures("real_router")
@pytest.mark.parametrize("ending", ["Ctrl-C", "kill -9"])
def test_no_replica_or_router_outlives_a_run_that_is_cut_short(checkpoint, out, tmp_path, ending):
    file = saved(study(out, {"a": replicated(ttft_s=0.3)}, model=checkpoint, concurrency=[6, 1, 3]), tmp_path)
    with subprocess.Popen([*ENGINELAB, "run", file], stderr=subprocess.DEVNULL, process_group=0) as runner:
        wait_for(lambda: trials_in(out))
        below = psutil.Process(runner.pid).children(recursive=True)
        (routing,) = [process for process in below if "vllm::router" in process.name()]
        assert {connection.laddr.ip for connection in routing.net_connections()} == {"127.0.0.1"}
        assert "ENGINELAB_OWNER" in routing.environ()  # by which `clean` would find it
        if ending == "Ctrl-C":
            os.killpg(runner.pid, signal.SIGINT)
        else:
            routing.parent().parent().kill()  # the measuring process, which is above the guard
    wait_for(lambda: all(map(has_ended, below)), 30)
    assert not left_running(out)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.engine
@pytest.mark.usefixtures("real_router")
@pytest.mark.parametrize(("api", "policy"), [("completions", "least_load"), ("chat", "cache_aware")])
def test_the_real_router_keeps_token_counts_and_times(checkpoint, out, api, policy):
    arms = {"a": replicated(router=policy, ttft_s=0.1, gap_s=0.01)}
    run = measure(study(out, arms, model=checkpoint, api=api, concurrency=8, requests=32))
    assert set(zip(run.requests["input_tokens"], run.requests["output_tokens"], strict=True)) == {(40, 10)}
    assert 100 < cell(run, "a")["ttft_p50_ms"] < 130
    assert 10 < cell(run, "a")["tpot_p50_ms"] < 14
    assert show.replicas(run).data["requests"].min() >= 4  # requests outside a session are spread too


@pytest.mark.usefixtures("nvml", "blank_figures")
def test_too_few_gpus_are_said_before_anything_starts(checkpoint, out, tmp_path):
    arms = {"a": replicated(3) | {"tp": 2}, "b": fake_engine()}
    file = saved(study(out, arms, model=checkpoint), tmp_path)
    said = "its 3 replicas on 2 GPUs each need 6 GPUs, and this machine has 2; lower `replicas` to 1"
    assert f"it will be skipped: {said}" in cli("run", file, "--dry-run").stdout
    printed = cli("run", file, status=1).stderr
    assert printed.index(f"a is skipped: {said}") < printed.index("fetching")
    assert not router.is_installed()
    assert arm_words(load_run(out).results, "a") == "vLLM with 3 replicas and 2 GPUs for each replica (a)"


@pytest.mark.usefixtures("bare_machine")
@pytest.mark.parametrize("engine", ["vllm", "sglang", "lmdeploy"])
def test_only_a_replica_keeps_idle_connections_for_the_router(engine, tmp_path):
    def command(**arm):
        return measured(tmp_path / str(len(arm)), engine, **arm).results.arms["a"].latest.command

    assert "TIMEOUT_KEEP_ALIVE=120" in command(replicas=1, router="round_robin")
    assert "KEEP_ALIVE" not in command()


@pytest.mark.usefixtures("bare_machine")
def test_a_dry_run_shows_every_command_and_what_is_installed(tmp_path):
    arm = {"engine": "vllm", "tp": 2, "replicas": 2, "router": "cache_aware", "runtime": "docker"}
    parameters = study(tmp_path / "run", {"a": arm}, model="meta-llama/Llama-3.1-8B-Instruct")
    printed = cli("run", saved(parameters, tmp_path), "--dry-run").stdout
    assert re.findall(r'"device=(\S+)"', printed) == ["0,1", "2,3"]
    assert "--worker-urls http://127.0.0.1:8000 http://127.0.0.1:8001" in printed
    assert "its 2 replicas on 2 GPUs each need 4 GPUs" in printed
    assert "installs the router" in printed
    assert "`cache_aware` only spreads them evenly" in printed


@pytest.mark.parametrize(
    ("arm", "why"),
    [
        ({"engine": "ollama"}, "waits for a /health route"),
        ({"engine": "transformers"}, "refuses fields that the router adds"),
        ({"engine": "tensorrt-llm"}, "refuses fields that the router adds"),
        ({"engine": "tgi", "api": "tgi"}, "does not pass on the huggingface_generate API"),
        (
            {"engine": "vllm", "extra_body": {"stream_options": {"continuous_usage_stats": True}}},
            "router drops",
        ),
        ({"engine": "vllm", "router": "cache_aware", "headers": {"x-session-id": "1"}}, "sets X-Session-ID"),
    ],
)
def test_what_the_router_cannot_pass_is_refused(arm, why):
    with pytest.raises(InputError, match=why):
        Study.parse({"model": "m", "arms": {"a": arm | {"replicas": 2}}})


@pytest.mark.usefixtures("each_router", "no_gpu")
def test_cache_aware_keeps_each_agent_on_the_replica_that_holds_its_history(checkpoint, out):
    arm = replicated(cache_tokens=1 << 20) | {"vary": {"router": ["round_robin", "cache_aware"]}}
    sessions = {"scale": 0.004, "think_s": {"p10": 4, "p50": 10, "p90": 20, "p99": 30}}
    keys = NO_LENGTHS | {"users": 3, "max_users": 3, "sessions": sessions, "context": 8192, "duration_s": 0.5}
    run = measure(
        study(out, {"a": arm}, notebook="capacity", model=checkpoint, slo={"ttft_p50_ms": 5000}, **keys)
    )
    requests = run.requests
    found_all = (requests["cached_tokens"] >= requests["reusable_tokens"]).groupby(
        requests["arm"], sort=False
    )
    assert {"cache_aware" in arm: found.all() for arm, found in found_all} == {True: True, False: False}
    assert show.replicas(run).data["requests"].min() > 0
    assert requests["cached_tokens"].min() > 0  # as in a long run, no replica meets a session cold


@pytest.mark.usefixtures("fake_router", "no_gpu")
def test_replicas_are_varied_raced_and_checked_for_quality(checkpoint, out):
    one = fake_engine(model_like=True, at_once=1)
    arms = {"one": one, "more": one | {"vary": {"replicas": [2, 3]}}}
    keys = {"concurrency": 4, "requests": 8, "repeats": "auto", "relaunch": False}
    run = measure(
        study(out, arms, model=checkpoint, quality={"reference": "one", "checks": ["needles"]}, **keys)
    )
    assert [arm.replica_count for arm in run.arms.values()] == [1, 2, 3]
    assert list(run.quality["outcome"]) == ["passes"] * 3
    assert all(run.cells["repeats"] >= 2)


@pytest.mark.engine
@pytest.mark.usefixtures("real_router", "no_gpu")
def test_a_tuner_tries_another_router_on_a_cluster(checkpoint, out):
    arm = replicated() | {"vary": {"router": ["cache_aware"]}}
    run = measure(study(out, {"a": arm}, notebook="tuning", model=checkpoint, cluster="local", launches=2))
    assert len(run.candidates) == 2
    assert {launch.router for launch in RunDirectory(out).launches()} == {router.RELEASE}
    assert any("sticky_least_loaded" in launch.script for launch in RunDirectory(out).launches())
    assert show.replicas(run).data["requests"].sum() == run.cells["requests"].sum()
    assert not left_running(out)


@pytest.mark.usefixtures("fake_router", "nvml")
def test_full_slots_are_those_of_one_replica(checkpoint, out):
    arm = replicated(at_once=2, gap_s=0.02) | {"max_sequences": 2}
    run = measure(study(out, {"a": arm}, model=checkpoint, concurrency=12, requests=56))
    (row,) = run.bottlenecks.to_dict("records")
    assert row["bottleneck"] == "slots"
    assert "each of its 2 replicas" in row["evidence"]
    assert 6 <= row["remedy"]["max_sequences"] < 12


def test_a_recorded_conversation_keeps_its_name_and_no_other_has_it(tmp_path, tokenizer):
    turns = [("x", 10), ("y", 10), ("x", 30), ("", 10), ("x", 20), ("", 10)]
    rows = [f"{at_s},{tokens},5,{name}" for at_s, (name, tokens) in enumerate(turns)]
    file = tmp_path / "trace.csv"
    file.write_text("\n".join(["Timestamp,Request tokens,Response tokens,Session ID", *rows]))
    requests = islice(replayed(read_trace(file, 1, None), Prompts(tokenizer, 1), 0), len(turns))
    names = [request.session for request in requests]
    assert [names.index(name) for name in names] == [0, 1, 0, 3, 0, 5]


@pytest.mark.usefixtures("fake_router", "no_gpu")
def test_a_search_finds_that_two_replicas_hold_twice_the_users(checkpoint, out):
    arm = replicated(at_once=1, gap_s=0.03)
    keys = {
        "concurrency": "auto",
        "max_users": 4,
        "slo": {"ttft_p95_ms": 150},
        "relaunch": False,
        "requests": 4,
    }
    run = measure(study(out, {"a": arm}, model=checkpoint, **keys))
    assert list(run.capacity["highest_passing"]) == [2]
