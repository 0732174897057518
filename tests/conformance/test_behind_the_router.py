"""Two real replicas behind the real router."""

import pytest

from enginelab import show
from helpers import measure
from subjects import patient_study

pytestmark = pytest.mark.conformance


def test_replicas_share_the_load_and_count_their_tokens(subject, out):
    if subject.engine.router_problem:
        pytest.skip(subject.engine.router_problem)
    load = {"concurrency": 2, "requests": 8, "input_tokens": 16, "output_tokens": 8}
    run = measure(patient_study(out, subject.arm(replicas=2), context=512, **load))
    requests = run.requests
    assert requests["ok"].all()
    assert set(zip(requests["input_tokens"], requests["output_tokens"], strict=True)) == {(16, 8)}
    assert list(show.replicas(run).data["requests"]) == [4, 4]
    assert not run.checks["material"].any()
