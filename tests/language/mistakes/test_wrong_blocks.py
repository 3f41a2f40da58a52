"""Python state and Python jumps that cross a device block, whose body is recorded only once."""

import collections
import contextlib
import dataclasses
import itertools
import types

import numpy as np
import pytest

import ckw_py as ckw
from tests.language.refusal import Scene, refused

CARRIED, LEFT, DEAD = "w.var(", "w.break_()", "make a w.var before the block"
global_offset = 0


@refused(CARRIED)
def test_tile_rebound(w, s):
    x = s.tile
    for _ in w.range(s.n):  # here
        x = x + 1
        s.out.store(s.at, x)


@refused(CARRIED)
def test_number_that_becomes_a_tile(w, s):
    total = 0
    for k in w.range(s.n):  # here
        total += s.a.load((0, k))


@refused(CARRIED)
def test_python_counter(w, s):
    offset = 0
    for _ in w.range(s.n):  # here
        s.out.store((offset, 0), 1)
        offset += 2


@refused(CARRIED)
def test_variable_rebound_in_place_of_assigned(w, s):
    total = w.var(0, like=s.a)
    for _ in w.range(s.n):  # here
        total = total + s.tile


@refused(CARRIED)
def test_first_step_flag(w, s):
    first = True
    for k in w.range(s.n):  # here
        s.out.store((k, 0), 1 if first else 2)
        first = False


@refused(CARRIED)
def test_first_step_word(w, s):
    stage = "first"
    for k in w.range(s.n):  # here
        s.out.store((k, 0), 1 if stage == "first" else 2)
        stage = "later"


@refused(CARRIED)
def test_previous_value(w, s):
    previous = None
    for k in w.range(s.n):  # here
        s.out.store((k, 0), 0 if previous is None else previous)
        previous = s.a.load((k, 0))


@refused(CARRIED)
def test_value_used_once(w, s):
    bias = s.tile
    for k in w.range(s.n):  # here
        s.out.store((k, 0), 0 if bias is None else bias)
        bias = None


@refused(CARRIED)
def test_swapped_variables(w, s):
    old, new = w.var(0), w.var(1)
    for _ in w.range(s.n):  # here
        new[...] = old + 1
        old, new = new, old


@refused(CARRIED, group=4)
def test_swapped_samplers(w, s):
    front, back = (w.local(name, ckw.f32, 4).sampler(4) for name in ("front", "back"))
    for _ in w.range(s.n):  # here
        back.store(0, front.load(0) + 1)
        front, back = back, front


@refused(CARRIED)
def test_origin_moved_in_place(w, s):
    at = ckw.MultiIndex(0, 0)
    for _ in w.range(s.n):  # here
        s.out.store(at, 1)
        at += (0, 4)


@refused(CARRIED)
def test_origin_rebound(w, s):
    at = s.at
    for _ in w.range(s.n):  # here
        s.out.store(at, 1)
        at = at + ckw.MultiIndex(0, 4)


@dataclasses.dataclass(slots=True)
class Slotted:
    offset: int = 0


@pytest.mark.parametrize(
    "make",
    [
        list,
        collections.deque,
        np.array,
        ckw.StaticallyIndexedArray,
        lambda items: ckw.StaticBuffer(1, items),
        lambda items: dict(enumerate(items)),
    ],
)
def test_item_of_a_container(make):
    s, state = Scene(), make([0])
    with pytest.raises(ckw.AuthorError, match=r"state\["):
        for _ in s.w.range(s.n):
            state[0] += 2


@pytest.mark.parametrize("make", [types.SimpleNamespace, Slotted, lambda offset: Scene()])
def test_attribute_of_an_object(make):
    s, state = Scene(), make(offset=0)
    state.offset = 0
    with pytest.raises(ckw.AuthorError, match=r"state\.offset"):
        for _ in s.w.range(s.n):
            state.offset += 2


@refused(CARRIED)
def test_nested_containers(w, s):
    sums = [[s.tile, s.tile], [s.tile, s.tile]]
    for _ in w.range(s.n):  # here
        sums[1][0] += 1


@refused(CARRIED)
def test_list_rebuilt(w, s):
    sums = [s.tile, s.tile]
    for _ in w.range(s.n):  # here
        sums = [each + 1 for each in sums]


@refused(CARRIED)
def test_global(w, s):
    global global_offset
    for _ in w.range(s.n):  # here
        s.out.store((global_offset, 0), 1)
        global_offset += 2


@refused(CARRIED)
def test_nonlocal_in_a_helper(w, s):
    offset = 0

    def advance():
        nonlocal offset
        offset += 2
        return offset

    for _ in w.range(s.n):  # here
        s.out.store((advance(), 0), 1)


