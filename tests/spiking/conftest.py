from functools import cache

import pytest

import edgekit
from tests.export.networks import pictures
from tests.spiking.networks import NETWORKS


@pytest.fixture(scope="package")
def exported(tmp_path_factory):
    @cache
    def export(name, steps):
        path = tmp_path_factory.mktemp(name) / "net.edgekit"
        return edgekit.export_model(
            NETWORKS[name](), path, calib=pictures(32), spiking=steps, hybrid=name == "gated", max_error=0.9
        )

    return export
