import math

import pytest

from raypga.cgroups import read_cpu_quota, read_memory_limits


def write_cgroup_files(root, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"5:cpuset:/\n{membership}"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "150000 100000", "pod/app/cpu.max": "400000 100000"}, 1.5),
        ("3:cpu,cpuacct:/docker/id", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_cpu_quota_is_the_minimum_over_ancestors(membership, files, expected, tmp_path):
    write_cgroup_files(tmp_path, membership, files)
    assert read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": 500}, [500]),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": 600}, [600]),
        ("3:cpu:/a\n4:memory:/docker/1f\n0::/", {"memory/memory.limit_in_bytes": 700}, [700]),
        ("0::/", {"memory.max": "max"}, []),
    ],
)
def test_memory_limits_are_read_for_both_cgroup_versions(membership, files, expected, tmp_path):
    write_cgroup_files(tmp_path, membership, files)
    assert read_memory_limits(tmp_path) == expected


def test_system_without_cgroups_has_no_limits(tmp_path):
    assert (read_cpu_quota(tmp_path), read_memory_limits(tmp_path)) == (math.inf, [])
