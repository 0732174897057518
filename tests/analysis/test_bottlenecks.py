"""The diagnosis, on a simulated engine that knows its own bottleneck, and the remedies."""

import json
import math
from dataclasses import replace
from functools import cache
from itertools import product

import pytest

from bottlenecks import CAUSES, accuracy_table, examine
from enginelab import load_run
from enginelab.analysis.tables.bottlenecks import Bottleneck
from enginelab.engines import ENGINES
from enginelab.engines.knobs import Workplace
from enginelab.importers.run import import_results
from enginelab.load.loop_monitor import LoopStats
from enginelab.report.text.bottlenecks import evidence_text
from enginelab.runner.strategies.proposals import Search
from enginelab.stats.bottlenecks import diagnose
from enginelab.stats.bottlenecks.diagnoses import (
    Ambiguity,
    CacheFull,
    ClientLimit,
    MostlyDecode,
    MostlyPrefill,
    NoCause,
    PrefixReadAgain,
    SlotsFull,
)
from enginelab.stats.bottlenecks.remedies import remedy_for
from enginelab.stats.trial import Pool, TrialStats
from enginelab.store.records import Candidate, ServerFacts, TrialMetadata
from enginelab.store.trial import Trial, request_table
from enginelab.study.arm import Arm
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.study.vary import applied
from helpers import DATA, cli
from made_up import request, store
from scripted_engine.cases import Case, draw
from scripted_engine.costs import Costs
from scripted_engine.exports import trial_of
from scripted_engine.loads import Load
from scripted_engine.servers import Server
from scripted_engine.trials import accounts_of, pool_of, truth_of

GPU = Costs(overhead_s=0.001, weights_s=0.01, token_s=6e-5, context_token_s=5e-8, noise=0.05)
URL = {"url": "http://127.0.0.1:1"}
LONG_PROMPTS = {"input_tokens": 6000, "output_tokens": 24}
SHARED_START = LONG_PROMPTS | {"prefix_tokens": 5000}
# Each cause's server, its load, and the arm's settings that say so.
PLANTED = {
    "slots": ({"sequences": 3}, {}, {"max_sequences": 3}),
    "kv_cache": ({"cache_tokens": 2000}, {}, {}),
    "prefix_cache": ({"prefix_caching": False}, SHARED_START, {"prefix_caching": False}),
    "prefill": ({}, LONG_PROMPTS, {}),
    "decode": ({}, {}, {}),
}


def planted(cause, engine="vllm", *, at_url=False, has_metrics=True, server=None, **load):
    fault, lengths, settings = PLANTED[cause]
    usual_server = {"sequences": 8, "cache_tokens": 200_000, "step_tokens": 8192, "prefix_caching": True}
    usual_load = {"axis": "concurrency", "level": 8, "requests": 40, "input_tokens": 256, "output_tokens": 96}
    return Case(
        seed=1,
        server=Server(engine=engine, costs=GPU, **usual_server | {"delay_s": 1e-4} | fault | (server or {})),
        load=Load(**usual_load | {"stagger_s": 0.4} | lengths | load),
        repeats=1,
        settings={"model": "m"} | (URL if at_url else {"engine": engine} | settings),
        has_metrics=has_metrics and bool(ENGINES[engine].metrics),
        reports_cached=has_metrics,
    )


def diagnosis_of(case):
    pool = pool_of(case, accounts_of(case))
    return diagnose(pool, pool.trials[0].meta.server)


def diagnosis_of_rows(rows, **meta):
    table = request_table(*zip(*rows, strict=True))
    trial = Trial(TrialMetadata(cell="a/c1", arm="a", repeat=0, **meta), table)
    return diagnose(Pool([TrialStats.of(trial, Point("concurrency", 1, 128, 20))]), ServerFacts())


def replies(ttft_ms=20, tokens=20, **fields):
    """Five, one after another, with a token every 10 ms."""
    starts_ms = range(0, 5 * (ttft_ms + 10 * tokens), ttft_ms + 10 * tokens)
    return [request(ms, [ms + ttft_ms + 10 * token for token in range(tokens)], **fields) for ms in starts_ms]