@refused(CARRIED)
def test_read_through_a_closure(w, s):
    x = s.tile

    def doubled():
        return x * 2

    for _ in w.range(s.n):  # here
        x = doubled()


@refused(CARRIED)
def test_nonlocal_in_a_callback(w, s):
    def repeat(count, body):
        for _ in w.range(count):  # here
            body()

    offset = 0

    def step():
        nonlocal offset
        s.out.store((offset, 0), 1)
        offset += 2

    repeat(s.n, step)


@refused(CARRIED)
def test_loop_wrapped_in_a_generator(w, s):
    def blocks():
        for k in w.range(0, s.n, 4):  # here
            yield s.a.load((0, k))

    total = s.tile
    for block in blocks():
        total = total + block


@refused(CARRIED)
def test_inner_loop_hides_the_outer_counter(w, s):
    for k in w.range(s.n):
        for k in w.range(3):  # here
            s.out.store((k, 0), 1)
        s.out.store((k, 0), 2)


@refused(CARRIED)
def test_number_set_under_a_condition(w, s):
    scale = 1
    with w.when(s.flag):  # here
        scale = 2
    s.out.store(s.at, scale)


@refused(CARRIED)
def test_number_set_in_each_branch(w, s):
    with w.when(s.flag):
        scale = 1
    with w.otherwise():  # here
        scale = 2
    s.out.store(s.at, scale)


@refused(CARRIED)
def test_tile_changed_under_a_condition(w, s):
    x = s.tile
    with w.when(s.flag):  # here
        x += 1
    s.out.store(s.at, x)


@refused("enumerate")
def test_enumerate(w, s):
    for step, k in enumerate(w.range(0, s.n, 4)):  # here
        s.out.store((step, k), 1)


@refused("zip")
def test_zip_with_a_list(w, s):
    for k, weight in zip(w.range(3), [1, 2, 3], strict=False):  # here
        s.out.store((k, 0), weight)


@refused(DEAD)
def test_tile_after_its_loop(w, s):
    for k in w.range(s.n):
        last = s.a.load((k, 0))
    s.out.store(s.at, last)


@refused(DEAD)
def test_variable_after_its_branch(w, s):
    with w.when(s.flag):
        inner = w.var(0)
    inner[...] = 1


@refused("used up")
def test_sum_over_a_device_loop(w, s):
    s.out.store(s.at, sum(s.a.load((k, 0)) for k in w.range(s.n)))


@refused("only one step")
def test_product_of_device_loops(w, s):
    for at in itertools.product(w.range(s.n), w.range(3)):  # here
        s.out.store(at, 1)


@refused("only one step")
def test_list_of_a_device_loop(w, s):
    for _ in list(w.range(s.n)):  # here
        s.out.store(s.at, 1)


@refused("only one step")
def test_slice_of_a_device_loop(w, s):
    for k in itertools.islice(w.range(s.n), 3):  # here
        s.out.store((k, 0), 1)


@refused("only one step")
def test_enumerate_around_a_generator(w, s):
    def steps():
        for k in w.range(s.n):  # here
            yield 2 * k

    for number, k in enumerate(steps()):
        s.out.store((number, k), 1)


@refused("used up")
def test_comprehension_of_counters(w, s):
    for _ in [None for k in w.range(s.n)]:  # here
        s.out.store(s.at, 1)


@refused("`else`")
def test_else_after_a_device_break(w, s):
    for k in w.range(s.n):  # here
        with w.when(s.a.load((k, 0))[0, 0] > 0):
            w.break_()
    else:
        s.out.store(s.at, -1)


@refused(CARRIED)
def test_function_chosen_under_a_condition(w, s):
    activation = ckw.exp
    with w.when(s.flag):  # here
        activation = ckw.tanh
    s.out.store(s.at, activation(s.tile))


@refused(CARRIED)
def test_empty_tuple_filled_under_a_condition(w, s):
    factors = ()
    with w.when(s.flag):  # here
        factors = (-1, 2)
    s.out.store(s.at, sum(factors))


@refused(CARRIED)
def test_none_that_becomes_true(w, s):
    found = None
    with w.when(s.flag):  # here
        found = True
    s.out.store(s.at, 1 if found else 0)


@refused(LEFT)
def test_continue_under_a_second_manager(w, s):
    for k in w.range(s.n):
        with contextlib.nullcontext(), w.when(s.flag):  # here
            continue
        s.out.store((k, 0), 1)


@refused("dict or a set")
def test_tile_as_a_key(w, s):
    s.out.store(s.at, {1: 5}.get(s.n, 0))


@refused("updates a snapshot")
def test_update_of_each_row(w, s):
    acc = w.var(s.tile)
    for row in acc:
        row += 100  # here
    s.out.store(s.at, acc)


