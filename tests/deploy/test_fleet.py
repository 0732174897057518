"""How many replicas `deploy` writes, and the compose file for them."""

import json

import pytest

from compose_tool import compose
from enginelab import InputError
from enginelab.deploy.plan import plan_deployment
from enginelab.engines import ENGINES
from helpers import cli
from made_up_fleet import Layout, fleet_run
from made_up_launch import after, deployed, measured

pytestmark = pytest.mark.usefixtures("no_gpu")
LAUNCHED = {"command": "vllm serve m"}
EIGHT_GPUS = {"gpus": [{"index": index, "name": "NVIDIA H100 80GB HBM3"} for index in range(8)]}


def services(run, folder, **options):
    (document,), text = deployed(run, folder, **options)
    return document["services"], text


def devices(replica):
    return replica["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"]


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engines_fleet_has_one_port_which_needs_the_key(engine, out, tmp_path):
    deployed(measured(out, engine), tmp_path, replicas=2)
    assert "ENGINELAB_API_KEY" in compose(tmp_path, "config", status=1).stderr
    read = json.loads(compose(tmp_path, "config", "--format", "json", ENGINELAB_API_KEY="k3y").stdout)
    fleet = read["services"]
    assert [name for name, service in fleet.items() if "ports" in service] == ["gateway"]
    assert fleet["gateway"]["environment"]["ENGINELAB_API_KEY"] == "k3y"
    assert {service["restart"] for service in fleet.values()} == {"unless-stopped"}
    assert ("router" in fleet) == (engine not in ("ollama", "tensorrt-llm", "transformers"))
    chooser = json.dumps(fleet.get("router") or fleet["gateway"])
    assert all(f"replica-{index}:{ENGINES[engine].port}" in chooser for index in range(2))
    assert len(read["volumes"]) == (2 if engine in ("llama.cpp", "ollama") else 1)


def test_slots_on_a_cpu_are_cut_to_the_measured_machines_memory(out, tmp_path):
    on_a_cpu = {"gpus": [], "memory": None, "machine": {"memory_bytes": 32 << 30}}
    fleet, text = services(measured(out, "llama.cpp", launch=on_a_cpu, users=256), tmp_path)
    # 90% of 32 GiB, less 8 of weights and 4 of overhead, at 1 GiB for a window of 8,192 tokens
    assert after(fleet["server"], "-np") == "16"
    assert "where 256 were measured, since no more of this window fit in its share" in text


def test_an_arms_own_replicas_and_policy_are_the_default(out, tmp_path):
    gpus = [2, 3, 4, 5]
    launch = {"gpus": gpus, "machine": EIGHT_GPUS}
    run = measured(out, "vllm", replicas=2, router="cache_aware", gpus=gpus, launch=launch)
    fleet, text = services(run, tmp_path)
    assert [devices(fleet[f"replica-{index}"]) for index in range(2)] == [["0", "1"], ["2", "3"]]
    assert after(fleet["replica-1"], "--tensor-parallel-size") == "2"
    assert after(fleet["router"], "--policy") == "sticky_least_loaded"
    for words in ("2 replicas, as the arm has. That number was measured.", "the header X-Session-ID"):
        assert words in text

    fleet, text = services(run, tmp_path, replicas=4, router="least_load")
    assert after(fleet["router"], "--policy") == "power_of_two"
    assert "was not measured, since 2 replicas ran" in text
    assert ("X-Session-ID" in text, "more than one machine holds" in text) == (False, False)
    assert (
        "more than one machine holds: one with 8 GPUs has room for 4"
        in services(run, tmp_path, replicas=5)[1]
    )


def test_one_replica_has_a_router_only_if_one_is_named(out, tmp_path):
    run = measured(out, "vllm", replicas=2, gpus=[0, 1], launch={"gpus": [0, 1], "machine": EIGHT_GPUS})
    alone, text = services(run, tmp_path, replicas=1)
    assert list(alone) == ["server"]
    assert alone["server"]["deploy"]["resources"]["reservations"]["devices"][0]["count"] == 1
    assert "It has no router, where vllm-router was measured." in text
    assert list(services(run, tmp_path, replicas=1, router="round_robin")[0]) == [
        "gateway",
        "router",
        "replica-0",
    ]


def test_a_lone_engine_without_a_key_is_offered_the_gateway(out, tmp_path):
    measured(out, "ollama")
    assert "`--router round_robin` adds a gateway" in cli("deploy", out, "--out", tmp_path).stdout
    said = cli("deploy", out, "--router", "round_robin", "--out", tmp_path).stdout
    assert ("Choose a key" in said, "cannot check an API key" in said) == (True, False)


def test_agents_keep_their_cache_when_one_replica_becomes_several(out, tmp_path):
    run = fleet_run(out, {"a": Layout(4)}, "concurrency", notebook="capacity", launch=LAUNCHED)
    assert after(services(run, tmp_path, replicas=2)[0]["router"], "--policy") == "sticky_least_loaded"


def test_the_fleet_table_gives_the_default_and_its_origin(out, tmp_path):
    layouts = {"a": Layout(12, tp=2), "slow": Layout(0, loads=(1,))}
    run = fleet_run(out, layouts, launch=LAUNCHED, demand={"request_rate": 40, "headroom_percent": 20})
    fleet, text = services(run, tmp_path)
    assert devices(fleet["replica-3"]) == ["6", "7"]
    assert "replica-4" not in fleet
    assert "4 replicas, as the fleet table gives for 40 requests/s with 20% headroom." in text
    assert "That number is predicted, since 1 replica ran." in text
    assert "It is too small for 40 requests/s" in services(run, tmp_path, replicas=3)[1]
    assert "It is not sized for 40 requests/s" in services(run, tmp_path, arm="slow")[1]

    alone, text = services(run.rejudge(demand={"request_rate": 10}), tmp_path)
    assert (list(alone), "That number was measured." in text) == (["server"], True)
    with pytest.raises(InputError, match=r"needs 1,000 replicas of a.*`--replicas`"):
        plan_deployment(run.rejudge(demand={"request_rate": 12_000}).results, "a")


@pytest.mark.parametrize(
    ("option", "value", "said"),
    [
        ("--replicas", "0", "greater than or equal to 1"),
        ("--replicas", "two", "valid integer"),
        ("--replicas", "257", "less than or equal to 256"),
        ("--format", "helm", "'compose' or 'kubernetes'"),
        ("--router", "random", "'cache_aware'"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(option, value, said, tmp_path):
    error = cli("deploy", "example", option, value, "--out", tmp_path / "new", status=2).stderr
    assert f"{option}: " in error
    assert said in error
    assert not (tmp_path / "new").exists()
