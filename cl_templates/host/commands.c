// A network's tables, and what carries out their commands.

//: commands
/* ---- The network, as data ---- */

enum { CKW_INPUTS = ${name}_input_count, CKW_PORTS = CKW_INPUTS + ${name}_output_count, CKW_CARRIED = $carried_count };
/* Buffers are numbered: the inputs, the outputs, the carried outputs, the temporaries, and then those that last. */
enum { CKW_FIRST_TEMPORARY = CKW_PORTS + CKW_CARRIED, CKW_TEMPORARIES = $temporary_count, CKW_BUFFERS = $buffer_count };
enum { CKW_KEPT_FAULTS = CKW_FIRST_TEMPORARY + CKW_TEMPORARIES, CKW_CHECKS = $check_count };
enum { CKW_DIMS = $dim_count, CKW_VALUES = $value_count, CKW_PROGRAMS = $program_count, CKW_TARGETS = $target_count };
enum { CKW_END, CKW_MEMORY, CKW_OFFSET, CKW_NUMBER, CKW_ALLOCATE, CKW_IMAGE, CKW_LOAD, CKW_RELEASE, CKW_FILL, CKW_CALL };
enum { CKW_MOST_NUMBERS = 4 + 2 * CKW_MAX_RANK };

/* A value is known by its place among the network's `values`. It is a constant, or a formula of the dims.
   A list is known by its place in ckw_list_items, where its length comes first. "Numbers" are a list of values. */
#define CKW_LENGTH(list) ckw_list_items[list]
#define CKW_ITEM(list, at) ckw_list_items[(list) + 1 + (at)]

/* Memory and offsets take the next of their command's buffers. An offset is its value past that buffer's tensor's. */
typedef struct ckw_argument {
    int kind, size, value;
} ckw_argument;

typedef struct ckw_command {
    int kind, index; /* of a buffer, or for a call of a program */
    /* To allocate: bytes. To load: see ckw_load. To call: axes, the work-items on three, and the plan's most on
       three. To fill: an element's size and bits, the offset, the rank, then extents and strides. For an
       image: an element's size, then texels across and down. */
    int numbers;
    int arguments, buffers; /* a place in ckw_arguments, and a list */
} ckw_command;

/* It serves the dims for which its condition, a value, is not 0. The rest are lists. */
typedef struct ckw_plan {
    int condition, steps;
    int shapes; /* numbers for each input, output and carried output */
    int rooms, in_place; /* for each carried input: the shape of its memory, and whether its output is added to that */
    int temporaries; /* numbers for each: its bytes, and the plan's most */
    int samples; /* numbers: its least dims, and its greatest */
} ckw_plan;

typedef struct ckw_target {
    const char *name;
    int is_cpu, cuda_arch, vector_bytes;
    int programs, setup; /* lists */
    int first_plan, plan_count;
} ckw_target;

typedef struct ckw_dims {
    int64_t at[CKW_DIMS + 1];
} ckw_dims;

$ports
$tables

$helpers

/* The formulas of all plans. None overflows where its own plan applies. */
static void ckw_evaluate(const ckw_dims *arguments, int64_t *values) {
    int overflow = 0, wrapped = 0;
$evaluation
    (void)arguments, (void)overflow, (void)wrapped;
}

/* ---- Commands ---- */

struct ${name}_network {
    ckw_device device;
    const ckw_target *target;
    ckw_function functions[CKW_PROGRAMS + 1];
    int64_t values[CKW_VALUES];
    /* It owns those from CKW_KEPT_FAULTS on. */
    cl_mem buffers[CKW_BUFFERS];
    int64_t offsets[CKW_BUFFERS];
    ckw_store temporaries[CKW_TEMPORARIES + 1];
    ckw_view ports[CKW_PORTS + 1];
    int64_t described[CKW_PORTS + 1][CKW_MAX_RANK];
    ${name}_state *states;
    cl_command_queue queue; /* for loading, and for reading faults */
    ckw_history history;
};

static const ckw_port *ckw_port_at(int at) {
    return at < CKW_INPUTS ? &${name}_inputs[at] : &${name}_outputs[at - CKW_INPUTS];
}

/* Returns their product, which wraps. */
static int64_t ckw_read_numbers(const ${name}_network *self, int list, int64_t *numbers) {
    uint64_t product = 1;
    int at;
    for (at = 0; at < CKW_LENGTH(list); at++) product *= (uint64_t)(numbers[at] = self->values[CKW_ITEM(list, at)]);
    return (int64_t)product;
}

/* The group is the same throughout a plan, so that a run meets none that `create` has not. */
static ckw_status ckw_lay_out_call(
    const ${name}_network *self, const ckw_command *command, ckw_geometry *geometry, ckw_error *error) {
    int64_t numbers[CKW_MOST_NUMBERS] = {0};
    ckw_read_numbers(self, command->numbers, numbers);
    return ckw_lay_out(&self->device, &ckw_programs[command->index], &self->functions[command->index],
        (cl_uint)numbers[0], numbers + 1, numbers + 4, geometry, error);
}

