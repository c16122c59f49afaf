import pytest

from flowrl.data.memory import memory_limit, require_memory
from flowrl.errors import ConfigError


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_what_cannot_fit_is_refused_by_name():
    require_memory(memory_limit(), "All of it")
    with pytest.raises(ConfigError, match=r"A batch needs 1,048,576\.0 GiB"):
        require_memory(2**50, "A batch")


def test_the_lowest_limit_of_a_control_group_or_its_parents_holds(tmp_path):
    write_files(
        tmp_path,
        {
            "proc/self/cgroup": "0::/jobs/mine\n",
            "sys/fs/cgroup/memory.max": "9000\n",
            "sys/fs/cgroup/jobs/memory.max": "5000\n",
            "sys/fs/cgroup/jobs/mine/memory.max": "max\n",
        },
    )
    assert memory_limit(tmp_path) == 5000


def test_first_version_control_groups_are_read_too(tmp_path):
    write_files(
        tmp_path,
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "7000\n",
        },
    )
    assert memory_limit(tmp_path) == 7000


def test_without_control_groups_the_machines_memory_is_the_limit(tmp_path):
    assert memory_limit(tmp_path) >= memory_limit() > 2**20
