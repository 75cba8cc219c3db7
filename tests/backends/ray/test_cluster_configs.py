"""The cluster files, validated by the steps that `ray up` runs before it calls a cloud provider."""

import re
import runpy
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.aws.config import DEFAULT_AMI
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start

from raypga.backends.ray import capacity

ROOT = Path(__file__).resolve().parents[3]
CLOUD_FILES = ["cluster.yaml", "examples/clusters/gcp.yaml"]
LAUNCHER_FILES = [*CLOUD_FILES, "examples/clusters/own-machines.yaml"]


def load_config(name):
    return prepare_config(yaml.safe_load((ROOT / name).read_text()))


@pytest.mark.parametrize("name", LAUNCHER_FILES)
def test_file_passes_rays_schema_and_installs_this_checkout_only(name):
    config = load_config(name)
    validate_config(config)
    assert config["file_mounts"] == {"~/raypga": "."}
    for role in ("head", "worker"):
        commands = "\n".join(config[f"{role}_setup_commands"])
        assert "$HOME/raypga[cluster]" in commands
        assert re.search(r"--python 3\.\d+\.\d+ ", commands)
        assert "ray-wheels" not in commands, "Ray's default setup, which installs a nightly build"
    assert "0.0.0.0" not in str(config)
    assert "security_group" not in config["provider"]
    assert config.get("auth_mode", "token") == "token"


@pytest.mark.parametrize("name", [*LAUNCHER_FILES, "examples/clusters/rayjob.yaml", "examples/clusters/Dockerfile"])
def test_file_pins_the_newest_tested_ray_version(name):
    pins = re.findall(r'(?:ray\[default\]==|rayVersion: "|rayproject/ray:)(\d+\.\d+)', (ROOT / name).read_text())
    assert [f"ray=={pin}.*" for pin in pins] == runpy.run_path(str(ROOT / "dev.py"))["MATRIX"]["newest"][:1]


@pytest.mark.parametrize("name", CLOUD_FILES)
def test_cloud_has_an_on_demand_head_and_spot_workers_from_zero(name):
    config = load_config(name)
    head, spot = (config["available_node_types"][node_type] for node_type in ("head", "spot"))
    assert re.search("spot|preemptible", str(spot["node_config"]))
    assert not re.search("spot|preemptible", str(head["node_config"]))
    assert spot["min_workers"] == 0
    assert 0 < config["idle_timeout_minutes"] <= 5


def test_aws_nodes_use_an_explicit_image_rather_than_rays_ubuntu_18_04():
    (image,) = {
        node_type["node_config"]["ImageId"]
        for node_type in load_config("cluster.yaml")["available_node_types"].values()
    }
    assert re.fullmatch("ami-[0-9a-f]{17}", image) and image not in DEFAULT_AMI.values()


@pytest.mark.parametrize(
    ("resources", "expected"), [({"CPU": 1}, 2 + 8 * 16), ({"CPU": 5}, 8 * 3), ({"CPU": 1, "GPU": 1}, 0)]
)
def test_autoscaler_limit_is_read_from_head_node_config(resources, expected, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert capacity.count_autoscaled_slots(resources) == 0
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(load_config("cluster.yaml")))
    assert capacity.count_autoscaled_slots(resources) == expected


def test_slurm_script_passes_valid_options_to_ray():
    symmetric_run = pytest.importorskip("ray.scripts.symmetric_run")
    text = (ROOT / "examples/clusters/slurm.sh").read_text().replace("\\\n", "")
    options, entry_point = re.search(r"ray symmetric-run (.*) -- (.*)", text).groups()
    known_options = {
        name for command in (symmetric_run.symmetric_run, start) for item in command.params for name in item.opts
    }
    assert {"--address", "--min-nodes"} <= set(re.findall(r"--[\w-]+", options)) <= known_options
    assert "RAY_ADDRESS=auto python search.py" in entry_point


def test_kubernetes_job_scales_from_zero_and_removes_its_cluster():
    job = yaml.safe_load((ROOT / "examples/clusters/rayjob.yaml").read_text())["spec"]
    (group,) = job["rayClusterSpec"]["workerGroupSpecs"]
    (container,) = group["template"]["spec"]["containers"]
    assert job["shutdownAfterJobFinishes"] and job["rayClusterSpec"]["enableInTreeAutoscaling"]
    assert group["minReplicas"] == 0
    _, script, _, workers = job["entrypoint"].split()
    assert (ROOT / script.removeprefix("/home/ray/raypga/")).is_file()
    assert int(workers) == group["maxReplicas"] * int(container["resources"]["limits"]["cpu"])
