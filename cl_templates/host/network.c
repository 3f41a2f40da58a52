// The functions of an exported network.

//: network
/* ---- Creating ---- */

/* Whether the target's schedules were made for such a device. Those of others may run, but slowly. */
static int ckw_suits(const ckw_device *device, const ckw_target *target) {
    cl_uint floats = 0;
    clGetDeviceInfo(device->id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, CKW_INTO(floats));
    /* Vectors of up to 32 bytes are split where registers are narrower. */
    return target->is_cpu == device->is_cpu && target->cuda_arch <= device->cuda_arch
        && (!target->is_cpu || target->vector_bytes <= ckw_most(4 * (int64_t)floats, 32));
}

/* Marks the programs that it builds from source. */
static ckw_status ckw_build_target(
    ${name}_network *self, const ckw_target *target, ckw_weights *weights, ckw_cache *cache, char *is_new, ckw_error *error) {
    int at;
    for (at = 0; at < CKW_LENGTH(target->programs); at++)
        CKW_TRY(ckw_check_program(&self->device, &ckw_programs[CKW_ITEM(target->programs, at)], error));
    ckw_open_cache(cache, &self->device, weights->options->cache_folder, &weights->crc);
    for (at = 0; at < CKW_LENGTH(target->programs); at++) {
        const int program = CKW_ITEM(target->programs, at);
        ckw_function *function = &self->functions[program];
        if (function->kernel || ckw_load_binary(cache, &self->device, &ckw_programs[program], function)) continue;
        CKW_TRY(ckw_build(&self->device, &ckw_programs[program], function, error));
        is_new[program] = 1;
    }
    self->target = target;
    return CKW_OK;
}

/* The first that suits the device and that it can run, or else the first that it can run. */
static ckw_status ckw_choose_target(
    ${name}_network *self, ckw_weights *weights, ckw_cache *cache, char *is_new, ckw_error *error) {
    const char *wanted = weights->options->target;
    ckw_status status = CKW_OK;
    ckw_error failure;
    int at, tries = 0;
    for (at = 0; at < 2 * CKW_TARGETS; at++) {
        const ckw_target *target = &ckw_targets[at % CKW_TARGETS];
        if ((wanted && strcmp(wanted, target->name)) || ckw_suits(&self->device, target) != (at < CKW_TARGETS)) continue;
        if ((status = ckw_build_target(self, target, weights, cache, is_new, &failure)) == CKW_OK) return CKW_OK;
        /* Of several refusals, that of the best suited is the one to report. */
        if (!tries++ || status != CKW_UNSUPPORTED_DEVICE) *error = failure;
        if (status != CKW_UNSUPPORTED_DEVICE) break;
    }
    return tries ? status : ckw_fail(error, CKW_BAD_ARGUMENT, "this export has no target '%s'", wanted);
}

static ckw_status ckw_set_up(${name}_network *self, ckw_weights *weights, ckw_error *error) {
    char is_new[CKW_PROGRAMS + 1] = {0};
    ckw_cache cache;
    ckw_chain chain;
    ckw_status status;
    cl_int code;
    int at;
    memcpy(self->values, ckw_constants, sizeof self->values);
    CKW_TRY(ckw_open_weights(weights, error));
    CKW_TRY(ckw_choose_target(self, weights, &cache, is_new, error));
    self->queue = clCreateCommandQueue(self->device.context, self->device.id, 0, &code);
    CKW_TRY(ckw_opencl(code, "clCreateCommandQueue", error));
    CKW_TRY(ckw_begin(&chain, &self->device, NULL, self->queue, 0, NULL, error));
    status = ckw_perform(self, &chain, self->target->setup, weights, error);
    CKW_TRY(ckw_end(&chain, status == CKW_OK ? ckw_warm(self, &chain, error) : status, NULL, error));
    CKW_CL(clFinish(self->queue));
    /* Only now do PoCL's binaries have their machine code. */
    for (at = 0; at < CKW_PROGRAMS; at++)
        if (is_new[at]) ckw_save_binary(&cache, &self->device, &ckw_programs[at], self->functions[at].built);
    return CKW_DIMS > 0 ? CKW_OK : ckw_reserve_temporaries(self, &ckw_plans[self->target->first_plan], error);
}

