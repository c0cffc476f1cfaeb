"""Latency, energy and per-layer times, and the reports that show them."""
