"""A tile's operators, and its type and shape rules. A tile hands each operation to its writer."""
