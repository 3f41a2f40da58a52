// The launcher of one exported kernel. It follows queues.c.

//: kernel
/* ---- The kernel, as data ---- */

#define CKW_COMPACT_LIMIT INT64_C($compact_limit)
enum { CKW_TENSORS = $tensor_count, CKW_PROGRAMS = $program_count, CKW_PLANS = $plan_count };
/* The most of any plan. A run's views are the caller's tensors, and then its plan's temporaries. */
enum { CKW_STEPS = $most_launches, CKW_TEMPORARIES = $most_temporaries, CKW_VIEWS = CKW_TENSORS + CKW_TEMPORARIES };
/* What a variant may assume of a tensor. */
enum { CKW_CONTIGUOUS = 1, CKW_ALIGNED = 2, CKW_JOINED = 4, CKW_FORWARD = 8, CKW_WHOLE_CHUNKS = 16 };
enum { CKW_END, CKW_MEMORY, CKW_OFFSET, CKW_STRIDE, CKW_NUMBER, CKW_SCRATCH };

/* `index` is that of a view or a number. */
typedef struct ckw_parameter {
    int kind, index, axis;
    size_t size;
} ckw_parameter;

typedef struct ckw_variant {
    const ckw_parameter *parameters;
    int program, compact, forms[CKW_VIEWS + 1];
} ckw_variant;

/* One launch of a plan, with a flag for each view that it takes. */
typedef struct ckw_step {
    const ckw_variant *variants;
    int variant_count, axes, takes[CKW_VIEWS + 1];
} ckw_step;

typedef struct ckw_declaration {
    const char *name;
    int access, is_image, itemsize, rank, has_init;
    uint64_t init; /* an element's bits, or for an image a float's */
} ckw_declaration;

typedef struct ckw_plan {
    const ckw_step *steps;
    const ckw_declaration *temporaries;
    int step_count, temporary_count;
} ckw_plan;

/* One run, worked out. Spare elements keep arrays from being empty. */
typedef struct ckw_call {
    const ckw_tensor *tensors[CKW_TENSORS + 1];
    ckw_view views[CKW_VIEWS + 1];
    int forms[CKW_VIEWS + 1];
    uint64_t numbers[$number_count + 1];
    const ckw_plan *plan;
    /* For each step. One with no work has no variant. */
    int64_t items[CKW_STEPS][3];
    const ckw_variant *variants[CKW_STEPS];
    ckw_geometry geometries[CKW_STEPS];
} ckw_call;

$tables

$helpers

static ckw_status ckw_overflow(ckw_error *error) {
    return ckw_fail(error, CKW_TOO_LARGE, "a formula of the sizes overflows 64 bits");
}

/* Sets the numbers and the tensors' shapes, and checks the preconditions. */
static ckw_status ckw_evaluate(const ${name}_arguments *arguments, ckw_call *call, ckw_error *error) {
    int overflow = 0, wrapped = 0;
$evaluation
    (void)arguments, (void)call, (void)wrapped;
    return overflow ? ckw_overflow(error) : CKW_OK;
}

/* The first plan that applies, or NULL if a formula overflows. Sets its temporaries' shapes and its work-items. */
static const ckw_plan *ckw_choose_plan(const ${name}_arguments *arguments, ckw_call *call) {
    int overflow = 0, wrapped = 0;
    (void)arguments, (void)call, (void)wrapped;
$choice
    return NULL;
}

/* ---- The launcher ---- */

struct ${name}_kernel {
    ckw_device device;
    ckw_function functions[CKW_PROGRAMS];
    ckw_store scratch, temporaries[CKW_TEMPORARIES + 1];
    cl_mem empty_image;
    ckw_history history;
};

