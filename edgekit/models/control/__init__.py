"""Robust control by state-conservative soft actor-critic, SC-SAC (Kuang et al., AAAI 2022)."""
