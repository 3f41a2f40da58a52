"""From a sampler and an origin to loads, stores and staged copies."""
