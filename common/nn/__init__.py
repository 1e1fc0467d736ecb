"""Tensor code: networks, distributions, optimisers and normalisers."""