static int ckw_form(const ckw_view *view) {
    const int64_t *shape = view->shape, *strides = view->strides;
    const int x = view->rank - 1, contiguous = x < 0 || strides[x] == 1;
    int axis, aligned = contiguous && ckw_starts_aligned(view), forward = 1;
    for (axis = 0; axis <= x; axis++) {
        aligned &= axis == x || strides[axis] * view->itemsize % CKW_ALIGNMENT == 0;
        forward &= shape[axis] == 1 || (shape[axis] && strides[axis] > 0);
    }
    return contiguous * CKW_CONTIGUOUS | aligned * CKW_ALIGNED | forward * CKW_FORWARD
        | (x >= 2 && strides[x - 2] == shape[x - 1] * strides[x - 1]) * CKW_JOINED
        | (x >= 0 && shape[x] * view->itemsize % CKW_ALIGNMENT == 0) * CKW_WHOLE_CHUNKS;
}

static int ckw_driver_takes(const ckw_device *device, const ckw_variant *variant) {
    return device->tma || !ckw_programs[variant->program].tma;
}

/* The first variant whose assumptions hold. The last assumes nothing, and has no TMA. */
static const ckw_variant *ckw_choose_variant(
    const ckw_device *device, const ckw_call *call, const ckw_step *step, int64_t most_items) {
    const ckw_variant *variant;
    int64_t largest = most_items;
    int at, axis;
    for (at = 0; at < CKW_VIEWS; at++) {
        const ckw_view *view = &call->views[at];
        if (!step->takes[at]) continue;
        largest = ckw_most(largest, view->high);
        for (axis = 0; axis < view->rank; axis++)
            largest = ckw_most(largest, ckw_most(view->shape[axis], ckw_magnitude(view->strides[axis])));
    }
    for (variant = step->variants; variant < step->variants + step->variant_count - 1; variant++) {
        int holds = !variant->compact || largest <= CKW_COMPACT_LIMIT;
        for (at = 0; at < CKW_VIEWS; at++) holds &= !(variant->forms[at] & ~call->forms[at]);
        if (holds && ckw_driver_takes(device, variant)) break;
    }
    return variant;
}

static ckw_view *ckw_declare(ckw_view *view, const ckw_declaration *declaration) {
    view->name = declaration->name;
    view->access = declaration->access;
    view->is_image = declaration->is_image;
    view->itemsize = declaration->itemsize;
    view->rank = declaration->rank;
    return view;
}

static ckw_status ckw_read_call(
    const ckw_device *device, const ${name}_arguments *arguments, ckw_call *call, ckw_error *error) {
    const ckw_tensor in_c_order = {NULL, 0, NULL};
    int at;
    memset(call, 0, sizeof *call);
    CKW_TRY(ckw_evaluate(arguments, call, error));
    for (at = 0; at < CKW_TENSORS; at++) {
        CKW_TRY(ckw_place(device, ckw_declare(&call->views[at], &ckw_declarations[at]), call->tensors[at], error));
        call->forms[at] = ckw_form(&call->views[at]);
    }
    for (at = 0; at < CKW_STEPS; at++) call->items[at][0] = call->items[at][1] = call->items[at][2] = 1;
    if (!(call->plan = ckw_choose_plan(arguments, call))) return ckw_overflow(error);
    for (at = 0; at < call->plan->temporary_count; at++) {
        ckw_view *view = ckw_declare(&call->views[CKW_TENSORS + at], &call->plan->temporaries[at]);
        CKW_TRY(ckw_measure(view, &in_c_order, error));
        call->forms[CKW_TENSORS + at] = ckw_form(view);
    }
    for (at = 0; at < call->plan->step_count; at++) {
        const int64_t *items = call->items[at], most = ckw_most(items[0], ckw_most(items[1], items[2]));
        if (most > CKW_SIZE_LIMIT) return ckw_fail(error, CKW_TOO_LARGE, "%lld work-items are too many", (long long)most);
        if (items[0] > 0 && items[1] > 0 && items[2] > 0)
            call->variants[at] = ckw_choose_variant(device, call, &call->plan->steps[at], most);
    }
    return ckw_check_overlaps(call->views, CKW_TENSORS, error);
}

