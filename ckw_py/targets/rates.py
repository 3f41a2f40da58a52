"""What the estimates of a product's time on a GPU count on."""

# An H100's rates in each microsecond, for one compute unit but for the last. Only their ratios matter.
TENSOR_CORE_BYTE_PRODUCTS = 6.1e6
MULTIPLY_ADDS = 2.0e5
FETCHED_BYTES = 9e4
STORED_ELEMENTS = 2.5e4
MEMORY_BYTES = 2.9e6
LAUNCH_MICROSECONDS, SHORTEST_STEP = 2.0, 0.26
# Terms of a sum that one part of a split takes at least.
SHORTEST_PART = 512
