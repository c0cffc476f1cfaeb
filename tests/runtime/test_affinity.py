import os
import threading
from pathlib import Path

import numpy as np
import pytest

from edgekit import BackendError, load
from tests.support.bundles import save_bundle
from tests.support.graphs import SIDE, int8_classifier

CORES = os.sched_getaffinity(0)
TASKS = Path("/proc/self/task")
X = np.zeros((1, 3, SIDE, SIDE), np.float32)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return save_bundle(tmp_path_factory.mktemp("affinity") / "net.edgekit", int8_classifier())


@pytest.mark.skipif(len(CORES) < 2, reason="there is only one core to choose")
@pytest.mark.parametrize("backend", ["cpu", "onnxruntime"])
def test_helpers_stay_on_the_cores_and_a_caller_only_visits(bundle, backend, monkeypatch):
    load(bundle, backend).close()  # Libraries start threads of their own when they are imported.
    wanted, before, during = {max(CORES)}, set(TASKS.iterdir()), []
    with load(bundle, backend, threads=3, affinity=wanted) as engine:
        helpers = set(TASKS.iterdir()) - before
        assert [os.sched_getaffinity(int(helper.name)) for helper in helpers] == [wanted] * 2
        run = engine._session.run
        monkeypatch.setattr(
            engine._session, "run", lambda x: during.append(os.sched_getaffinity(0)) or run(x)
        )
        engine(X)
        caller = threading.Thread(target=engine.submit, args=[X])
        caller.start()
        caller.join()
    assert (during, os.sched_getaffinity(0)) == ([wanted] * 2, CORES)


def test_threads_default_to_the_number_of_cores(bundle):
    with load(bundle, affinity=np.array([min(CORES)])) as engine:
        assert (engine.threads, engine.affinity) == (1, {min(CORES)})


@pytest.mark.parametrize("affinity", [[], 1, "0", [-1], [0.5], [min(CORES), 5000]])
def test_wrong_cores_are_refused(bundle, affinity):
    with pytest.raises(BackendError, match=r"affinity (is .* expected|names the cores \[5000\])"):
        load(bundle, affinity=affinity)
    assert os.sched_getaffinity(0) == CORES