/* An empty tensor may have no memory, but OpenCL takes no NULL for an image. */
static ckw_status ckw_empty_image(${name}_kernel *self, cl_mem *image, ckw_error *error) {
    const cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc shape;
    cl_int code = CL_SUCCESS;
    memset(&shape, 0, sizeof shape);
    shape.image_type = CL_MEM_OBJECT_IMAGE2D;
    shape.image_width = shape.image_height = 1;
    if (!self->empty_image)
        self->empty_image = clCreateImage(self->device.context, CL_MEM_READ_WRITE, &format, &shape, NULL, &code);
    *image = self->empty_image;
    return ckw_opencl(code, "clCreateImage", error);
}

static ckw_status ckw_set_arguments(
    ${name}_kernel *self, const ckw_variant *variant, const ckw_call *call, ckw_error *error) {
    const ckw_parameter *parameter = variant->parameters;
    const ckw_function *function = &self->functions[variant->program];
    cl_uint position;
    for (position = 0; parameter->kind != CKW_END; position++, parameter++) {
        const int kind = parameter->kind, at = parameter->index;
        if (kind == CKW_MEMORY || kind == CKW_SCRATCH) {
            cl_mem memory = kind == CKW_MEMORY ? call->views[at].memory : self->scratch.memory;
            if (kind == CKW_MEMORY && call->views[at].is_image && !memory) CKW_TRY(ckw_empty_image(self, &memory, error));
            CKW_CL(clSetKernelArg(function->kernel, position, sizeof memory, &memory));
        } else {
            const ckw_number number = ckw_pack(kind == CKW_NUMBER ? call->numbers[at]
                : (uint64_t)(kind == CKW_OFFSET ? call->views[at].offset : call->views[at].strides[parameter->axis]),
                parameter->size);
            CKW_CL(clSetKernelArg(function->kernel, position, parameter->size, &number));
        }
    }
    return CKW_OK;
}

/* All that can refuse a run whose arguments are sound: its builds, its launch sizes and its memory. */
static ckw_status ckw_prepare(${name}_kernel *self, ckw_call *call, ckw_error *error) {
    int64_t scratch_bytes = 0;
    int at;
    for (at = 0; at < CKW_STEPS; at++)
        if (call->variants[at]) {
            const ckw_program *program = &ckw_programs[call->variants[at]->program];
            ckw_function *function = &self->functions[call->variants[at]->program];
            CKW_TRY(ckw_build(&self->device, program, function, error));
            CKW_TRY(ckw_lay_out(&self->device, program, function, (cl_uint)call->plan->steps[at].axes, call->items[at],
                call->items[at], &call->geometries[at], error));
            scratch_bytes = ckw_most(scratch_bytes, call->geometries[at].groups * program->scratch_bytes_per_group);
        }
    CKW_TRY(ckw_reserve(&self->device, &self->scratch, scratch_bytes, error));
    for (at = 0; at < call->plan->temporary_count; at++) {
        ckw_view *view = &call->views[CKW_TENSORS + at];
        CKW_TRY(ckw_reserve(&self->device, &self->temporaries[at], view->size * view->itemsize, error));
        view->memory = self->temporaries[at].memory;
    }
    for (at = 0; at < CKW_STEPS; at++)
        if (call->variants[at]) CKW_TRY(ckw_set_arguments(self, call->variants[at], call, error));
    return CKW_OK;
}

static ckw_status ckw_initialise(ckw_chain *chain, const ckw_view *view, uint64_t bits, ckw_error *error) {
    const size_t origin[3] = {0, 0, 0};
    size_t region[3] = {1, 1, 1};
    uint32_t texel[4];
    if (!view->is_image) return ckw_fill(chain, view, bits, error);
    texel[0] = texel[1] = texel[2] = texel[3] = (uint32_t)bits;
    region[0] = (size_t)(view->shape[view->rank - 1] + 3) / 4;
    region[1] = (size_t)(view->size / view->shape[view->rank - 1]);
    return CKW_ENQUEUE(chain, clEnqueueFillImage, view->memory, texel, origin, region);
}

