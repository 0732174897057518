"""What a user typed is published only if it is known to be harmless, whatever was named after it."""

import re
import shutil
from pathlib import Path

import pytest
from test_secrets import around, page_text

from enginelab import load_run
from enginelab.claims.own_claims import read_claims
from enginelab.common import resources
from enginelab.importers.run import import_results
from enginelab.report.site import _public_parameters, publish_runs
from enginelab.store.allowlist import Hider
from enginelab.store.directory import RunDirectory
from enginelab.store.public_names import PublicNames
from enginelab.store.records import Candidate, Manifest, TuningLog
from enginelab.store.scrub import HIDDEN_NOTE, scrubbed_copy
from enginelab.study.report_studies import ClaimsStudy
from enginelab.study.schema import Study
from helpers import DATA, everything_in, measure, study, trials_in
from made_up import sweep, troubled

PRIVATE = r"(?i)tulip|(?<!keep-)private|(?<![\w.])527391|10\.20\.30"


def scrubbed(out):
    """The copy's run, and what of its files or their names is private."""
    scrubbed_copy(out, copy := out.with_name("copy"), Hider())
    file_names = [str(path.relative_to(copy)) for path in copy.rglob("*")]
    texts = [path.read_text() for path in copy.rglob("*.json")]
    metadata = [trial.meta.model_dump_json() for trial in RunDirectory(copy).trials()]
    return load_run(copy), around(PRIVATE, " ".join([*file_names, *texts, *metadata]))


def public_arms(arms, **keys):
    parsed = Study.parse({"model": "a/b", "arms": arms} | keys)
    settings = {name: arm.given() for name, arm in parsed.resolved_arms.items()}
    manifest = Manifest(origin="measured", parameters=parsed.parameters(), arms=settings, cells=[])
    return list(map(PublicNames(manifest, [], Hider()).arm, settings))


def test_a_grids_values_are_neither_in_the_copy_nor_in_the_page(serve, tmp_path, blank_figures):
    vary = {"extra_body.api_key": ["tulip4821heron", "tulip77"], "extra_body.peer": ["private1", "private2"]}
    arms = {"a": {"url": serve().url, "vary": vary}}
    out = tmp_path / "on-gpu7.private.example"
    keys = {"name": "On gpu7.private.example", "baseline": "a api_key=#1 peer=private2"}
    local = measure(study(out, arms, requests=2, **keys))
    assert not around(b"tulip", everything_in(out) + str(list(out.rglob("*"))).encode())

    copy, leaks = scrubbed(out)
    assert not leaks
    assert copy.study.baseline == list(copy.arms)[1]
    assert re.fullmatch(r"a api_key=#1 peer=hidden-\d+", copy.study.baseline)
    assert list(copy.cells["output_tokens_per_s"]) == list(local.cells["output_tokens_per_s"])
    page, _ = publish_runs([out], tmp_path / "site", keep_private=False)
    assert not around(PRIVATE, page.name + page_text(tmp_path / "site"))


def test_a_run_that_was_stored_with_keys_in_its_names_is_published_without_them(out):
    names = ["a api_key=tulip1", "a api_key=tulip2"]
    blanked = {name: {"vary": {"extra_body.api_key": ["***"]}} for name in names}
    sweep(out, dict(zip(names, (5, 9), strict=True)), levels=[1], tokens=4, arm=blanked, quality=names[0])
    directory = RunDirectory(out)
    manifest = directory.manifest()
    manifest.parameters["quality"] = {"reference": names[0]}
    manifest.notes = [f"For {names[1]}, `extra_body` replaces the input file's seed."]
    directory.write_manifest(manifest)
    directory.write_launch(directory.launches()[0].model_copy(update={"id": "x", "arm": "dropped k=tulip3"}))
    copy, leaks = scrubbed(out)
    assert not leaks
    assert copy.decided.recommendation.arms == [copy.study.quality.reference] == ["a api_key=hidden-2"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("extra_body.account", 5273918406152738),
        ("extra_body.account", 5273918406152738.0),
        ("extra_body.password", 527391),
        ("extra_body.user", "--private"),
        ("extra_body.a@private", 1),
        ("extra_body", {"name": "private"}),
        ("--config", {"name": "private", "model": "private"}),
        ("--Private_Host.example", True),
        ("PEER", "private"),
        ("args", ["--peer", "private"]),
        ("speculation.model", "/private/draft"),
        ("without_flags", ["private"]),
    ],
)
def test_a_change_shows_no_more_than_a_setting(key, value):
    hider = Hider()
    assert not around(PRIVATE, str([hider.changes({key: value}), hider.settings({"vary": {key: [value]}})]))


