"""Resizing of NHWC feature maps."""
