"""Crowd counting after DKPNet (Chen et al., 2021): density maps, with variational attention."""
