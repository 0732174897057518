"""What `profile` says of each load against the SLO."""

from dataclasses import replace

from enginelab import load_run
from enginelab.analysis.checks.failures import MissingRepeats
from enginelab.cli.profile_slo import slo_lines
from enginelab.stats.slo import OVERLOADED
from helpers import cli
from made_up import request, store

SLO = {"ttft_p95_ms": 100}


def cell_of(out, first_tokens_ms, failures=0):
    rows = [request(0, [first_ms, first_ms + 10]) for first_ms in first_tokens_ms]
    rows += [request(0, [], error="HTTP 500")] * failures
    (cell,) = load_run(store(out, {("a", 1): [rows]}, slo=SLO)).results.cells
    return cell


def test_the_command_prints_every_limit_at_every_load(serve, out, offline):
    flags = ["--concurrency", "1,2", "--osl", 3, "--request-count", 2, "--no-report", "--out", out]
    slo = ["--slo", "ttft_p95_ms=60000", "--slo", "latency_p50_ms=0.001"]
    said = cli("profile", "-u", serve().url, "-m", "m", *flags, *slo).stdout
    for cell in load_run(out).cells.itertuples():
        assert f"TTFT p95 is {cell.ttft_p95_ms:,.2f} ms, within the limit of 60,000 ms." in said
        assert f"Request latency p50 is {cell.latency_p50_ms:,.2f} ms, over the limit of 0.001 ms." in said
    assert "SLO at 1 user, 550 in, 3 out: MISSED." in said
    assert "SLO at 2 users, 550 in, 3 out: MISSED." in said


def test_a_load_within_the_limits_meets_the_slo(out):
    cell = cell_of(out, [40] * 60)
    assert slo_lines(cell, SLO) == [
        f"SLO at {cell.point}: met.",
        "  TTFT p95 is 40.00 ms, within the limit of 100 ms.",
    ]
    assert slo_lines(cell, {}) == []


def test_a_percentile_of_few_requests_says_so(out):
    assert "It rests on few requests" in slo_lines(cell_of(out, [40] * 5), SLO)[1]


def test_failed_requests_count_as_over_the_limit(out):
    verdict, limit = slo_lines(cell_of(out, [40] * 5, failures=5), SLO)
    assert verdict.endswith("MISSED.")
    assert "counts as over the limit of 100 ms" in limit


def test_a_flagged_load_is_never_said_to_meet_the_slo(out):
    cell = cell_of(out, [40] * 60, failures=1)
    assert cell.meets_slo
    verdict, limit = slo_lines(cell, SLO)
    assert verdict.endswith(
        "unknown. The times are within the limits, but the load is flagged failed_requests."
    )
    assert "Failed requests count as the slowest" in limit


def test_missing_evidence_is_never_said_to_meet_the_slo(out):
    cell = cell_of(out, [40])
    incomplete = cell.flagged([MissingRepeats(1, 3, "it crashed", False)])
    for unknown in (incomplete, replace(cell, meets_slo=None), replace(cell, repeats=())):
        assert ": unknown" in slo_lines(unknown, SLO)[0]


def test_an_overloaded_server_misses_the_slo_within_every_limit(out):
    cell = replace(cell_of(out, [40]), latency=OVERLOADED, meets_slo=False)
    assert "MISSED, since the server could not keep up" in slo_lines(cell, SLO)[0]


def test_a_demand_sizes_a_fleet_of_such_servers(serve, out, offline):
    flags = [
        "-u",
        serve().url,
        "-m",
        "m",
        "--concurrency",
        2,
        "--osl",
        3,
        "--request-count",
        4,
        "--no-report",
    ]
    refusal = cli("profile", *flags, "--demand", "users=9", status=2).stderr
    assert "a --demand is sized from each arm's highest load within an --slo" in refusal
    said = cli("profile", *flags, "--demand", "users=9", "--slo", "ttft_p95_ms=60000", "--out", out).stdout
    assert "It needs at most 5 replicas (predicted)." in said
    assert load_run(out).fleet["gpus"].isna().all()
