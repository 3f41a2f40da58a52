"""Convolution of NHWC feature maps."""
