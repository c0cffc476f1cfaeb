import numpy as np
import pytest

from edgekit.bundle.plain import tensor_specs
from edgekit.calibration.cohort import Cohort
from edgekit.data import open_dataset
from edgekit.graph.io import read_model
from edgekit.graph.shapes import infer_shapes
from tests.export import networks
from tests.support.graphs import run_unoptimised

TAPS = ["stem", "a1", "a2", "shortcut", "b2", "head"]


@pytest.mark.parametrize("max_bytes", [1 << 30, 50_000, 0])
def test_samples_that_join_late_or_are_let_go_still_give_the_right_values(max_bytes):
    proto, x = networks.resnet(), networks.pictures(12)
    model = read_model(proto.SerializeToString())
    infer_shapes(model)
    cohort = Cohort([model], open_dataset(x, tensor_specs(proto)[0]), max_bytes)
    for tap in TAPS:
        proto.graph.output.add(name=tap)
    expected = run_unoptimised(proto, {"x": x})

    for step, tap in enumerate(TAPS, 1):
        seen = list(cohort.advance([[tap]], 2 * step, lambda _, values: values[0]))
        assert len(seen) >= min(2 * step, 8)
        np.testing.assert_allclose(
            np.concatenate([v[tap] for v in seen]), expected[tap][: len(seen)], atol=1e-4
        )
        held = [array for (live,) in cohort.held.values() for array in live.values()]
        assert sum(array.nbytes for array in held) <= max_bytes
        assert all(len(live) <= 2 for (live,) in cohort.held.values()), "a branch and its skip, at most"


def test_codes_are_let_go_once_their_readers_have_run():
    net = networks.Net()
    x = "x"
    for name in "abcd":
        x = net.conv(net.quantized(x, 0.1), name, 3, 3)
    proto = net.model({"x": [1, 3, 16, 16]}, {x: [1, 3, 16, 16]})
    model = read_model(proto.SerializeToString())
    infer_shapes(model)
    cohort = Cohort([model], open_dataset(networks.pictures(2), tensor_specs(proto)[0]))
    for tap in "abc":
        list(cohort.advance([[tap]], 2, lambda *_: None))
        assert [list(live) for (live,) in cohort.held.values()] == [[tap], [tap]]
