"""Sums, products, means, extremes and their positions."""
