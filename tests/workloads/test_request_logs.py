"""A gateway's log gives the same calls however it is written, and says what it left out."""

import csv
import json
import random
import re
from datetime import UTC, datetime, timedelta, timezone
from importlib import import_module
from pathlib import Path
from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from enginelab import InputError
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.workloads import request_log, traces
from enginelab.workloads.sources import Sources, at_recorded_speed
from enginelab.workloads.users import replay_times_s
from enginelab.workloads.workload import Workload

LOGS = Path(__file__).parents[1] / "data" / "logs"
START_S = 1_796_115_600
SEARCH = {"request_rate": "auto", "slo": {"ttft_p95_ms": 500}}


def study_of(file, **keys):
    return Study.parse({"model": "m", "arms": {"a": {"url": "localhost:1"}}, "trace": str(file)} | keys)


def read(file, **keys):
    return Sources.read(study_of(file, **keys)).trace


def said(file, **keys):
    return " ".join(read(file, **keys).notes)


def played(trace):
    times_s = [round(at_s, 5) for at_s in trace.arrivals.times_s()]
    return [
        (at_s, turn.tokens, turn.output_tokens) for at_s, turn in zip(times_s, trace.arrivals, strict=True)
    ]


def demand_of(file):
    pasted = yaml.safe_load(re.search("`(demand: .*?)`", said(file))[1])
    return study_of(file, **SEARCH, **pasted).demand


def call(after_s, tokens=10, **fields):
    return {"startTime": START_S + after_s, "prompt_tokens": tokens, "completion_tokens": 4} | fields


@pytest.fixture
def write(tmp_path):
    def written(rows, suffix="jsonl"):
        file = tmp_path / f"log.{suffix}"
        rows = list(rows)
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), file)
        elif suffix == "csv":
            with file.open("w", newline="") as text:
                writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row))
                writer.writeheader()
                writer.writerows(rows)
        else:
            file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return file

    return written


def test_litellms_payloads_and_spend_logs_give_the_same_requests():
    payloads = read(LOGS / "litellm-log.jsonl")
    spend = read(LOGS / "litellm-spend.csv")
    assert (played(payloads), payloads.notes) == (played(spend), spend.notes)
    assert played(spend)[:2] == [(0, 37, 3), (0.29446, 25, 6)]
    assert spend.notes[0] == (
        "The log has 12 requests over 10 s. Input tokens: mean 23, median 22, p95 35, longest 37. "
        "Output tokens: mean 5, median 5, p95 8, longest 8."
    )


@pytest.mark.parametrize("form", ["array", "indented", "pages", "folder"])
def test_litellms_other_forms_of_json_read_alike(tmp_path, monkeypatch, form):
    monkeypatch.setattr(import_module("enginelab.common.rows.json_rows"), "_BATCH_CHARS", 50)
    rows = [json.loads(line) for line in (LOGS / "litellm-log.jsonl").read_text().splitlines()]
    texts = {
        "array": [json.dumps(rows, indent=1)],
        "indented": ["\n".join(json.dumps(row, indent=4) for row in rows)],
        "pages": [json.dumps({"data": page, "total": 12}) for page in (rows[:7], rows[7:], [])],
        "folder": map(json.dumps, rows),
    }
    for number, text in enumerate(texts[form]):
        (tmp_path / f"{number}.json").write_text(text)
    assert played(read(tmp_path)) == played(read(LOGS / "litellm-log.jsonl"))


def date(at_s, hours=0):
    return datetime.fromtimestamp(at_s, timezone(timedelta(hours=hours)))


@pytest.mark.parametrize(
    ("suffix", "spelled"),
    [
        ("jsonl", lambda at_s: round(at_s * 1e3)),
        ("csv", lambda at_s: round(at_s * 1e3) * 10**6),
        ("csv", lambda at_s: at_s),
        ("csv", lambda at_s: date(at_s).replace(tzinfo=None).isoformat()),
        ("csv", lambda at_s: str(date(at_s)).removesuffix(":00")),  # as Postgres writes it
        ("jsonl", lambda at_s: date(at_s, hours=int(at_s) % 5).isoformat()),
        ("parquet", date),
        ("parquet", lambda at_s: date(at_s).replace(tzinfo=None)),
    ],
)
def test_the_order_of_rows_and_the_spelling_of_times_change_nothing(write, suffix, spelled):
    rng = random.Random(1)
    rows = [call(rng.randrange(2000) / 10, rng.randint(1, 99)) for _ in range(200)]
    expected = read(write(rows))
    rng.shuffle(rows)
    trace = read(write((row | {"startTime": spelled(row["startTime"])} for row in rows), suffix))
    assert (played(trace), trace.notes) == (played(expected), expected.notes)


