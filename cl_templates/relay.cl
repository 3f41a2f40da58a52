// Several kernels in one launch. A target's "relay_counts" section has ckw_count, ckw_await and ckw_release.

//: leg
static inline __attribute__((always_inline)) void $NAME(
    const uint3 ckw_group, const uint3 ckw_item, const uint3 ckw_size, __local uchar *$POOL,
    $PARAMETERS)
{
$BODY
}

//: call
$NAME((uint3)($GROUP_ID), (uint3)($LOCAL_ID), (uint3)($GROUP), pool,
            $ARGUMENTS);

//: whole_groups
if (ticket < end$LEG) {
        const uint number = ticket - $START, item = lane;
        $CALL
    }

//: packed_groups
if (ticket < end$LEG) {
        const uint number = (ticket - $START) * $PACKED + lane / $ITEMS, item = lane % $ITEMS;
        if (lane < $PACKED * $ITEMS && number < $GROUPS) $CALL
    }

//: relay
#define get_group_id(axis) ckw_group.s##axis
#define get_local_id(axis) ckw_item.s##axis
#define get_global_id(axis) (ckw_group.s##axis * ckw_size.s##axis + ckw_item.s##axis)

$LEGS

#undef get_local_id

typedef struct { long at[$INTEGERS]; } ckw_integers;

// A group waits only for lower tickets. Groups that are running hold those, so no order of starting can deadlock.
__kernel __attribute__((reqd_work_group_size($SIZE, 1, 1))) void $ENTRY(
    __global uint *counts, const ckw_integers integers,
    $OTHERS)
{
    __local uchar pool[$LOCAL_BYTES] __attribute__((aligned($ALIGNMENT)));
    __local uint drawn;
    __global uint *const tickets = counts, *const finished = counts + $APART;
    const uint lane = get_local_id(0);
    const uint $ENDS;
    if (lane == 0) {
        const uint ticket = drawn = ckw_count(tickets, get_num_groups(0));
        if (ticket >= end0) ckw_await(finished, $START_OF_TICKET);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    const uint ticket = drawn;
    $CALLS
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (lane == 0) ckw_release(finished, get_num_groups(0));
}
