"""Running a spiking bundle spike by spike. Nothing here imports torch until `to_snntorch` is called."""

from edgekit.spiking.activity import Activity, LayerActivity
from edgekit.spiking.network import SpikingNetwork

__all__ = ["Activity", "LayerActivity", "SpikingNetwork"]