@pytest.mark.parametrize("at_url", [False, True])
@pytest.mark.parametrize(
    ("cause", "engine"),
    [pair for pair in product(CAUSES, ("vllm", "sglang", "llama.cpp")) if pair != ("kv_cache", "llama.cpp")],
)
def test_a_planted_cause_is_named_and_its_remedy_removes_it(cause, engine, at_url):
    outcome = examine(planted(cause, engine, at_url=at_url))
    assert outcome.truth.fair_causes == {cause} == {outcome.named}
    assert bool(outcome.remedy) == (cause not in ("prefill", "decode"))
    assert outcome.cause_after in ((None,) if not outcome.remedy else ("decode", "prefill"))


@pytest.mark.parametrize(
    ("cause", "users", "named"),
    [
        *((cause, 8, cause) for cause in ("slots", "kv_cache", "decode")),
        *((cause, 1, cause) for cause in ("prefix_cache", "prefill")),
        ("prefill", 8, "unknown"),  # replies that stall for other prompts look like slow writing
    ],
)
def test_a_cause_that_is_planted_in_each_replica_is_named_or_left_open(cause, users, named):
    assert examine(planted(cause, level=users), replicas=2).named == named


@cache
def drawn():
    cases = (draw(seed) for seed in range(200))
    return [examine(case) for case in cases if case.repeats * case.load.requests <= 25]


def test_drawn_cases_are_seldom_wrong_and_no_healthy_one_gets_a_remedy():
    grades = [outcome.grade() for outcome in drawn()]
    assert {outcome.truth.cause for outcome in drawn()} == set(CAUSES)
    assert grades.count("right") >= 0.8 * len(grades)
    assert grades.count("wrong") <= 0.02 * len(grades)
    assert not any(outcome.remedy for outcome in drawn() if outcome.truth.fair_causes == {"decode"})


def test_the_benchmark_counts_a_wrong_cause_as_wrong():
    outcomes = [replace(outcome, named="client") for outcome in drawn()]
    assert f"| All | {len(outcomes)} | 0.0% | 0.0% | 100.0% |" in accuracy_table(outcomes)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_simulated_engine_serves_every_token_and_keeps_to_its_limits(engine):
    (account,) = accounts_of(planted("kv_cache", engine, spread=0.4, server={"sequences": 6}))
    assert [len(sent.token_s) for sent in account.requests] == [
        sent.output_tokens for sent in account.requests
    ]
    assert max(gauges.running for gauges in account.gauges) <= 6
    assert 0.8 < max(gauges.kv_use for gauges in account.gauges) <= 1
    assert account.gauges[-1].kv_use == 0
    assert any(sent.preempted_s for sent in account.requests) == (engine == "vllm")


@pytest.mark.parametrize("axis", ["concurrency", "batch_size", "request_rate"])
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_clients_clock_alone_finds_the_engines_share_of_prefill(engine, axis):
    case = planted(
        "decode",
        engine,
        at_url=True,
        has_metrics=False,
        axis=axis,
        input_tokens=800,
        level=6,
        server={"sequences": 99},
    )
    prefill_share = truth_of(accounts_of(case)).prefill_share
    assert 1 - diagnosis_of(case).time_share == pytest.approx(prefill_share, abs=0.03)


def test_a_queue_behind_long_prompts_is_no_lack_of_slots():
    case = planted(
        "prefill", at_url=True, level=32, requests=96, server={"sequences": 256, "step_tokens": 2048}
    )
    assert max(gauges.waiting for gauges in accounts_of(case)[0].gauges) > 16
    assert isinstance(diagnosis_of(case), MostlyPrefill)


