// The launcher of one exported kernel. It follows queues.c.

//: kernel
/* ---- The kernel, as data ---- */

#define CKW_COMPACT_LIMIT INT64_C($compact_limit)
enum { CKW_TENSORS = $tensor_count, CKW_VARIANTS = $variant_count, CKW_AXES = $axes };
/* What a variant may assume of a tensor. */
enum { CKW_CONTIGUOUS = 1, CKW_ALIGNED = 2, CKW_JOINED = 4, CKW_FORWARD = 8, CKW_WHOLE_CHUNKS = 16 };
enum { CKW_END, CKW_MEMORY, CKW_OFFSET, CKW_STRIDE, CKW_NUMBER, CKW_SCRATCH };

/* `index` is that of a tensor or a number. */
typedef struct ckw_parameter {
    int kind, index, axis;
    size_t size;
} ckw_parameter;

typedef struct ckw_variant {
    const ckw_parameter *parameters;
    int compact, forms[CKW_TENSORS + 1];
} ckw_variant;

typedef struct ckw_declaration {
    const char *name;
    int access, is_image, itemsize, rank, has_init;
    uint64_t init; /* an element's bits, or for an image a float's */
} ckw_declaration;

/* One run's arguments, worked out. Spare elements keep arrays from being empty. */
typedef struct ckw_call {
    const ckw_tensor *tensors[CKW_TENSORS + 1];
    ckw_view views[CKW_TENSORS + 1];
    uint64_t numbers[$number_count + 1];
    int64_t items[3];
} ckw_call;

$tables

$helpers

/* Sets the numbers, shapes and work-items, and checks the preconditions. */
static ckw_status ckw_evaluate(const ${name}_arguments *arguments, ckw_call *call, ckw_error *error) {
    int overflow = 0, wrapped = 0;
$evaluation
    (void)arguments, (void)call, (void)wrapped;
    return overflow ? ckw_fail(error, CKW_TOO_LARGE, "a formula of the sizes overflows 64 bits") : CKW_OK;
}

/* ---- The launcher ---- */