def test_parquets_nanoseconds_are_read(tmp_path):
    times = pa.array([START_S * 10**9 + 1, (START_S + 2) * 10**9 + 1], pa.timestamp("ns", "UTC"))
    table = pa.table({"time": times, "input_tokens": [5, 6], "output_tokens": [1, 2]})
    pq.write_table(table, tmp_path / "log.parquet")
    assert played(read(tmp_path / "log.parquet")) == [(0, 5, 1), (2, 6, 2)]


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("01/02/2026 09:00:00", "may have its day or its month first"),
        ("2026-12-01", "no time of day"),
        ("1.79612E+09", "lost its last digits"),
        ("46357.375", "spreadsheet's count of days"),
        ("noon", "is not a time like"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_line(write, time, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(write([call(0, startTime=time)], "csv"))


def test_a_pattern_or_a_unit_settles_the_times(write):
    file = write([call(0, startTime=f"0{day}/02/2026 09:00") for day in (1, 2)], "csv")
    assert played(read(file, trace_columns={"time_format": "%d/%m/%Y %H:%M"}))[1][0] == 86_400
    file = write([call(0, startTime=offset) for offset in (0, 1500)])
    assert "read as seconds" in said(file)
    assert played(read(file, trace_columns={"time_format": "ms"}))[1][0] == 1.5


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_named_columns_are_read_and_the_others_still_recognised(write, suffix):
    def usage(tokens):
        return json.dumps({"in": tokens}) if suffix == "csv" else {"in": tokens}

    rows = ({"at": START_S + n, "use": usage(n + 1), "Completion Tokens": 4, "text": "x"} for n in range(70))
    trace = read(write(rows, suffix), trace_columns={"time": "at", "input_tokens": "use.in"})
    assert played(trace) == [(n, n + 1, 4) for n in range(70)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_unknown_file_gets_the_columns_found_and_needed(write, suffix):
    with pytest.raises(InputError) as refusal:
        read(write([{"when": 1, "requests": 5, "completion_tokens": 4}], suffix))
    assert "Its columns are “when”, “requests” and “completion_tokens”" in str(refusal.value)
    assert "`trace_columns: {time: COLUMN, input_tokens: COLUMN}`" in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"trace_columns": {"time": "begin"}},
            r"`time` \(which `trace_columns` calls 'begin'\).*“startTime”",
        ),
        ({"trace_columns": {"status": "code"}}, "no column for `status`"),
        ({"trace_columns": {"input": "x"}}, "unknown key 'input'"),
        ({"trace_columns": {"time_format": "weeks"}}, "is one of s, ms"),
        ({"trace_columns": {"time": "t"}, "trace": None}, "`trace_columns` needs a `trace`"),
        ({"trace_model": "gpt"}, "none of its models, which are “llama-70b”"),
        ({"trace_peak": 5, "requests": 3}, "`requests` cannot apply"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        read(LOGS / "litellm-spend.csv", **keys)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_calls_that_no_engine_answered_with_text_are_left_out_and_counted(write, suffix):
    rows = [
        call(0, 11, id="a", status="success", cache_hit="None", call_type="acompletion"),
        call(0, 11, id="a", status="success", cache_hit="None", call_type="acompletion"),
        call(1, status="failure"),
        call(2, status=429),
        call(3, cache_hit=True),
        call(4, call_type="aembedding"),
        call(5, completion_tokens=None),
        call(6, startTime=None),
        call(7, 12, status="odd", cache_hit=False, call_type="anthropic_messages"),
    ]
    trace = read(write(rows, suffix))
    assert played(trace) == [(0, 11, 4), (7, 12, 4)]
    assert trace.notes[3:5] == [
        "Of the log's 9 calls, these are left out: 1 for embeddings or other work that writes no text, "
        "1 listed twice, 2 that failed, 1 that the gateway's cache answered, "
        "1 with no input or no output tokens and 1 with no time.",
        "Calls whose status says neither success nor failure are kept: 1.",
    ]
    with pytest.raises(InputError, match=r"no call to replay.*2 that failed"):
        read(write(rows[2:4], suffix))


def test_several_models_are_one_load_until_one_is_chosen(write):
    file = write(
        call(n, n + 1, model=f"vllm/{n % 4}", model_group="big" if n % 4 else "small") for n in range(8)
    )
    assert "mixes 2 models, and all their calls count as one load. The most used has 75%" in said(file)
    assert "“big” and “small”" in Sources.read(study_of(file), planning=True).trace.notes[-1]
    for model in ("small", "vllm/0"):
        assert played(read(file, trace_model=model)) == [(0, 1, 4), (4, 5, 4)]
    assert "6 for other models" in said(file, trace_model="small")


def quiet_hour_with_a_rush():
    """A request every 10 s, and 120 longer ones in a minute that the clock's minutes cut in two."""
    quiet = [call(n * 10 + 0.25) for n in range(361) if not 147 < n < 159]
    return [*quiet, *(call(1500 + 30 + n / 2, 100) for n in range(120))]


def test_the_demand_is_the_busiest_minutes_rate_wherever_it_starts(write):
    file = write(quiet_hour_with_a_rush())
    assert "2.00 requests/s, with 120 requests in the busiest 60 s, from “2026-12-01 09:25:30" in said(file)
    assert demand_of(file).request_rate == 2


@pytest.mark.parametrize(
    ("times_s", "rate", "words"),
    [
        ([0, 0.01, 0.02, 4.5, 10], 0.4, "too short to show a peak"),
        ([0, 0.01, 5000, 9000.5], 0.0334, "So few requests"),
        ([*(n / 100 for n in range(90)), 9000], 1.5, "A burst of 10 s reached 9.00"),
        ([n // 10 for n in range(100)], 10, "whole seconds"),
        ([n // 120 * 60 for n in range(240)], 2, "whole minutes"),
    ],
)
def test_a_short_sparse_or_coarse_log_gives_no_wild_peak(write, times_s, rate, words):
    file = write(map(call, times_s))
    assert (demand_of(file).request_rate, words in said(file)) == (rate, True)


def test_a_log_of_one_moment_gives_no_demand_and_no_speed(write):
    file = write([call(0), call(0)])
    assert "demand" not in said(file)
    with pytest.raises(InputError, match="no speed of its own"):
        at_recorded_speed(study_of(file, trace_peak=60))


def test_failed_calls_that_would_raise_the_peak_are_pointed_out(write):
    file = write([*quiet_hour_with_a_rush(), *(call(1540 + n / 2, status="failure") for n in range(60))])
    assert "With the calls that failed or have no tokens, the peak is 3.00" in said(file)


def test_the_busiest_period_is_replayed_at_its_own_speed(write):
    study = at_recorded_speed(study_of(write(quiet_hour_with_a_rush()), trace_peak="1min"))
    trace = Sources.read(study).trace
    assert (study.request_rate, study.requests, trace.longest_tokens) == ([2], 120, 104)
    assert list(replay_times_s(trace, 2, 120)) == pytest.approx([n / 2 for n in range(120)])
    assert at_recorded_speed(study) == study


def test_a_searchs_short_trials_are_like_the_whole_log(write):
    night = [call(n * 600, 10) for n in range(50)]
    day = [call(30_000 + n / 2, 100 + n) for n in range(950)]
    study = study_of(write(night + day), **SEARCH)
    workload = Workload(study, 1, None, Sources.read(study))
    tokens = [turn.tokens for turn in workload.sources.trace.arrivals]
    assert sorted(tokens) == [row["prompt_tokens"] for row in night + day]
    for requests in (20, 60, 300):
        assert fmean(tokens[:requests]) == pytest.approx(fmean(tokens), rel=0.1)
    first, second = (
        list(workload.times_s(Point("request_rate", 10, None, None), repeat)) for repeat in (0, 1)
    )
    assert first != second
    assert (len(first), first[150], first[-1]) == (300, pytest.approx(15, rel=0.2), 29.9)


def test_a_log_past_a_limit_is_refused(write, monkeypatch, tmp_path):
    monkeypatch.setattr(request_log, "MAX_CALLS", 3)
    with pytest.raises(InputError, match="over the limit of 3 calls"):
        read(write(map(call, range(4))))
    monkeypatch.setattr(request_log, "MAX_ROW_CHARS", 1 << 20)
    for indent in (None, 1):
        (tmp_path / "a.json").write_text(json.dumps([call(0, text="x" * 10_000)] * 300, indent=indent))
        with pytest.raises(InputError, match="line 1: this row or JSON array is over the limit of 1 MiB"):
            read(tmp_path / "a.json")


def test_a_public_trace_is_known_from_its_start_if_it_is_one_long_array(tmp_path):
    rows = [{"timestamp": 0, "input_length": 5, "output_length": 1, "note": "x" * 10_000}] * 300
    (tmp_path / "t.json").write_text(json.dumps(rows))
    assert traces.is_public_trace(tmp_path / "t.json")


def test_a_public_trace_is_read_as_a_log_only_on_request(write):
    start = datetime(2023, 11, 16, tzinfo=UTC)
    rows = (
        {"TIMESTAMP": start + timedelta(seconds=n), "ContextTokens": 9, "GeneratedTokens": 2}
        for n in range(3)
    )
    file = write(rows, "csv")
    assert read(file).notes == []
    with pytest.raises(InputError, match=r"add `trace_columns: \{time: timestamp\}`"):
        read(file, trace_peak=2)
    assert played(read(file, trace_peak=2, trace_columns={"time": "timestamp"})) == [(0, 9, 2), (1, 9, 2)]