def test_without_metrics_slots_show_as_a_count_of_streams_that_ignores_their_lengths():
    unseen = {"at_url": True, "has_metrics": False, "level": 24, "requests": 120, "spread": 0.4}
    assert diagnosis_of(planted("slots", server={"sequences": 8}, **unseen)).slots == 8
    assert (
        diagnosis_of(planted("kv_cache", server={"sequences": 99}, **unseen)).ambiguity
        == Ambiguity.SLOTS_OR_CACHE
    )


def test_a_launch_without_metrics_is_held_to_its_own_limit():
    diagnosis = diagnosis_of(planted("slots", "ollama"))
    assert (diagnosis.slots, diagnosis.most_in_flight) == (3, 8)


def test_a_cache_that_evicts_conversations_is_named():
    talk = LONG_PROMPTS | {"converses": True, "think_s": 60, "stagger_s": 60, "requests": 48}
    assert diagnosis_of(planted("decode", server={"cache_tokens": 30_000}, **talk)).cause == "prefix_cache"
    assert diagnosis_of(planted("decode", server={"cache_tokens": 900_000}, **talk)).cause != "prefix_cache"


GAPS = {
    Ambiguity.NO_REQUESTS: (
        lambda: diagnosis_of_rows(replies(), summary={"requests": 5}),
        "No single requests",
    ),
    Ambiguity.FAILED_REQUESTS: (
        lambda: diagnosis_of_rows(replies(error="HTTP 500")),
        "Too many requests failed",
    ),
    Ambiguity.SHARED_GPU: (lambda: diagnosis_of_rows(replies(), gpu_shared=True), "Another process"),
    Ambiguity.UNTIMED: (lambda: diagnosis_of_rows(replies(streamed=False)), "not streamed"),
    Ambiguity.SLOTS_OR_CACHE: (
        lambda: diagnosis_of(planted("slots", at_url=True, has_metrics=False)),
        "a limit on running requests or a full cache",
    ),
    Ambiguity.SLOTS_AND_CACHE: (
        lambda: diagnosis_of(planted("slots", server={"cache_tokens": 1100})),
        "its cache is full too",
    ),
    Ambiguity.UNEXPLAINED_WAIT: (
        lambda: diagnosis_of(planted("decode", level=1, requests=5, server={"delay_s": 1})),
        "nothing that was measured explains it",
    ),
    Ambiguity.PREFILL_OR_PREFIX: (
        lambda: diagnosis_of(planted("prefix_cache", at_url=True, has_metrics=False)),
        "does not say whether it reuses",
    ),
    Ambiguity.PREFILL_OR_DECODE: (
        lambda: diagnosis_of_rows([request(0, [10, 30, 50]), request(0, [55, 75])]),
        "always reading some prompt",
    ),
    Ambiguity.EVEN_SPLIT: (lambda: diagnosis_of_rows(replies(ttft_ms=190)), "50% goes to reading"),
    Ambiguity.UNSEEN_REPLICAS: (
        lambda: diagnosis_of_rows(replies(), replicas=[{}, {}]),
        "which of them served",
    ),
}


@pytest.mark.parametrize("gap", Ambiguity)
def test_each_gap_in_the_evidence_is_found_and_has_its_sentence(gap):
    diagnosed, words = GAPS[gap]
    diagnosis = diagnosed()
    assert isinstance(diagnosis, NoCause)
    assert diagnosis.ambiguity == gap
    sentence = evidence_text(Bottleneck(None, diagnosis))
    assert words in sentence
    assert "nan" not in sentence


def test_replies_of_one_token_are_all_prefill():
    assert diagnosis_of_rows(replies(tokens=1)) == MostlyPrefill(1, 128, 1)


def test_a_client_that_lags_is_the_limit(monkeypatch):
    monkeypatch.undo()  # of the patience that tests have with the client
    assert isinstance(diagnosis_of_rows(replies(), strain=LoopStats()), MostlyDecode)
    assert diagnosis_of_rows(replies(), strain=LoopStats(1, 10_000, 10_000)) == ClientLimit()


