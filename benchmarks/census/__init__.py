"""Hundreds of shapes, drawn with a seed, each beside the fastest peer."""
