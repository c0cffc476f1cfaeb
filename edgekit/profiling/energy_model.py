"""Estimates of energy from counts of operations. None of this is measured.

The costs are those at 45 nm in Horowitz, "Computing's energy problem", ISSCC 2014.
"""

from typing import TYPE_CHECKING

from edgekit.profiling.records import EnergyEstimate

if TYPE_CHECKING:
    from edgekit.spiking import Activity

PICOJOULES_PER_MAC = {"int8": 0.23, "fp16": 1.5, "fp32": 4.6}
_PICOJOULES_PER_ADD = {"int8": 0.03, "fp32": 0.9}
_PICOJOULES_PER_BYTE = 10 / 8  # From an 8 kB SRAM beside the arithmetic.
_WEIGHT_BYTES = {"int8": 1, "fp32": 4}
_SUM_BYTES = 2 * 4  # Read and written.
_UPDATES_PER_STEP = 2  # One membrane gathers while another fires.


def spiking_estimates(activity: "Activity", precision: str) -> tuple[EnergyEstimate, ...]:
    """For one input on one imagined chip, where each operation reads a weight and rewrites a sum."""

    def estimate(name: str, kind: str, *, macs: int, events: int = 0, updates: int) -> EnergyEstimate:
        arithmetic = macs * PICOJOULES_PER_MAC[kind] + (events + updates) * _PICOJOULES_PER_ADD[kind]
        traffic = (macs + events) * (_WEIGHT_BYTES[kind] + _SUM_BYTES) + updates * _SUM_BYTES
        return EnergyEstimate(
            network=name, arithmetic_mj=arithmetic / 1e9, memory_mj=traffic * _PICOJOULES_PER_BYTE / 1e9
        )

    real, neurons, layers = activity.real_macs, activity.neurons, activity.layers
    updates = _UPDATES_PER_STEP * activity.steps * neurons
    return (
        estimate("spiking", precision, macs=real, events=activity.synaptic_operations, updates=updates),
        estimate("INT8", "int8", macs=real + sum(layer.dense_macs for layer in layers), updates=neurons),
        estimate(
            "INT8 skipping zeros",
            "int8",
            macs=real + sum(layer.nonzero_macs for layer in layers),
            updates=neurons,
        ),
    )
