// Shuffles by cl_khr_subgroup_shuffle. OpenCL promises neither a sub-group's size nor which work-items it has.
// None of this is in a function, where Mesa 26's llvmpipe crashes on the queries.

//: sub_group_numbers
// Work-items take their numbers from their sub-groups, so that each run of ckw_span lies in one.
const uint ckw_sub_groups = get_num_sub_groups(), ckw_size = get_max_sub_group_size();
const uint ckw_span = ckw_sub_groups == 1 ? $ITEMS : ckw_sub_groups * ckw_size == $ITEMS ? ckw_size : 1;
const uint ckw_lane = ckw_span > 1 ? get_sub_group_id() * ckw_size + get_sub_group_local_id() : get_local_linear_id();

//: shuffle_xor
#define $NAME(x, lanes) sub_group_shuffle_xor(x, (uint)(lanes))