@refused("b[...], a[...]")
def test_swap_without_snapshots(w, s):
    a, b = w.var(2), w.var(1)
    a[...], b[...] = b, a


def test_rebinding_in_a_notebook():
    """It compiles each statement apart."""
    scene = Scene()
    names = {"w": scene.w, "s": scene}
    with pytest.raises(ckw.AuthorError, match="`scale` changes inside this device block"):
        for statement in ["scale = 1", "with w.when(s.flag): scale = -1", "s.out.store(s.at, s.tile * scale)"]:
            exec(compile(statement + "\n", "<cell>", "single"), names)


@refused("where it is made")
def test_range_that_outlives_its_bound(w, s):
    with w.when(s.flag):
        steps = w.range(s.counts.load(0))
    for k in steps:  # here
        s.out.store((k, 0), 1)


@refused("where it is made")
def test_branch_that_outlives_its_condition(w, s):
    with w.when(s.flag):
        branch = w.when(s.counts.load(0) > 0)
    with branch:  # here
        s.out.store(s.at, 1)


@refused(LEFT)
def test_break_out_of_a_loop(w, s):
    for _ in w.range(s.n):  # here
        break


@refused(LEFT)
def test_return_out_of_a_loop(w, s):
    for k in w.range(s.n):  # here
        return k


@refused("still open")
def test_break_out_of_a_loop_whose_iterator_is_kept(w, s):
    s.steps = iter(w.range(s.n))
    for _ in s.steps:  # here
        break


@refused(LEFT)
def test_continue_under_a_condition(w, s):
    for k in w.range(s.n):
        with w.when(s.flag):  # here
            continue
        s.out.store((k, 0), 1)


@refused(LEFT)
def test_break_under_a_condition(w, s):
    for k in w.range(s.n):
        s.out.store((k, 0), 1)
        with w.when(s.flag):  # here
            break


@refused(LEFT)
def test_break_out_of_a_python_loop(w, s):
    for k in range(3):
        s.out.store((k, 0), 1)
        with w.when(s.flag):  # here
            break


@refused(LEFT)
def test_return_under_a_condition(w, s):
    with w.when(s.flag):  # here
        return
    s.out.store(s.at, 1)


@refused(LEFT)
def test_return_of_a_value_from_each_side(w, s):
    with w.when(s.flag):  # here
        return 1
    return 2


@refused(LEFT)
def test_return_under_a_python_condition_too(w, s):
    with w.when(s.flag):  # here
        if s.tile.shape:
            return
    s.out.store(s.at, 1)


@refused(LEFT)
def test_continue_under_a_wrapped_condition(w, s):
    @contextlib.contextmanager
    def unless(condition):
        with w.when(~condition):  # here
            yield

    for k in w.range(s.n):
        with unless(s.flag):
            continue
        s.out.store((k, 0), 1)


@refused(LEFT)
def test_return_from_an_exit_stack(w, s):
    with contextlib.ExitStack() as stack:
        stack.enter_context(w.when(s.flag))  # here
        return
    s.out.store(s.at, 1)


@refused(LEFT)
def test_error_swallowed_outside_the_block(w, s):
    with contextlib.suppress(KeyError), w.when(s.flag):  # here
        raise KeyError


@refused("with w.when")
def test_branch_without_with(w, s):
    w.when(s.flag)  # here
    s.out.store(s.at, 1)


@refused("must follow a w.when")
def test_otherwise_alone(w, s):
    with w.otherwise():  # here
        pass


@refused("must follow a w.when")
def test_elsewhen_after_otherwise(w, s):
    with w.when(s.flag):
        pass
    with w.otherwise():
        pass
    with w.elsewhen(s.flag):  # here
        pass


@refused("must follow a w.when")
def test_otherwise_after_a_helpers_branch(w, s):
    def helper():
        with w.when(s.flag):
            pass

    helper()
    with w.otherwise():  # here
        pass


@refused("the whole group", group=8)
def test_barrier_under_a_varying_condition(w, s):
    with w.when(w.local_id() < 4):
        w.barrier()


@refused("the whole group", group=8)
def test_barrier_in_a_varying_loop(w, s):
    for _ in w.range(w.local_id()):
        w.barrier()


@refused("the whole group", group=8)
def test_reduction_after_a_varying_return(w, s):
    with w.when(s.flag):
        w.return_()
    w.group_reduce("sum", s.tile)


@refused("the whole group", group=8)
def test_barrier_before_a_varying_break(w, s):
    for _ in w.range(s.n):
        w.barrier()  # here
        with w.when(s.flag):
            w.break_()


@refused("the whole group", group=8)
def test_barrier_under_a_variable_that_comes_to_vary(w, s):
    going = w.var(True)
    for _ in w.range(s.n):
        with w.when(going):
            w.barrier()  # here
        going[...] = s.flag