ckw_status ${name}_create_with(
    cl_context context, cl_device_id device, const ${name}_options *options, ${name}_network **network, ckw_error *error) {
    ${name}_network *self;
    ckw_weights *weights;
    ckw_error failure; /* The caller's is not written for what is got over. */
    ckw_status status;
    if (network) *network = NULL;
    if (!network || !options) return ckw_fail(error, CKW_BAD_ARGUMENT, "the options or the place for the network are NULL");
    if (!options->weights_path == !options->weights)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "give either the weights' path or their contents");
    self = (${name}_network *)calloc(1, sizeof *self);
    weights = (ckw_weights *)calloc(1, sizeof *weights);
    if (!self || !weights) {
        free(self);
        free(weights);
        return ckw_no_memory(error);
    }
    weights->options = options;
    status = ckw_open_device(&self->device, context, device, &failure);
    if (status == CKW_OK) status = ckw_set_up(self, weights, &failure);
    if (weights->file) fclose(weights->file);
    free(weights);
    if (status != CKW_OK && error) *error = failure;
    if (status == CKW_OK) *network = self;
    else ${name}_release(self);
    return status;
}

ckw_status ${name}_create(
    cl_context context, cl_device_id device, const char *weights_path, ${name}_network **network, ckw_error *error) {
    const ${name}_options options = {weights_path, NULL, 0, NULL, NULL};
    return ${name}_create_with(context, device, &options, network, error);
}

const char *${name}_target_of(const ${name}_network *network) { return network ? network->target->name : NULL; }

/* ---- Running ---- */

static ckw_status ckw_read_dims(const ${name}_state *state, const ${name}_dims *given, ckw_dims *dims, ckw_error *error) {
    ckw_dims least, most;
    int at;
    if (CKW_DIMS > 0 && !given)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the network has free dims; pass them to ${name}_run_with");
    memcpy(least.at, &${name}_least_dims, sizeof(${name}_dims));
    memcpy(most.at, &${name}_most_dims, sizeof(${name}_dims));
    memcpy(dims->at, given ? given : &${name}_least_dims, sizeof(${name}_dims));
    for (at = 0; at < CKW_DIMS; at++) {
        const int *holder = ckw_dim_holders[at];
        if (holder[0] >= 0 && state && state->has_run) dims->at[at] = state->held[holder[0]].shape[holder[1]];
        if (dims->at[at] < least.at[at] || dims->at[at] > most.at[at])
            return ckw_fail(error, CKW_PRECONDITION_FAILED, "the dim %s is %lld, but the network was exported for %lld to %lld",
                ckw_dim_names[at], (long long)dims->at[at], (long long)least.at[at], (long long)most.at[at]);
    }
    return CKW_OK;
}

static ckw_status ckw_no_plan(const ckw_dims *dims, ckw_error *error) {
    char text[1024] = "";
    int at;
    for (at = 0; at < CKW_DIMS; at++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s = %lld", at ? ", " : "", ckw_dim_names[at],
            (long long)dims->at[at]);
    return ckw_fail(error, CKW_PRECONDITION_FAILED, "the network was not exported for %s", text);
}

