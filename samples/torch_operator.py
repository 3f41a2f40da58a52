"""A kernel as a PyTorch operator, with a gradient: snake(x) = x + sin(x)².

Kernels take CPU tensors as they are, and return tensors. `torch.library` adds autograd and `torch.compile`.
"""

import torch

import ckw_py as ckw


def elementwise(name, formula, *inputs):
    w = ckw.BlockWriter(name)
    block = w.block_sizes("n")
    samplers = [w.input(each, ckw.f32, "N").sampler(block) for each in inputs]
    out = w.output("out", ckw.f32, "N").sampler(block)
    origin = w.grid(out)
    out.store(origin, formula(*(each.load(origin) for each in samplers)))
    return ckw.Device.default().compile(w.finish())


forward = elementwise("snake", lambda x: x + ckw.sin(x) * ckw.sin(x), "x")
backward = elementwise("snake_gradient", lambda x, upstream: upstream * (1 + ckw.sin(2 * x)), "x", "upstream")


@torch.library.custom_op("samples::snake", mutates_args=(), device_types="cpu")
def snake(x: torch.Tensor) -> torch.Tensor:
    return forward(x.reshape(-1)).view(x.shape)


@torch.library.custom_op("samples::snake_gradient", mutates_args=(), device_types="cpu")
def snake_gradient(x: torch.Tensor, upstream: torch.Tensor) -> torch.Tensor:
    return backward(x.reshape(-1), upstream.reshape(-1)).view(x.shape)


# The compiler learns a result's shape from these, without running a kernel.
snake.register_fake(lambda x: x.new_empty(x.shape))
snake_gradient.register_fake(lambda x, upstream: x.new_empty(x.shape))
snake.register_autograd(
    lambda ctx, upstream: snake_gradient(*ctx.saved_tensors, upstream),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def main():
    x, upstream = torch.randn(7, 33, requires_grad=True), torch.randn(7, 33)
    ours, expected = snake(x), x + x.sin() ** 2
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, x, upstream), torch.autograd.grad(expected, x, upstream))
    torch.library.opcheck(snake, (x,))
    print("the operator and its gradient match PyTorch")


if __name__ == "__main__":
    main()