static ckw_status ckw_enqueue(${name}_kernel *self, ckw_call *call, ckw_chain *chain, ckw_error *error) {
    int at;
    CKW_TRY(ckw_prepare(self, call, error));
    for (at = 0; at < CKW_TENSORS; at++)
        if (ckw_declarations[at].has_init && call->views[at].size)
            CKW_TRY(ckw_initialise(chain, &call->views[at], ckw_declarations[at].init, error));
    for (at = 0; at < CKW_STEPS; at++)
        if (call->variants[at])
            CKW_TRY(ckw_launch(chain, self->functions[call->variants[at]->program].kernel, &call->geometries[at], error));
    return CKW_OK;
}

/* Checks the fastest variant of each launch. Among several plans, only a run can tell which is worth building. */
static ckw_status ckw_set_up(${name}_kernel *self, ckw_error *error) {
    const ckw_plan *plan;
    int at;
    for (plan = ckw_plans; plan < ckw_plans + CKW_PLANS; plan++)
        for (at = 0; at < plan->step_count; at++) {
            const ckw_variant *variant = plan->steps[at].variants;
            while (!ckw_driver_takes(&self->device, variant)) variant++;
            CKW_TRY(CKW_PLANS > 1 ? ckw_check_program(&self->device, &ckw_programs[variant->program], error)
                : ckw_build(&self->device, &ckw_programs[variant->program], &self->functions[variant->program], error));
        }
    return CKW_OK;
}

ckw_status ${name}_create(cl_context context, cl_device_id device, ${name}_kernel **kernel, ckw_error *error) {
    ${name}_kernel *self;
    ckw_status status;
    if (!kernel) return ckw_fail(error, CKW_BAD_ARGUMENT, "the place for the kernel is NULL");
    *kernel = NULL;
    if (!(self = (${name}_kernel *)calloc(1, sizeof *self))) return ckw_no_memory(error);
    status = ckw_open_device(&self->device, context, device, error);
    if (status == CKW_OK) status = ckw_set_up(self, error);
    if (status == CKW_OK) *kernel = self;
    else ${name}_release(self);
    return status;
}

ckw_status ${name}_run(${name}_kernel *kernel, cl_command_queue queue, const ${name}_arguments *arguments,
    cl_uint wait_count, const cl_event *wait_list, cl_event *event, ckw_error *error) {
    ckw_call call;
    ckw_chain chain;
    int at, shares_memory;
    if (!kernel || !arguments) return ckw_fail(error, CKW_BAD_ARGUMENT, "the kernel or its arguments are NULL");
    CKW_TRY(ckw_read_call(&kernel->device, arguments, &call, error));
    shares_memory = call.plan->temporary_count > 0;
    for (at = 0; at < CKW_STEPS; at++)
        shares_memory |= call.variants[at] && ckw_programs[call.variants[at]->program].scratch_bytes_per_group;
    CKW_TRY(ckw_begin(&chain, &kernel->device, shares_memory ? &kernel->history : NULL, queue, wait_count, wait_list, error));
    return ckw_end(&chain, ckw_enqueue(kernel, &call, &chain, error), event, error);
}

void ${name}_release(${name}_kernel *kernel) {
    int at;
    if (!kernel) return;
    for (at = 0; at < CKW_PROGRAMS; at++) ckw_release_function(&kernel->functions[at]);
    for (at = 0; at < CKW_TEMPORARIES; at++) ckw_free(&kernel->temporaries[at].memory);
    ckw_free(&kernel->scratch.memory);
    ckw_free(&kernel->empty_image);
    ckw_forget(&kernel->history);
    if (kernel->device.context) clReleaseContext(kernel->device.context);
    free(kernel);
}
