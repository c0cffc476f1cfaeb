"""Bundles round the test models, and ways to damage them."""

import zipfile
from pathlib import Path

from edgekit.bundle import CheckCase, Manifest, Preprocessing, write_bundle
from edgekit.bundle.plain import tensor_specs
from edgekit.data import synthetic_inputs
from tests.support.graphs import SIDE, run_unoptimised

FORMAT_1 = Path(__file__).parents[1] / "bundle/format-1.edgekit"
"""Exported by edgekit 0.1.0. It stands for the bundles on users' robots, so it is never made again."""
STEPS = Preprocessing(height=SIDE, width=SIDE, fit="stretch", color="rgb", scale=1 / 255)


def save_bundle(path, model, *, checked_against=None, **fields):
    """Its expected outputs are those of `checked_against`, which by default is the model itself."""
    inputs, outputs = tensor_specs(model)
    tolerances = {spec.name: 0.05 for spec in outputs}
    manifest = Manifest(**{"inputs": inputs, "outputs": outputs, "tolerances": tolerances} | fields)
    feeds = [synthetic_inputs(inputs, manifest.preprocessing, seed) for seed in range(2)]
    checks = [CheckCase(feed, run_unoptimised(checked_against or model, feed)) for feed in feeds]
    write_bundle(path, manifest, model.SerializeToString(), checks)
    return path


def change_members(path, changes):
    """`changes` maps the names of members to their new bytes, or to None to remove them."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)