/* The first plan whose condition holds. Sets the values, and the shapes of the ports. */
static ckw_status ckw_choose_plan(
    ${name}_network *self, const ${name}_state *state, const ${name}_dims *given, const ckw_plan **plan, ckw_error *error) {
    const ckw_plan *end;
    ckw_dims dims;
    int at, axis;
    if (!self) return ckw_fail(error, CKW_BAD_ARGUMENT, "the network is NULL");
    if (state && state->network != self) return ckw_fail(error, CKW_BAD_ARGUMENT, "the state belongs to another network");
    CKW_TRY(ckw_read_dims(state, given, &dims, error));
    ckw_evaluate(&dims, self->values);
    *plan = &ckw_plans[self->target->first_plan];
    for (end = *plan + self->target->plan_count; !self->values[(*plan)->condition];)
        if (++*plan == end) return ckw_no_plan(&dims, error);
    for (at = 0; at < CKW_PORTS; at++) {
        ckw_view *view = &self->ports[at];
        memset(view, 0, sizeof *view);
        view->name = ckw_port_at(at)->name;
        view->rank = (int)ckw_port_at(at)->rank;
        view->access = ckw_port_access[at];
        view->itemsize = ckw_port_itemsizes[at];
        ckw_read_numbers(self, CKW_ITEM((*plan)->shapes, at), view->shape);
    }
    for (at = 0; at < CKW_CARRIED && state && state->has_run; at++) {
        const ckw_view *input = &self->ports[ckw_carried[at]];
        for (axis = 0; axis < input->rank; axis++)
            if (state->held[at].shape[axis] != input->shape[axis])
                return ckw_fail(error, CKW_PRECONDITION_FAILED, "the state's '%s' has an extent of %lld on axis %d, but this "
                    "run needs %lld", input->name, (long long)state->held[at].shape[axis], axis, (long long)input->shape[axis]);
    }
    return CKW_OK;
}

ckw_status ${name}_ports_at(${name}_network *network, const ${name}_state *state, const ${name}_dims *dims,
    ckw_port *inputs, ckw_port *outputs, ckw_error *error) {
    const ckw_plan *plan;
    int at;
    CKW_TRY(ckw_choose_plan(network, state, dims, &plan, error));
    for (at = 0; at < CKW_PORTS; at++) {
        const ckw_view *view = &network->ports[at];
        ckw_port port = *ckw_port_at(at);
        port.shape = (const int64_t *)memcpy(network->described[at], view->shape, sizeof view->shape);
        port.bytes = (size_t)ckw_bytes(view, view->shape, 0);
        if (at < CKW_INPUTS && inputs) inputs[at] = port;
        if (at >= CKW_INPUTS && outputs) outputs[at - CKW_INPUTS] = port;
    }
    return CKW_OK;
}

static ckw_status ckw_place_port(
    ${name}_network *self, const ${name}_state *state, int at, const ckw_tensor *tensor, ckw_error *error) {
    ckw_view *view = &self->ports[at];
    int carried = 0;
    while (carried < CKW_CARRIED && ckw_carried[carried] != at) carried++;
    if (carried < CKW_CARRIED && !tensor->memory) return CKW_OK;
    if (carried < CKW_CARRIED && state->has_run)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' is carried from the last run; pass NULL as its memory, or reset the "
            "state to give it anew", view->name);
    if (tensor->strides) return ckw_fail(error, CKW_BAD_ARGUMENT, "the strides of '%s' must be NULL", view->name);
    CKW_TRY(ckw_place(&self->device, view, tensor, error));
    if (!ckw_starts_aligned(view))
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' must start at a multiple of %d bytes", view->name, CKW_ALIGNMENT);
    self->buffers[at] = view->memory;
    self->offsets[at] = view->offset;
    return CKW_OK;
}

