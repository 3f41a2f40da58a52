"""The kernels of resizing and sampling."""