struct ${name}_kernel {
    ckw_device device;
    ckw_function functions[CKW_VARIANTS];
    cl_mem scratch, empty_image;
    int64_t scratch_bytes;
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

static int ckw_driver_takes(const ckw_device *device, int variant) { return device->tma || !ckw_programs[variant].tma; }

/* The first variant whose assumptions hold. The last assumes nothing, and has no TMA. */
static int ckw_choose_variant(const ckw_device *device, const ckw_call *call) {
    int64_t largest = ckw_most(call->items[0], ckw_most(call->items[1], call->items[2]));
    int forms[CKW_TENSORS + 1], variant, at, axis;
    for (at = 0; at < CKW_TENSORS; at++) {
        const ckw_view *view = &call->views[at];
        forms[at] = ckw_form(view);
        largest = ckw_most(largest, view->high);
        for (axis = 0; axis < view->rank; axis++)
            largest = ckw_most(largest, ckw_most(view->shape[axis], ckw_magnitude(view->strides[axis])));
    }
    for (variant = 0; variant < CKW_VARIANTS - 1; variant++) {
        int holds = !ckw_variants[variant].compact || largest <= CKW_COMPACT_LIMIT;
        for (at = 0; at < CKW_TENSORS; at++) holds &= !(ckw_variants[variant].forms[at] & ~forms[at]);
        if (holds && ckw_driver_takes(device, variant)) break;
    }
    return variant;
}

static ckw_status ckw_read_call(
    const ckw_device *device, const ${name}_arguments *arguments, ckw_call *call, ckw_error *error) {
    int at;
    memset(call, 0, sizeof *call);
    call->items[0] = call->items[1] = call->items[2] = 1;
    CKW_TRY(ckw_evaluate(arguments, call, error));
    for (at = 0; at < CKW_TENSORS; at++) {
        ckw_view *view = &call->views[at];
        view->name = ckw_declarations[at].name;
        view->access = ckw_declarations[at].access;
        view->is_image = ckw_declarations[at].is_image;
        view->itemsize = ckw_declarations[at].itemsize;
        view->rank = ckw_declarations[at].rank;
        CKW_TRY(ckw_place(device, view, call->tensors[at], error));
    }
    for (at = 0; at < 3; at++)
        if (call->items[at] > CKW_SIZE_LIMIT)
            return ckw_fail(error, CKW_TOO_LARGE, "%lld work-items are too many", (long long)call->items[at]);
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

/* Builds a variant if need be, and sets its arguments. */
static ckw_status ckw_prepare(
    ${name}_kernel *self, int variant, const ckw_call *call, ckw_geometry *geometry, ckw_error *error) {
    const ckw_program *program = &ckw_programs[variant];
    const ckw_parameter *parameter = ckw_variants[variant].parameters;
    ckw_function *function = &self->functions[variant];
    cl_uint position;
    CKW_TRY(ckw_build(&self->device, program, function, error));
    CKW_TRY(ckw_lay_out(&self->device, program, function, CKW_AXES, call->items, geometry, error));
    if (geometry->groups * program->scratch_bytes_per_group > self->scratch_bytes) {
        cl_mem larger = NULL;
        const int64_t bytes = geometry->groups * program->scratch_bytes_per_group;
        CKW_TRY(ckw_allocate(&self->device, (uint64_t)bytes, &larger, error));
        if (self->scratch) clReleaseMemObject(self->scratch);
        self->scratch = larger;
        self->scratch_bytes = bytes;
    }
    for (position = 0; parameter->kind != CKW_END; position++, parameter++) {
        const int kind = parameter->kind, at = parameter->index;
        if (kind == CKW_MEMORY || kind == CKW_SCRATCH) {
            cl_mem memory = kind == CKW_MEMORY ? call->views[at].memory : self->scratch;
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

static ckw_status ckw_enqueue(
    ${name}_kernel *self, int variant, const ckw_call *call, ckw_chain *chain, ckw_error *error) {
    const int has_work = call->items[0] > 0 && call->items[1] > 0 && call->items[2] > 0;
    ckw_geometry geometry;
    int at;
    if (has_work) CKW_TRY(ckw_prepare(self, variant, call, &geometry, error));
    for (at = 0; at < CKW_TENSORS; at++)
        if (ckw_declarations[at].has_init && call->views[at].size)
            CKW_TRY(ckw_initialise(chain, &call->views[at], ckw_declarations[at].init, error));
    return has_work ? ckw_launch(chain, self->functions[variant].kernel, &geometry, error) : CKW_OK;
}

ckw_status ${name}_create(cl_context context, cl_device_id device, ${name}_kernel **kernel, ckw_error *error) {
    ${name}_kernel *self;
    ckw_status status;
    int first = 0;
    if (!kernel) return ckw_fail(error, CKW_BAD_ARGUMENT, "the place for the kernel is NULL");
    *kernel = NULL;
    if (!(self = (${name}_kernel *)calloc(1, sizeof *self))) return ckw_no_memory(error);
    status = ckw_open_device(&self->device, context, device, error);
    while (first < CKW_VARIANTS - 1 && !ckw_driver_takes(&self->device, first)) first++;
    if (status == CKW_OK) status = ckw_build(&self->device, &ckw_programs[first], &self->functions[first], error);
    if (status == CKW_OK) *kernel = self;
    else ${name}_release(self);
    return status;
}

ckw_status ${name}_run(${name}_kernel *kernel, cl_command_queue queue, const ${name}_arguments *arguments,
    cl_uint wait_count, const cl_event *wait_list, cl_event *event, ckw_error *error) {
    ckw_call call;
    ckw_chain chain;
    ckw_history *history;
    int variant;
    if (!kernel || !arguments) return ckw_fail(error, CKW_BAD_ARGUMENT, "the kernel or its arguments are NULL");
    CKW_TRY(ckw_read_call(&kernel->device, arguments, &call, error));
    variant = ckw_choose_variant(&kernel->device, &call);
    history = ckw_programs[variant].scratch_bytes_per_group ? &kernel->history : NULL;
    CKW_TRY(ckw_begin(&chain, &kernel->device, history, queue, wait_count, wait_list, error));
    return ckw_end(&chain, ckw_enqueue(kernel, variant, &call, &chain, error), event, error);
}

void ${name}_release(${name}_kernel *kernel) {
    int at;
    if (!kernel) return;
    for (at = 0; at < CKW_VARIANTS; at++)
        if (kernel->functions[at].kernel) clReleaseKernel(kernel->functions[at].kernel);
    if (kernel->scratch) clReleaseMemObject(kernel->scratch);
    if (kernel->empty_image) clReleaseMemObject(kernel->empty_image);
    ckw_forget(&kernel->history);
    if (kernel->device.context) clReleaseContext(kernel->device.context);
    free(kernel);
}