FEW_SLOTS = SlotsFull(slots=2, most_in_flight=16, wait_share=0.8, kv_use=0.1)
SMALL_CACHE = CacheFull(kv_use=1, running=8, most_in_flight=16, wait_share=0.5, preemptions=math.nan)
NO_REUSE = PrefixReadAgain(shared_share=0.9, cached_share=0, time_share=0.6)
OWN_OPTIONS = [
    (FEW_SLOTS, "vllm", {"args": ["--max-num-seqs=2"]}, {"--max-num-seqs": 16}),
    (FEW_SLOTS, "sglang", {"args": ["--max-running-requests", "2"]}, {"--max-running-requests": 16}),
    (FEW_SLOTS, "llama.cpp", {"args": ["-np", "2"]}, {"-np": 16}),
    (FEW_SLOTS, "ollama", {"env": {"OLLAMA_NUM_PARALLEL": "2"}}, {"OLLAMA_NUM_PARALLEL": 16}),
    (FEW_SLOTS, "lmdeploy", {"args": ["--max-batch-size", "2"]}, {"--max-batch-size": 16}),
    (FEW_SLOTS, "tensorrt-llm", {"args": ["--max_batch_size", "2"]}, {"--max_batch_size": 16}),
    (FEW_SLOTS, "tgi", {"env": {"MAX_BATCH_SIZE": "2"}}, {"MAX_BATCH_SIZE": 16}),
    (SMALL_CACHE, "vllm", {"args": ["--kv-cache-memory-bytes", "2G"]}, {"--kv-cache-memory-bytes": "6G"}),
    (SMALL_CACHE, "vllm", {"env": {"VLLM_CPU_KVCACHE_SPACE": "1"}}, {"VLLM_CPU_KVCACHE_SPACE": 3}),
    (SMALL_CACHE, "sglang", {"args": ["--max-total-tokens", "900"]}, {"--max-total-tokens": 2700}),
    (NO_REUSE, "vllm", {"args": ["--no-enable-prefix-caching"]}, {"--no-enable-prefix-caching": False}),
    (NO_REUSE, "sglang", {"args": ["--disable-radix-cache"]}, {"--disable-radix-cache": False}),
    (NO_REUSE, "llama.cpp", {"args": ["--no-cache-prompt"]}, {"--no-cache-prompt": False}),
    (
        NO_REUSE,
        "vllm",
        {"args": ["--num-gpu-blocks-override", "50"]},
        {"--num-gpu-blocks-override": 100},
    ),
]


def arms_of(settings):
    return list(Study.parse({"model": "a/b", "arms": {"a": settings}}).resolved_arms.values())


def assert_makes_a_valid_arm(settings, changes):
    """Both as the arm's own settings and under `vary`, and either way it differs from the arm."""
    (before,) = arms_of(settings)
    (changed,) = arms_of(applied(settings, changes))
    (varied,) = arms_of(settings | {"vary": {key: [value] for key, value in changes.items()}})
    assert changed == varied.model_copy(update={"vary": {}}) != before


@pytest.mark.parametrize(("diagnosis", "engine", "own", "changes"), OWN_OPTIONS)
def test_a_remedy_changes_the_arms_own_option_since_that_overrides_ours(diagnosis, engine, own, changes):
    settings = {"engine": engine} | own
    assert remedy_for(diagnosis, arms_of(settings)[0], ENGINES[engine]) == changes
    assert_makes_a_valid_arm(settings, changes)


@pytest.mark.parametrize("engine", ENGINES)
def test_every_remedy_makes_a_valid_arm(engine):
    spec = ENGINES[engine]
    faults = [{}]
    for key, value in {"max_sequences": 2, "prefix_caching": False, "memory_share": 0.5}.items():
        if key in spec.settings and value in (spec.settings[key] or [value]):
            faults.append({key: value})
    for fault in faults:
        settings = {"engine": engine} | fault
        for diagnosis in (FEW_SLOTS, SMALL_CACHE, NO_REUSE):
            changes = remedy_for(diagnosis, arms_of(settings)[0], spec)
            if changes:
                assert_makes_a_valid_arm(settings, changes)
            if (diagnosis, *fault) in ((FEW_SLOTS, "max_sequences"), (NO_REUSE, "prefix_caching")):
                assert changes.keys() == fault.keys()


