// Shuffles by cl_khr_subgroup_shuffle. OpenCL promises neither a sub-group's size nor which work-items it has.

//: sub_groups_span
// Whether each run of `lanes` work-items, as ckw_local_id numbers them, lies in one sub-group. A group agrees on it.
static inline bool $NAME(uint lanes) {
    const uint count = get_num_sub_groups(), size = get_max_sub_group_size();
    return count == 1 || (count * size == $ITEMS && size % lanes == 0);
}

//: local_id
// Work-items take their numbers from their sub-groups, so that neighbours share one on any device.
static inline uint $NAME(uint axis, uint stride, uint extent) {
    if (!$SPAN(1)) return get_local_id(axis);
    return (get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id()) / stride % extent;
}

//: shuffle_xor
static inline $T $NAME($T x, int lanes) {
    return sub_group_shuffle_xor(x, (uint)lanes);
}
