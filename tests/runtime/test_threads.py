import os

import pytest

from edgekit.runtime.threads import default_threads

V1 = {"cpu,cpuacct/job/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("cores", "groups", "files", "expected"),
    [
        (6, "", {}, 6),
        (64, "", {}, 8),
        (6, "0::/", {"cpu.max": "max 100000"}, 6),
        (6, "0::/", {"cpu.max": "250000 100000"}, 2),
        (6, "0::/", {"cpu.max": "50000 100000"}, 1),
        (6, "0::/robot/job", {"robot/cpu.max": "400000 100000", "robot/job/cpu.max": "max 100000"}, 4),
        (6, "5:memory:/job\n4:cpu,cpuacct:/job", V1, 3),
    ],
)
def test_the_default_respects_affinity_and_quotas(tmp_path, monkeypatch, cores, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_threads(tmp_path) == expected
