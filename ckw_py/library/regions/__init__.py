"""Pooling of regions of feature maps."""
