"""Power sensors, and the energy in their readings."""

from edgekit.profiling.power.discovery import SENSORS, SensorStatus, first_working, survey_sensors
from edgekit.profiling.power.sensor import Sensor, SensorError

__all__ = ["SENSORS", "Sensor", "SensorError", "SensorStatus", "first_working", "survey_sensors"]
