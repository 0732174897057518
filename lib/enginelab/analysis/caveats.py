"""What a reader must know before acting on a ranking."""

from enginelab.analysis.run import Run
from enginelab.common.text import join


def caveats(run: Run) -> list[str]:
    faults: dict[str, list[str]] = {}
    for unranked, cells in run.cells[~run.cells["ranked"]].groupby("arm", sort=False):
        total = (run.cells["arm"] == unranked).sum()
        where = "" if len(cells) == total else f" at {len(cells)} of {total} load points"
        faults.setdefault(f"{where}: {cells['not_ranked_because'].iloc[-1]}", []).append(str(unranked))
    lines = [
        f"{join(arms)} {'is' if len(arms) == 1 else 'are'} not ranked{why}." for why, arms in faults.items()
    ]
    lesser = run.checks[~run.checks["material"].astype(bool)]
    for _, flagged in lesser.groupby("flag", sort=False):
        example = flagged.iloc[-1]
        lines.append(
            f"{join(flagged['arm'].unique())}: "
            f"{'in one cell, for example, ' * (len(flagged) > 1)}{example['reason']}."
        )
    notes: dict[str, list[str]] = {}
    formats: dict[str, list[str]] = {}
    for name, arm in run.arms.items():
        for note in arm.notes:
            notes.setdefault(note, []).append(name)
        kv_dtype = arm.settings.get("kv_dtype")
        if served := arm.fact("format"):
            formats.setdefault(f"{served}{f' with a {kv_dtype} cache' if kv_dtype else ''}", []).append(name)
    lines += [f"{join(arms)}: {note}." for note, arms in notes.items()]
    if len(formats) > 1:
        lines.append(
            "The weights differ in format: "
            + "; ".join(f"{served} for {join(arms)}" for served, arms in formats.items())
            + ". Output quality was not measured."
        )
    for what, values in (
        ("models", [arm.settings.get("model") for arm in run.arms.values()]),
        ("hardware", [arm.hardware for arm in run.arms.values()]),
    ):
        if len(distinct := dict.fromkeys(map(str, filter(None, values)))) > 1:
            lines.append(f"The arms use different {what}: {join(distinct)}.")
    return [*lines, *_design_caveats(run), *run.manifest.get("notes", ())]


def _design_caveats(run: Run) -> list[str]:
    trials, lines = run.trials, []
    if (
        run.manifest["origin"] != "measured"
        or run.is_capacity
        or len(run.arms) < 2
        or not (trials["repeat"] > 0).any()
    ):
        return []
    running = [name for name, arm in run.arms.items() if arm.settings.get("url")]
    shared = trials.groupby(["arm", "launch"])["repeat"].nunique() > 1
    if kept := list(dict.fromkeys([*running, *shared[shared].index.get_level_values("arm")])):
        lines.append(
            f"{join(kept)} {'was' if len(kept) == 1 else 'were'} not relaunched between repeats, "
            "so the intervals leave out launch-to-launch variance."
        )
    rounds = trials.groupby("repeat")["started"].agg(["min", "max"])
    if (rounds["max"].to_numpy()[:-1] > rounds["min"].to_numpy()[1:]).any() and not run.manifest["study"].get(
        "cluster"
    ):
        lines.append(
            "The repeats did not all run in interleaved rounds, so drift over time may favour an arm."
        )
    return lines
