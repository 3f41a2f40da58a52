"""Pad, concat, gather and scatter."""
