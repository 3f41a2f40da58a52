"""A lazy graph of tensor values at fixed shapes, and its translation into a network of fused operators."""
