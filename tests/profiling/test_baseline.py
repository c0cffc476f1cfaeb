import json

import pytest

import edgekit
from tests.profiling.benches import OrinNano, RaplHost, write


@pytest.fixture
def profile(root, load):
    write(root, {"var/lib/nvpmodel/status": "pmode:0000"})

    def run(milliseconds=100, watts=20, **options):
        return edgekit.profile(load.engine(milliseconds, watts), seconds=1, host_root=root, **options)

    return run


@pytest.fixture
def old(profile, tmp_path, time, root, load):
    time.board = OrinNano(root, load)
    profile().save_json(tmp_path / "old.json")
    return tmp_path / "old.json"


def test_each_figure_is_held_to_its_limit(profile, old):
    assert profile(109, baseline=old).passed
    assert not profile(111, baseline=old).passed
    checks = profile(100, watts=23, baseline=old, limits={"p99": 0, "energy": 10}).checks
    assert [(check.passed, round(check.change_percent)) for check in checks] == [(True, 0), (False, 15)]


def test_a_baseline_that_an_editor_saved_with_a_byte_order_mark(profile, old):
    old.write_text(old.read_text(), "utf-8-sig")
    assert profile(baseline=old).passed


def test_energy_that_is_no_longer_measured_fails(profile, old):
    assert not profile(baseline=old, limits={"energy": 10}, sensor="none").passed


def test_another_power_mode_is_refused_before_any_timing(profile, old, root, time):
    write(root, {"var/lib/nvpmodel/status": "pmode:0001"})
    start = time.perf_counter()
    with pytest.raises(edgekit.EdgekitError, match="nvpmodel mode 0 then, and nvpmodel mode 1 now"):
        profile(baseline=old)
    assert time.perf_counter() - start < 1


def test_unlike_runs_are_refused(profile, old, time, root, load):
    with pytest.raises(edgekit.EdgekitError, match="timed back to back"):
        profile(baseline=old, rate_hz=5)
    with pytest.raises(edgekit.EdgekitError, match="has no load"):
        profile(baseline=old, limits={"load": 5})
    with pytest.raises(edgekit.EdgekitError, match="but not b"):
        edgekit.profile({"model": load.engine(1), "b": load.engine(1)}, baseline=old, host_root=root)
    time.board = RaplHost(root, load)
    with pytest.raises(edgekit.EdgekitError, match="same --sensor"):
        profile(baseline=old, limits={"watts": 5}, sensor="rapl")


@pytest.mark.parametrize(
    ("changes", "message"), [({"format_version": 2}, "has format 2"), ({"results": []}, "is not a profile")]
)
def test_a_foreign_baseline(changes, message, profile, old):
    old.write_text(json.dumps(json.loads(old.read_text()) | changes))
    with pytest.raises(edgekit.EdgekitError, match=message):
        profile(baseline=old)
