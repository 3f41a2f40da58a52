// Chooses a work-group as launching/limits.py does for the usual size of sub-group, on which no result depends, and
// rounds a launch up to whole groups.

//: groups
/* ---- Work-groups ---- */

typedef struct ckw_geometry {
    cl_uint axes;
    size_t items[3], group[3];
    int64_t groups;
} ckw_geometry;

static void ckw_choose_group(const ckw_device *device, int64_t limit, const int64_t *items, int64_t *group) {
    const double for_each_unit = (double)items[0] * (double)items[1] * (double)items[2] / device->compute_units;
    const int64_t budget = ckw_least(limit, for_each_unit >= 512 ? 256 : 128);
    int turn, axis;
    group[0] = group[1] = group[2] = 1;
    if (device->is_cpu) {
        /* PoCL compiles again for each group size, so there are few. Every core must still get many groups. */
        for (axis = 0; axis < 3 && items[axis] < 32; axis++) continue;
        if (axis < 3 && for_each_unit >= 32 * 32)
            group[axis] = ckw_least(ckw_least(32, limit), (int64_t)device->axis_limits[axis]);
        return;
    }
    /* One sub-group along the first axis coalesces accesses. Beyond that, a squarer group shares more data. */
    for (turn = 0; turn < 4; turn++) {
        int64_t size = 1;
        axis = turn == 3 ? 2 : turn % 2;
        while (size < items[axis]) size *= 2;
        size = ckw_least(ckw_least(size, turn ? budget : $sub_group_size), (int64_t)device->axis_limits[axis]);
        group[axis] = ckw_least(size, budget * group[axis] / (group[0] * group[1] * group[2]));
    }
}

/* `items` has three counts from 1 to CKW_SIZE_LIMIT, of which the kernel uses `axes`. A group is chosen for `most`. */
static ckw_status ckw_lay_out(const ckw_device *device, const ckw_program *program, const ckw_function *function,
    cl_uint axes, const int64_t *items, const int64_t *most, ckw_geometry *geometry, ckw_error *error) {
    int64_t group[3];
    int axis;
    memcpy(group, program->group, sizeof group);
    if (!group[0]) ckw_choose_group(device, (int64_t)function->max_group, most, group);
    geometry->axes = axes;
    geometry->groups = 1;
    for (axis = 0; axis < 3; axis++) {
        const int64_t count = (items[axis] + group[axis] - 1) / group[axis];
        geometry->group[axis] = (size_t)group[axis];
        geometry->items[axis] = (size_t)(count * group[axis]);
        if (count > CKW_MAX_GROUPS / geometry->groups || (int64_t)geometry->items[axis] != count * group[axis])
            return ckw_fail(error, CKW_TOO_LARGE, "%s needs more than %lld work-groups", program->entry,
                (long long)CKW_MAX_GROUPS);
        geometry->groups *= count;
    }
    if (program->extra_items) {
        geometry->axes = 1;
        geometry->group[0] += (size_t)program->extra_items;
        geometry->items[0] = (size_t)geometry->groups * geometry->group[0];
    }
    return CKW_OK;
}
