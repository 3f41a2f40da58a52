"""Finding, mending and building with OpenCL drivers."""
