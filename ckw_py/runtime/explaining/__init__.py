"""What `CompiledKernel.explain` says about one call."""