def test_harmless_values_and_labels_stay():
    vary = {"max_sequences": [2, 4], "kv_dtype": [None, "fp8"], "model": ["org/one-8B", "/mnt/x/two"]}
    vary |= {"--scale": [0.5, 1e-5], "--switch": [True, False]}
    names = public_arms({"llama.cpp (Q4_0) v0.3.1": {"engine": "vllm", "vary": vary}})
    assert [names[0], names[-1]] == [
        "llama.cpp (Q4_0) v0.3.1 max_sequences=2 kv_dtype=default model=one-8B scale=0.5 switch=true",
        "llama.cpp (Q4_0) v0.3.1 max_sequences=4 kv_dtype=fp8 model=two scale=1e-05 switch=false",
    ]
    assert public_arms({"vllm": {"url": "http://vllm:8000"}}) == ["vllm"]


@pytest.mark.parametrize(
    "name",
    [
        *("private", "on gpu7.private.example", "private.internal", "10.20.30.40", "private7:8000"),
        *("me@private.de", "(/mnt/private)", "sk-private12345678", "private.jsonl"),
    ],
)
def test_a_label_that_holds_an_address_a_path_or_a_key_is_hidden(name):
    names = public_arms({name: {"url": "http://private:8000"}, "hidden-1": {"engine": "vllm"}})
    assert not around(PRIVATE, str(names))
    assert len(set(names)) == 2


def test_the_tuners_names_and_settings_follow(out):
    troubled(out, seed=1, tuned=True)
    directory = RunDirectory(out)
    manifest = directory.manifest()
    manifest.arms["a"]["url"] = "http://a:8000"
    changes = {"extra_body.account": 5273918406152738}
    candidates = [
        Candidate(name="a#1", arm="a"),
        Candidate(name="a#2", arm="a", parent="a#1", changes=changes),
    ]
    manifest.tuning = TuningLog(candidates=candidates, chosen={"a": changes, "b": {"--fast": True}})
    directory.write_manifest(manifest)
    copy, leaks = scrubbed(out)
    assert not leaks
    assert list(copy.arms) == ["hidden-1", "b", "hidden-1-tuned", "b-tuned"]
    assert list(copy.candidates["candidate"]) == ["hidden-1#1", "hidden-1#2"]
    assert list(copy.tuning["outcome"]) == list(load_run(out).tuning["outcome"])


def test_an_arm_that_was_named_after_a_file_is_hidden_unless_its_words_are_known(out, tmp_path):
    result = next((DATA / "peer-results").rglob("*vllm*.json"))
    for stem, arms, shown in [
        ("private", [], "hidden-1"),
        ("vllm-c8", [], "vllm-c8"),
        ("x", ["mine"], "mine"),
    ]:
        run = tmp_path / shown / "run"
        list(import_results([shutil.copy(result, tmp_path / f"{stem}.json")], run, arms))
        copy, leaks = scrubbed(run)
        assert (list(copy.arms), leaks) == ([shown], [])


def test_a_folder_that_was_named_after_a_path_is_renamed():
    manifest = Manifest(origin="measured", title="/mnt/private/llama", parameters={}, arms={}, cells=[])
    assert PublicNames(manifest, [], Hider()).folder("mnt-private-llama-tuning") == "hidden-1-llama-tuning"


def test_a_file_of_claims_is_published_without_its_name(tmp_path):
    file = tmp_path / "private.csv"
    file.write_text("metric,value\noutput_tokens_per_s,100\n")
    (tmp_path / "drafts").mkdir()
    parameters = _public_parameters(
        ClaimsStudy(notebook="published_claims", claims=file), tmp_path / "drafts"
    )
    assert [claim.source for claim in read_claims(Path(parameters["claims"]))] == ["claims.csv"]


def test_a_copy_lacks_the_evidence_that_its_original_lacks(out):
    sweep(out, {"a": 5}, levels=[1], tokens=4)
    trials_in(out)[0].write_bytes(b"damaged")
    assert "damaged_trial" in scrubbed(out)[0].cells["flags"].iloc[0]


def test_a_second_copy_hides_no_more_and_says_so_once(tmp_path):
    scrubbed_copy(resources.examples()["example-fleet"], tmp_path / "first", Hider())
    scrubbed_copy(tmp_path / "first", tmp_path / "second", Hider())
    second = RunDirectory(tmp_path / "second")
    assert second.manifest().notes.count(HIDDEN_NOTE) == 1
    assert all("/CACHE/engines/llama.cpp-" in launch.command for launch in second.launches())
