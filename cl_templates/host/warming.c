// Launches each kernel once, on zeros, since a driver may put off part of a build until then. PoCL makes machine code
// for each size of group, and again for a launch of many work-items.

//: warming
/* ---- Warming ---- */

enum { CKW_MANY_ITEMS = 65535 };

typedef struct ckw_tried_launch {
    size_t program, group[3], has_many_items;
} ckw_tried_launch;

typedef struct ckw_tried_launches {
    ckw_tried_launch *all;
    size_t count;
} ckw_tried_launches;

/* Cuts the launch down to the least that the driver takes for the same, and says whether that is new. */
static ckw_status ckw_note_launch(const ckw_device *device, ckw_tried_launches *tried, int program,
    ckw_geometry *geometry, int *is_new, ckw_error *error) {
    ckw_tried_launch launch = {0, {0, 0, 0}, 0}, *all;
    size_t at;
    launch.program = (size_t)program;
    for (at = 0; at < 3; at++) {
        launch.group[at] = geometry->group[at];
        if (device->is_cpu && geometry->items[at] >= CKW_MANY_ITEMS && !launch.has_many_items) launch.has_many_items = 1;
        else geometry->items[at] = geometry->group[at];
    }
    for (at = 0; at < tried->count && memcmp(&tried->all[at], &launch, sizeof launch); at++) continue;
    if (!(*is_new = at == tried->count)) return CKW_OK;
    if (!(all = (ckw_tried_launch *)realloc(tried->all, (at + 1) * sizeof launch))) return ckw_no_memory(error);
    (tried->all = all)[tried->count++] = launch;
    return CKW_OK;
}

static int64_t ckw_buffer_bytes(const ${name}_network *self, const ckw_plan *plan, int buffer) {
    int64_t numbers[CKW_MOST_NUMBERS];
    int at;
    if (buffer >= CKW_FIRST_TEMPORARY)
        return self->values[CKW_ITEM(CKW_ITEM(plan->temporaries, buffer - CKW_FIRST_TEMPORARY), 0)];
    for (at = 0; at < CKW_CARRIED; at++)
        if (buffer == ckw_carried[at])
            return ckw_read_numbers(self, CKW_ITEM(plan->rooms, at), numbers) * ckw_port_itemsizes[buffer];
    at = buffer < CKW_PORTS ? buffer : ckw_carried[buffer - CKW_PORTS];
    return ckw_read_numbers(self, CKW_ITEM(plan->shapes, buffer), numbers) * ckw_port_itemsizes[at];
}

/* The caller frees the buffers before CKW_KEPT_FAULTS, even after a failure. */
static ckw_status ckw_call_on_zeros(${name}_network *self, ckw_chain *chain, const ckw_plan *plan,
    const ckw_command *command, const ckw_geometry *geometry, ckw_error *error) {
    int at;
    for (at = 0; at < CKW_LENGTH(command->buffers); at++) {
        const int buffer = CKW_ITEM(command->buffers, at);
        if (buffer < CKW_KEPT_FAULTS && !self->buffers[buffer]) {
            const int64_t bytes = ckw_buffer_bytes(self, plan, buffer);
            CKW_TRY(ckw_allocate(&self->device, (uint64_t)bytes, &self->buffers[buffer], error));
            CKW_TRY(ckw_clear(chain, self->buffers[buffer], bytes, error));
        }
    }
    CKW_TRY(ckw_call(self, chain, command, geometry, error));
    CKW_CL(clFinish(chain->queue));
    return CKW_OK;
}

static ckw_status ckw_warm_plan(
    ${name}_network *self, ckw_chain *chain, const ckw_plan *plan, ckw_tried_launches *tried, ckw_error *error) {
    int step, at, is_new;
    for (step = 0; step < CKW_LENGTH(plan->steps); step++) {
        const ckw_command *command = &ckw_commands[CKW_ITEM(plan->steps, step)];
        ckw_geometry geometry;
        ckw_status status;
        if (command->kind != CKW_CALL) continue;
        CKW_TRY(ckw_lay_out_call(self, command, &geometry, error));
        CKW_TRY(ckw_note_launch(&self->device, tried, command->index, &geometry, &is_new, error));
        if (!is_new) continue;
        status = ckw_call_on_zeros(self, chain, plan, command, &geometry, error);
        for (at = 0; at < CKW_KEPT_FAULTS; at++) ckw_free(&self->buffers[at]);
        /* Dims that are too large for this device must not keep it from running the others. */
        if (status == CKW_OUT_OF_MEMORY) tried->count--;
        else CKW_TRY(status);
    }
    return CKW_OK;
}

static ckw_status ckw_warm(${name}_network *self, ckw_chain *chain, ckw_error *error) {
    ckw_tried_launches tried = {NULL, 0};
    ckw_status status = CKW_OK;
    int sample, at;
    /* The least dims come first, and the last plans have the least. */
    for (sample = 0; sample < 2; sample++)
        for (at = self->target->plan_count - 1; at >= 0 && status == CKW_OK; at--) {
            const ckw_plan *plan = &ckw_plans[self->target->first_plan + at];
            ckw_dims dims = {{0}};
            if (sample >= CKW_LENGTH(plan->samples)) continue;
            ckw_read_numbers(self, CKW_ITEM(plan->samples, sample), dims.at);
            ckw_evaluate(&dims, self->values);
            status = ckw_warm_plan(self, chain, plan, &tried, error);
        }
    free(tried.all);
    CKW_TRY(status);
    return ckw_clear(chain, self->buffers[CKW_KEPT_FAULTS], CKW_CHECKS * (int64_t)sizeof(cl_int), error);
}
