"""Softmax, layer norm and RMS norm."""
