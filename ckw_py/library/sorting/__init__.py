"""Sorting, and the largest elements of each line."""
