"""What the estimates of a product's time on a GPU count on."""

# An H100's rates in each microsecond, for one compute unit but for the last. Only their ratios matter.
TENSOR_CORE_BYTE_PRODUCTS = 6.1e6
MULTIPLY_ADDS = 2.0e5
FETCHED_BYTES = 9e4
STORED_ELEMENTS = 2.5e4
MEMORY_BYTES = 2.9e6
LAUNCH_MICROSECONDS, SHORTEST_STEP = 2.0, 0.26
# Terms of a sum that one part of a split takes at least: on tensor cores, and by multiply-adds.
SHORTEST_PART, SHORTEST_PLAIN_PART = 512, 128
# For multiply-adds, with asynchronous copies and without: the bytes that are staged in a microsecond, and the
# microseconds that a step waits if no other group has work meanwhile.
STAGED_BYTES, STEP_LATENCY = {True: 1e5, False: 7e4}, {True: 0.5, False: 0.7}
# The microseconds in which one more part of a split is added to the others.
PART_LATENCY = 0.1
# Of a compute unit, and those that a product's work-item needs beside its accumulators.
REGISTERS, OTHER_REGISTERS = 65536, 80
# Of the whole card, the 16-bit elements in each microsecond: that a large kernel reads or writes; that small blocks
# stage from aligned rows and from others; and that they store.
MOVED_HALVES, SMALL_BLOCKS_STAGED, SMALL_BLOCKS_STORED = 1.1e6, {True: 3.3e6, False: 8e5}, 7e5
