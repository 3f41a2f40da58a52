"""Each module has `run(bench)`, which yields the rows that apply to the bench's device."""
