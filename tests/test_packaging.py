"""The ways to install it, and the lines between its parts."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile

import aiohttp
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from enginelab.common import resources
from helpers import ROOT, saved, study

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
WANTED = [
    Requirement(each)
    for group in [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    for each in group
]


def test_environment_yml_is_in_step():
    *listed, from_pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed += [each for each in from_pip["pip"] if each != "-e ."]
    expected = [*WANTED, Requirement("python" + PROJECT["requires-python"])]
    assert {(canonicalize_name(each.name), each.specifier) for each in map(Requirement, listed)} == {
        (canonicalize_name(each.name), each.specifier) for each in expected
    }


def test_aiohttp_is_capped_at_the_minor_version_that_is_tested():
    tested = Version(aiohttp.__version__)
    (wanted,) = [each.specifier for each in WANTED if each.name == "aiohttp"]
    assert tested in wanted
    assert f"{tested.major}.{tested.minor + 1}.0" not in wanted


def test_the_lock_meets_the_project_and_names_no_registry():
    lock = (ROOT / "requirements.lock").read_text()
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", lock, re.MULTILINE))
    assert [
        str(each) for each in WANTED if pins.get(canonicalize_name(each.name), "0") not in each.specifier
    ] == []
    assert "://" not in lock


def test_a_wheel_runs_a_study_from_anywhere(tmp_path, serve, out):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = wheel.namelist()
    bundled = [
        *resources.notebooks().values(),
        *resources.studies().values(),
        ROOT / "data/example-run/run.json",
    ]
    assert {f"enginelab/{path.relative_to(ROOT)}" for path in bundled} <= set(names)
    assert not any("checkpoint" in name or "/runs/" in name for name in names)
    code = "from enginelab import cli; assert 'site' in str(cli.run.resources.data_dir()); cli.main()"
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(
        [sys.executable, "-c", code, "run", saved(study(out, {"a": serve()}), tmp_path)],
        cwd=tmp_path,
        env=env,
        check=True,
    )
    assert (out / "report.html").exists()


@pytest.mark.parametrize(
    ("code", "banned"),
    [
        (
            "import enginelab.runner.child, enginelab.runner.main, enginelab.store.trial as t; "
            "t.request_table([{}], [[1]])",
            ["pandas", "matplotlib"],
        ),
        ("import enginelab.show, enginelab.analysis.compare.combine", ["aiohttp"]),
    ],
)
def test_measuring_and_analysis_stay_apart(code, banned):
    check = f"{code}; import sys; sys.exit(any(name in sys.modules for name in {banned}))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
