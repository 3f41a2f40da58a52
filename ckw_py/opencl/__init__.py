"""The only code that spells OpenCL C."""
