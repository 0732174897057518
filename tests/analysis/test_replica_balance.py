"""What is said of the load on an arm's replicas, from made-up trials."""

import pytest

from enginelab import load_run, show
from enginelab.runner.trial.replica_metrics import combined
from enginelab.store.directory import RunDirectory
from enginelab.store.records import ReplicaLoad
from helpers import flags, trials_in
from made_up import request, store


def split_run(out, counts, in_flight=None, samples=20):
    """One trial of ten seconds, in which each replica got its count of the requests."""
    total = sum(20 if count is None else count for count in counts)
    sent_ms = [9000 * number / total for number in range(total)]
    rows = [request(at_ms, [at_ms + 500, at_ms + 1000]) for at_ms in sent_ms]
    store(out, {("a", 8): [rows]}, arm={"a": {"engine": "vllm", "replicas": len(counts)}})
    (trial,) = RunDirectory(out).trials()
    times_ns = [(number + 1) * 400_000_000 for number in range(samples)]
    trial.meta.replicas = [
        ReplicaLoad(
            requests=count, samples=[{"at_ns": at_ns, "running": held, "waiting": 0} for at_ns in times_ns]
        )
        for count, held in zip(counts, in_flight or [1] * len(counts), strict=True)
    ]
    trial.write(*trials_in(out))
    return load_run(out)


@pytest.mark.parametrize(
    ("counts", "in_flight", "samples", "expected"),
    [
        ([80, 20], None, 20, ["uneven_load"]),
        ([30, 30, 30, 0], None, 20, ["uneven_load"]),
        ([6, 1], None, 20, []),
        ([550, 450], None, 20, []),
        ([50, 50], [7, 1], 20, ["uneven_queues"]),
        ([50, 50], [7, 1], 5, []),
        ([4, 4], [7, 1], 20, []),
        ([50, 50], [1, 0], 20, []),
        ([None, None], None, 20, []),
    ],
)
def test_an_uneven_load_is_flagged_unless_chance_explains_it(out, counts, in_flight, samples, expected):
    run = split_run(out, counts, in_flight, samples)
    assert [flag for flag in flags(run, "a") if flag.startswith("uneven")] == expected
    assert run.cells["ranked"].all()


def test_the_view_draws_each_share_and_the_check_gives_its_numbers(out):
    run = split_run(out, [80, 20])
    view = show.replicas(run)
    assert list(view.data["request_share"]) == [0.8, 0.2]
    assert [bar.get_width() for bar in view.figures[0].axes[0].patches] == pytest.approx([0.8, 0.2])
    assert "one got 80% of a trial's 100 requests" in " ".join(run.checks["reason"])


def test_counts_that_the_router_did_not_give_are_not_drawn(out):
    view = show.replicas(split_run(out, [None, None]))
    assert not view.figures
    assert view.data["requests"].isna().all()


def test_a_reading_that_one_replica_lacks_is_not_passed_off_as_the_whole():
    readings = [{"running": 2, "waiting": 1, "kv_use": 0.2}, {"running": 3, "kv_use": 0.9}]
    assert combined(readings) == {"running": 5, "kv_use": 0.9}
