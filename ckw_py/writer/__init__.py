"""KernelWriter, with its tiles, samplers, memory helpers and collectives."""
