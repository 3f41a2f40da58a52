"""Analyses and rewritings of a graph."""
