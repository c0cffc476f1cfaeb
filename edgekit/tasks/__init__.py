"""What a model's outputs mean: classes, boxes and state, and the metrics for them. No torch is needed."""

from edgekit.tasks.boxes import Detections
from edgekit.tasks.detection import Detector
from edgekit.tasks.recurrent import Recurrent

__all__ = ["Detections", "Detector", "Recurrent"]
