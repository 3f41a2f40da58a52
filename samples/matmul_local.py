"""a @ b as a GPU likes it: a work-group shares blocks of both operands through local memory.

The group copies a block of a and one of b, each lane taking a part. Every lane then reads from there the rows and
columns that its own tile of the result needs, so that each element comes from global memory once for each group.
"""

import numpy as np

import ckw_py as ckw


def matmul(side=8, per_lane=4):
    w = ckw.KernelWriter("matmul_local")
    block, depth = side * per_lane, side
    lanes = ckw.Layout.lanes(side, side)  # A layout is repeated to cover a larger tile.
    result = lanes * ckw.Layout.registers(per_lane, per_lane)

    a = w.input("a", ckw.f32, ("M", "K")).sampler((block, depth), layout=lanes)
    b = w.input("b", ckw.f32, ("K", "N")).sampler((depth, block), layout=lanes)
    c = w.output("c", ckw.f32, ("M", "N")).sampler((block, block), layout=result)
    i, j = w.grid(c)  # c's layout has lanes, so each block of it gets a whole group.

    # One spare element in each row spreads a column over the memory's banks.
    a_block = w.local("a_block", ckw.f32, ckw.ConstantMatrixDescriptor(block, depth, row_stride=depth + 1))
    b_block = w.local("b_block", ckw.f32, (depth, block))
    # Along an axis of extent 1 every lane gets a copy, so these hold just what each lane's part of c needs.
    a_column = a_block.sampler((block, 1), layout=result)
    b_row = b_block.sampler((1, block), layout=result)

    acc = w.var(0, like=c)
    for k in w.range(0, w.dim("K"), depth):
        a_block.sampler(a.shape, layout=lanes).store((0, 0), a.load((i, k)))
        b_block.sampler(b.shape, layout=lanes).store((0, 0), b.load((k, j)))
        w.barrier()  # The blocks are complete.
        for step in range(depth):
            acc.mma(a_column.load((0, step)), b_row.load((step, 0)))
        w.barrier()  # Every lane has read them, so they can be overwritten.
    c.store((i, j), acc)
    return w.finish()


def reference(a, b):
    return a @ b


def main():
    # fits= refuses the kernel here and now if its group or its local memory is too large for that GPU.
    run = ckw.Device.default().compile(matmul(), fits=ckw.Target.named("mali-g52"))
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((101, 75), np.float32), rng.standard_normal((75, 67), np.float32)
    np.testing.assert_allclose(run(a=a, b=b), reference(a, b), atol=1e-4)
    print("101x67x75 matches NumPy")


if __name__ == "__main__":
    main()
