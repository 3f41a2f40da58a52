"""Pooling of NHWC feature maps."""
