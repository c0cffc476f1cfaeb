"""Symptom inquiry and diagnosis with a trained Diaformer. A research benchmark, not for clinical use."""

from edgekit.tasks.diagnosis.inquiry import Diagnoser, Inquiry

__all__ = ["Diagnoser", "Inquiry"]