ckw_status ${name}_run_with(${name}_network *network, ${name}_state *state, const ${name}_dims *dims,
    cl_command_queue queue, const ckw_tensor *inputs, const ckw_tensor *outputs, cl_uint wait_count,
    const cl_event *wait_list, cl_event *event, ckw_error *error) {
    const ckw_plan *plan;
    ckw_chain chain;
    ckw_status status;
    int at;
    if (!network || (CKW_INPUTS > 0 && !inputs) || (${name}_output_count > 0 && !outputs))
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the network, its inputs or its outputs are NULL");
    if (CKW_CARRIED > 0 && !state)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the network carries tensors; pass a state to ${name}_run_with");
    if (state && state->is_void)
        return ckw_fail(error, CKW_VOID_OUTPUTS, "the state may hold the outputs of a run that was void; reset it");
    CKW_TRY(ckw_choose_plan(network, state, dims, &plan, error));
    for (at = 0; at < CKW_PORTS; at++)
        CKW_TRY(ckw_place_port(network, state, at, at < CKW_INPUTS ? &inputs[at] : &outputs[at - CKW_INPUTS], error));
    CKW_TRY(ckw_check_overlaps(network->ports, CKW_PORTS, error));
    CKW_TRY(ckw_reserve_temporaries(network, plan, error));
    CKW_TRY(ckw_begin(&chain, &network->device, &network->history, queue, wait_count, wait_list, error));
    status = state ? ckw_lend_state(state, plan, &chain, error) : CKW_OK;
    if (status == CKW_OK) status = ckw_perform(network, &chain, plan->steps, NULL, error);
    CKW_TRY(ckw_end(&chain, status, event, error));
    if (state) ckw_advance_state(state, plan);
    return CKW_OK;
}

ckw_status ${name}_run(${name}_network *network, cl_command_queue queue, const ckw_tensor *inputs,
    const ckw_tensor *outputs, cl_uint wait_count, const cl_event *wait_list, cl_event *event, ckw_error *error) {
    return ${name}_run_with(network, NULL, NULL, queue, inputs, outputs, wait_count, wait_list, event, error);
}

static ckw_status ckw_take_faults(${name}_network *network, ckw_error *error) {
    cl_int faults[CKW_CHECKS + 1], zeros[CKW_CHECKS + 1] = {0};
    const size_t size = CKW_CHECKS * sizeof(cl_int);
    int at;
    if (network->history.event) CKW_CL(clWaitForEvents(1, &network->history.event));
    if (!size) return CKW_OK;
    CKW_CL(clEnqueueReadBuffer(network->queue, network->buffers[CKW_KEPT_FAULTS], CL_TRUE, 0, size, faults, 0, NULL, NULL));
    for (at = 0; at < CKW_CHECKS; at++)
        if (faults[at]) {
            CKW_CL(clEnqueueWriteBuffer(network->queue, network->buffers[CKW_KEPT_FAULTS], CL_TRUE, 0, size, zeros, 0, NULL, NULL));
            CKW_CL(clFinish(network->queue));
            return ckw_fail(error, CKW_VOID_OUTPUTS, "%s", ckw_checks[at]);
        }
    return CKW_OK;
}

ckw_status ${name}_finish(${name}_network *network, ckw_error *error) {
    ${name}_state *state;
    ckw_status status;
    if (!network) return ckw_fail(error, CKW_BAD_ARGUMENT, "the network is NULL");
    status = ckw_take_faults(network, error);
    for (state = network->states; state; state = state->next) {
        state->is_void |= state->is_unchecked && status != CKW_OK;
        state->is_unchecked = 0;
    }
    return status;
}

void ${name}_release(${name}_network *network) {
    int at;
    if (!network) return;
    if (network->queue) {
        clFinish(network->queue);
        clReleaseCommandQueue(network->queue);
    }
    while (network->states) ${name}_release_state(network->states);
    for (at = 0; at < CKW_PROGRAMS; at++) ckw_release_function(&network->functions[at]);
    for (at = 0; at < CKW_TEMPORARIES; at++) ckw_free(&network->temporaries[at].memory);
    for (at = CKW_KEPT_FAULTS; at < CKW_BUFFERS; at++) ckw_free(&network->buffers[at]);
    ckw_forget(&network->history);
    if (network->device.context) clReleaseContext(network->device.context);
    free(network);
}