static ckw_status ckw_call(
    ${name}_network *self, ckw_chain *chain, const ckw_command *command, const ckw_geometry *geometry, ckw_error *error) {
    const ckw_argument *argument = &ckw_arguments[command->arguments];
    const int *buffer = &CKW_ITEM(command->buffers, 0);
    const cl_kernel kernel = self->functions[command->index].kernel;
    cl_uint position;
    for (position = 0; argument->kind != CKW_END; position++, argument++) {
        if (argument->kind == CKW_MEMORY) {
            CKW_CL(clSetKernelArg(kernel, position, sizeof(cl_mem), &self->buffers[*buffer++]));
        } else {
            const uint64_t base = argument->kind == CKW_OFFSET ? (uint64_t)self->offsets[*buffer++] : 0;
            const ckw_number number = ckw_pack(base + (uint64_t)self->values[argument->value], (size_t)argument->size);
            CKW_CL(clSetKernelArg(kernel, position, (size_t)argument->size, &number));
        }
    }
    return ckw_launch(chain, kernel, geometry, error);
}

static ckw_status ckw_fill_part(${name}_network *self, ckw_chain *chain, int buffer, const int64_t *numbers, ckw_error *error) {
    ckw_view view;
    ckw_tensor tensor;
    memset(&view, 0, sizeof view);
    view.name = "an array";
    view.itemsize = (int)numbers[0];
    view.rank = (int)numbers[3];
    memcpy(view.shape, numbers + 4, (size_t)view.rank * sizeof *numbers);
    view.memory = tensor.memory = self->buffers[buffer];
    tensor.offset = (size_t)(self->offsets[buffer] + numbers[2]);
    tensor.strides = numbers + 4 + view.rank;
    CKW_TRY(ckw_measure(&view, &tensor, error));
    return ckw_fill(chain, &view, (uint64_t)numbers[1], error);
}

static ckw_status ckw_make_image(const ckw_device *device, const int64_t *numbers, cl_mem *image, ckw_error *error) {
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc shape;
    size_t widest, tallest;
    cl_int code;
    CKW_CL(clGetDeviceInfo(device->id, CL_DEVICE_IMAGE2D_MAX_WIDTH, CKW_INTO(widest)));
    CKW_CL(clGetDeviceInfo(device->id, CL_DEVICE_IMAGE2D_MAX_HEIGHT, CKW_INTO(tallest)));
    if ((size_t)numbers[1] > widest || (size_t)numbers[2] > tallest)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "the weights need an image of %lldx%lld texels, but the device "
            "allows %lldx%lld", (long long)numbers[1], (long long)numbers[2], (long long)widest, (long long)tallest);
    if (numbers[0] == 2) format.image_channel_data_type = CL_HALF_FLOAT;
    memset(&shape, 0, sizeof shape);
    shape.image_type = CL_MEM_OBJECT_IMAGE2D;
    shape.image_width = (size_t)numbers[1];
    shape.image_height = (size_t)numbers[2];
    *image = clCreateImage(device->context, CL_MEM_READ_WRITE, &format, &shape, NULL, &code);
    return ckw_opencl(code, "clCreateImage", error);
}

static ckw_status ckw_clear(ckw_chain *chain, cl_mem memory, int64_t bytes, ckw_error *error) {
    const char zero = 0;
    return bytes ? CKW_ENQUEUE(chain, clEnqueueFillBuffer, memory, &zero, 1, 0, (size_t)bytes) : CKW_OK;
}

static ckw_status ckw_perform(${name}_network *self, ckw_chain *chain, int list, ckw_weights *weights, ckw_error *error) {
    int at;
    for (at = 0; at < CKW_LENGTH(list); at++) {
        const ckw_command *command = &ckw_commands[CKW_ITEM(list, at)];
        int64_t numbers[CKW_MOST_NUMBERS] = {0};
        cl_mem *memory;
        if (command->kind == CKW_CALL) {
            ckw_geometry geometry;
            CKW_TRY(ckw_lay_out_call(self, command, &geometry, error));
            CKW_TRY(ckw_call(self, chain, command, &geometry, error));
            continue;
        }
        memory = &self->buffers[command->index];
        ckw_read_numbers(self, command->numbers, numbers);
        if (command->kind == CKW_FILL) {
            CKW_TRY(ckw_fill_part(self, chain, command->index, numbers, error));
        } else if (command->kind == CKW_IMAGE) {
            CKW_TRY(ckw_make_image(&self->device, numbers, memory, error));
        } else if (command->kind == CKW_RELEASE) {
            CKW_CL(clFinish(chain->queue));
            ckw_free(memory);
        } else {
            CKW_TRY(ckw_allocate(&self->device, (uint64_t)numbers[0], memory, error));
            if (command->kind == CKW_LOAD) CKW_TRY(ckw_load(weights, chain->queue, *memory, numbers, error));
        }
    }
    return CKW_OK;
}

/* One that has to grow doubles, or else a growing sequence would allocate at each step. */
static ckw_status ckw_reserve_temporaries(${name}_network *self, const ckw_plan *plan, ckw_error *error) {
    int at;
    for (at = 0; at < CKW_LENGTH(plan->temporaries); at++) {
        ckw_store *store = &self->temporaries[at];
        int64_t bytes[CKW_MOST_NUMBERS] = {0};
        ckw_read_numbers(self, CKW_ITEM(plan->temporaries, at), bytes);
        if (bytes[0] > store->bytes && ckw_reserve(&self->device, store, ckw_least(2 * bytes[0], bytes[1]), NULL))
            CKW_TRY(ckw_reserve(&self->device, store, bytes[0], error));
        self->buffers[CKW_FIRST_TEMPORARY + at] = store->memory;
    }
    return CKW_OK;
}
