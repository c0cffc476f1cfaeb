import pytest

import edgekit
from edgekit.profiling import clock, metering, timer
from tests.profiling.benches import AgxOrin, FakeTime, Load, write


@pytest.fixture
def time(monkeypatch):
    fake = FakeTime()
    for module in (clock, metering, timer):
        monkeypatch.setattr(module, "time", fake)
    monkeypatch.setattr(clock, "every", fake.every)
    return fake


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def load(time):
    return Load(time, idle_watts=8)


@pytest.fixture
def report(time, root, load):
    """Two models at 20 Hz on an AGX Orin, with awkward names."""
    time.board = AgxOrin(root, load, lag_s=0.2)
    write(root, {"sys/class/thermal/thermal_zone0/temp": 51_000})
    engines = {"<img src=x onerror=alert(1)>": load.engine(40, 30), "@fast": load.engine(20, 24)}
    return edgekit.profile(engines, seconds=1, rate_hz=20, budget_watts=25, battery_wh=90, host_root=root)
