"""Diaformer (Chen et al., 2022): a transformer that asks about symptoms, and then names a disease."""
