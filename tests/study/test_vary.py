"""Grids: the arms that `vary` makes, and what the report says of each setting."""

import pytest

from enginelab import InputError, load_run, show
from enginelab.study.schema import Study
from helpers import fake_engine, measure, study
from made_up import sweep


def parsed(vary, **arm):
    return Study.parse({"model": "a/b", "arms": {"a": {"engine": "llama.cpp", "vary": vary} | arm}})


def test_each_combination_is_an_arm_and_stays_one():
    grid = parsed({"max_sequences": "2,4,8", "--ubatch-size": [128, 512]}, args="--ubatch-size 64 -t 2")
    assert len(grid.arms) == 6
    arm = grid.resolved_arms["a max_sequences=4 ubatch-size=512"]
    assert (arm.max_sequences, arm.args) == (4, ["-t", "2", "--ubatch-size", "512"])
    assert Study.parse(grid.parameters()).resolved_arms == grid.resolved_arms


def test_switches_variables_and_inner_keys():
    vary = {"--metrics": [True, False], "GGML_X": [None, 1], "extra_body.options.n": ["a b", "c d"]}
    first, *_, last = parsed(vary).resolved_arms.items()
    assert first[0] == "a metrics=true GGML_X=default n=#1"
    assert (first[1].args, first[1].env, first[1].extra_body) == (
        ["--metrics"],
        {},
        {"options": {"n": "a b"}},
    )
    assert (last[1].args, last[1].without_flags, last[1].env) == ([], ["--metrics"], {"GGML_X": "1"})


@pytest.mark.parametrize(
    ("vary", "said"),
    [
        ({"max_sequence": [1]}, "did you mean 'max_sequences'"),
        ({"max_sequences": []}, "needs a list of values"),
        ({"max_sequences": [2, 2]}, "each given once"),
        ({"max_sequences": [1, 0]}, "arms.a max_sequences=0: max_sequences: input should be greater"),
        ({"memory_share": [0.5, 0.6]}, "llama.cpp has no `memory_share`"),
        ({"--api-key": ["a", "b"]}, "would be stored"),
        ({f"--flag{n}": list(range(10)) for n in range(9)}, "the limit is 1,000"),
    ],
)
def test_a_bad_grid_is_refused(vary, said):
    with pytest.raises(InputError, match=said):
        parsed(vary)


def test_a_grid_is_launched_and_can_grow(out, checkpoint):
    def run(values):
        return measure(
            study(out, {"a": fake_engine() | {"vary": {"max_sequences": values}}}, model=checkpoint)
        )

    run([2, 3])
    grown = run([2, 3, 4])
    assert len(list(out.glob("launches/*"))) == 3
    assert "--max-num-seqs 4" in grown.arms["a max_sequences=4"].latest.command


def test_each_settings_effect_is_recovered(out):
    arms = {f"a x={x} y={y}": {"vary": {"--x": [x], "--y": [y]}} for x in (1, 2, 3) for y in ("off", "on")}
    paces_ms = {name: 12 / arm["vary"]["--x"][0] for name, arm in arms.items()}
    view = show.effects(load_run(sweep(out, paces_ms, levels=[1], arm=arms)))
    assert view.data[["setting", "value", "pairs"]].to_numpy().tolist() == [
        ["--x", "2", 2],
        ["--x", "3", 2],
        ["--y", "on", 3],
    ]
    for row, truth in zip(view.data.itertuples(), (2, 3, 1), strict=True):
        assert 0.99 * truth < row.ratio_low < truth < row.ratio_high < 1.01 * truth
    assert len(view.figures) == 1
