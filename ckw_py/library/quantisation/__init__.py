"""Quantising, and products with 4-bit weights."""