@pytest.mark.parametrize("engine", [name for name, engine in ENGINES.items() if engine.metrics])
def test_a_running_servers_remedy_has_its_engines_own_spelling(engine):
    spec = ENGINES[engine]
    for diagnosis in (FEW_SLOTS, SMALL_CACHE, NO_REUSE):
        changes = remedy_for(diagnosis, Arm(**URL), spec)
        assert changes.keys() <= spec.bottlenecks.spellings.keys()
        if changes:
            assert_makes_a_valid_arm({"engine": engine}, changes)


@pytest.mark.parametrize(
    "diagnosis", [MostlyDecode(0.9), MostlyPrefill(0.9, 900, 9), NoCause(Ambiguity.SLOTS_OR_CACHE)]
)
def test_no_setting_is_offered_where_none_is_known_to_help(diagnosis):
    assert remedy_for(diagnosis, Arm(engine="vllm", max_sequences=2), ENGINES["vllm"]) == {}


def test_the_tuner_tries_the_remedy_first_and_only_once():
    case = planted("slots")
    engine = ENGINES["vllm"]
    search = Search(
        engine.knobs(Workplace(8, True, 16)),
        {},
        0.02,
        forces_length=True,
        remedy_for=lambda diagnosis: remedy_for(diagnosis, case.arm, engine),
    )
    search.add(Candidate(name="as it is", arm="a"))
    search.add_trial("as it is", pool_of(case, accounts_of(case)).trials[0])
    proposal = search.propose()
    assert (proposal.changes, proposal.led_by) == ({"max_sequences": 8}, "slots")
    search.add(Candidate(name="remedied", arm="a", changes=proposal.changes, error="out of memory"))
    assert search.propose().changes != proposal.changes


def test_the_table_is_exported_with_its_remedy_as_a_mapping(out):
    case = planted("slots", "ollama")
    table = trial_of(case, accounts_of(case)[0]).table.to_pylist()
    rows = [(row, row.pop("event_ns")) for row in table]
    arm = {"engine": "ollama", "env": {"OLLAMA_NUM_PARALLEL": "3", "OLLAMA_DEBUG": "1"}}
    store(out, {("a", 8): [rows]}, arm={"a": arm})
    (row,) = json.loads(cli("export", out, "--table", "bottlenecks", "--format", "json").stdout)
    assert (row["arm"], row["concurrency"], row["bottleneck"]) == ("a", 8, "slots")
    assert "at most 3 requests at once" in row["evidence"]
    assert row["queue_ms"] > row["decode_ms"]  # five wait for every three that run
    assert arms_of(arm | row["remedy"])[0].env == {"OLLAMA_NUM_PARALLEL": "8", "OLLAMA_DEBUG": "1"}


def test_a_run_of_the_first_release_is_diagnosed_by_the_clients_clock():
    table = load_run(DATA / "format-1").bottlenecks.set_index("arm")
    assert table.bottleneck.to_dict() == {
        "llama.cpp": "prefill",
        "ollama": "prefill",
        "transformers": "decode",
    }
    assert math.isnan(table.queue_ms["ollama"])


@pytest.mark.parametrize(
    ("file", "cause", "words"),
    [
        ("aiperf-0.13-c16.json", "unknown", "No single requests"),
        ("guidellm-0.8-c16.json", "unknown", "not timed"),
        ("vllm-0.32-c16-detailed.json", "decode", "goes to writing tokens"),
    ],
)
def test_an_imported_run_is_diagnosed_only_if_it_has_each_tokens_time(out, file, cause, words):
    list(import_results([DATA / "peer-results" / file], out, []))
    (row,) = load_run(out).bottlenecks.itertuples()
    assert (row.bottleneck, row.remedy) == (cause, {})
    assert words in row.evidence
    assert math.isnan(row.queue_ms)
