"""A spiking bundle's figures, from stepping one input through it. This module imports onnx."""

from contextlib import nullcontext

import numpy as np

from edgekit.bundle.manifest import StepAccuracy
from edgekit.profiling.energy_model import spiking_estimates
from edgekit.profiling.records import SpikeLayer, Spikes
from edgekit.profiling.subjects import Subject
from edgekit.spiking import LayerActivity, SpikingNetwork

_RASTER_ROWS = 160
_LEAST_ROWS_OF_A_LAYER = 4


def spikes_of(subject: Subject) -> Spikes:
    engine, manifest = subject.engine, subject.manifest
    assert engine.path is not None
    assert manifest.spiking is not None
    is_stepped = isinstance(engine, SpikingNetwork)
    with nullcontext(engine) if is_stepped else SpikingNetwork(engine.path, kernels=False) as network:
        assert isinstance(network, SpikingNetwork)
        activity = network.record(*(subject.inputs[spec.name] for spec in engine.inputs))
    judged = manifest.accuracy
    rows = max(_RASTER_ROWS // len(activity.layers), _LEAST_ROWS_OF_A_LAYER)
    precision = "int8" if any(layer.precision == "int8" for layer in manifest.layers) else "fp32"
    return Spikes(
        steps=activity.steps,
        latency_steps=activity.latency_steps,
        neurons=activity.neurons,
        spikes_per_neuron=activity.spikes_per_neuron,
        synaptic_operations=activity.synaptic_operations,
        real_macs=activity.real_macs,
        estimates=spiking_estimates(activity, precision),
        exported=StepAccuracy(steps=manifest.spiking.steps, accuracy=judged) if judged else None,
        uncorrected=manifest.spiking.uncorrected,
        layers=tuple(_layer(layer, rows) for layer in activity.layers),
    )


def _layer(layer: LayerActivity, rows: int) -> SpikeLayer:
    picks = np.sort(np.random.default_rng(0).choice(layer.neurons, min(rows, layer.neurons), replace=False))
    trains = layer.spikes.reshape(len(layer.spikes), -1)[:, picks].T.astype(int)
    return SpikeLayer(
        name=layer.name,
        neurons=layer.neurons,
        first_step=layer.first_step,
        rate=layer.rate,
        synaptic_operations=layer.synaptic_operations,
        trains=tuple("".join(map(str, train)) for train in trains),
    )
