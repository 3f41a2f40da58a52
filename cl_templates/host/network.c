// An exported network. It follows queues.c.

//: network
/* ---- The network, as data ---- */

/* Buffers are numbered: the inputs, the outputs, then our own. */
enum { CKW_PORTS = ${name}_input_count + ${name}_output_count, CKW_BUFFERS = $buffer_count };
enum { CKW_PROGRAMS = $program_count, CKW_CHECKS = $check_count, CKW_KEPT_FAULTS = $kept_faults };
enum { CKW_END, CKW_MEMORY, CKW_OFFSET, CKW_NUMBER, CKW_ALLOCATE, CKW_IMAGE, CKW_LOAD, CKW_RELEASE, CKW_FILL, CKW_CALL };

/* An offset is `bits` past that of its buffer's tensor. */
typedef struct ckw_argument {
    int kind, buffer;
    size_t size;
    uint64_t bits;
} ckw_argument;

typedef struct ckw_command {
    int kind, index; /* of a buffer, or for a call of a program */
    /* To allocate: bytes. To load: bytes, and the CRC-32 of all weights so far. To call: axes, then work-items on
       three. To fill: an element's size and bits, the offset, the rank, then extents and strides. For an
       image: an element's size, then texels across and down. */
    const int64_t *numbers;
    const ckw_argument *arguments;
} ckw_command;

$tables

/* ---- The weights file ---- */

enum { CKW_CHUNK = 1 << 20 };

typedef struct ckw_weights {
    FILE *file;
    const char *path;
    uint32_t crc, table[8][256];
    unsigned char chunk[CKW_CHUNK];
} ckw_weights;

static uint64_t ckw_little_endian(const unsigned char *bytes, int count) {
    uint64_t value = 0;
    while (count--) value = value << 8 | bytes[count];
    return value;
}

static void ckw_make_crc_table(uint32_t table[8][256]) {
    uint32_t byte, crc;
    int bit;
    for (byte = 0; byte < 256; byte++)
        for (crc = byte, bit = 1; bit <= 64; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
            if (bit % 8 == 0) table[bit / 8 - 1][byte] = crc;
        }
}

static void ckw_add_to_crc(ckw_weights *weights, size_t size) {
    uint32_t (*table)[256] = weights->table, crc = ~weights->crc;
    const unsigned char *at = weights->chunk;
    for (; size >= 8; size -= 8, at += 8)
        crc = table[7][(crc ^ at[0]) & 255] ^ table[6][(crc >> 8 ^ at[1]) & 255] ^ table[5][(crc >> 16 ^ at[2]) & 255]
            ^ table[4][crc >> 24 ^ at[3]] ^ table[3][at[4]] ^ table[2][at[5]] ^ table[1][at[6]] ^ table[0][at[7]];
    for (; size; size--, at++) crc = crc >> 8 ^ table[0][(crc ^ *at) & 255];
    weights->crc = ~crc;
}

static ckw_status ckw_bad_weights(const ckw_weights *weights, const char *problem, ckw_error *error) {
    return ckw_fail(error, CKW_BAD_WEIGHTS, "the weights file %s %s", weights->path, problem);
}

static ckw_status ckw_open_weights(ckw_weights *weights, ckw_error *error) {
    unsigned char header[24];
    if (!(weights->file = fopen(weights->path, "rb"))) return ckw_bad_weights(weights, "cannot be opened", error);
    if (fread(header, 1, sizeof header, weights->file) != sizeof header || memcmp(header, "$magic", 8))
        return ckw_bad_weights(weights, "does not start as a weights file does", error);
    if (ckw_little_endian(header + 8, 4) != $weights_version)
        return ckw_bad_weights(weights, "is of another version than $weights_version", error);
    if (ckw_little_endian(header + 12, 4) != UINT64_C($weights_crc)
        || ckw_little_endian(header + 16, 8) != UINT64_C($weights_bytes))
        return ckw_bad_weights(weights, "belongs to another export", error);
    ckw_make_crc_table(weights->table);
    return CKW_OK;
}

static ckw_status ckw_load(
    ckw_weights *weights, cl_command_queue queue, cl_mem memory, const int64_t *numbers, ckw_error *error) {
    int64_t done;
    for (done = 0; done < numbers[0]; done += CKW_CHUNK) {
        const size_t size = (size_t)ckw_least(numbers[0] - done, CKW_CHUNK);
        if (fread(weights->chunk, 1, size, weights->file) != size) return ckw_bad_weights(weights, "is cut short", error);
        ckw_add_to_crc(weights, size);
        CKW_CL(clEnqueueWriteBuffer(queue, memory, CL_TRUE, (size_t)done, size, weights->chunk, 0, NULL, NULL));
    }
    return weights->crc == numbers[1] ? CKW_OK : ckw_bad_weights(weights, "is damaged: its checksum is wrong", error);
}

/* ---- Running ---- */

struct ${name}_network {
    ckw_device device;
    ckw_function functions[CKW_PROGRAMS + 1];
    cl_mem buffers[CKW_BUFFERS + 1];
    int64_t offsets[CKW_BUFFERS + 1];
    ckw_view ports[CKW_PORTS + 1];
    cl_command_queue queue; /* for loading, and for reading faults */
    ckw_history history;
};

static ckw_status ckw_call(${name}_network *self, ckw_chain *chain, const ckw_command *command, ckw_error *error) {
    const ckw_function *function = &self->functions[command->index];
    const ckw_argument *argument = command->arguments;
    ckw_geometry geometry;
    cl_uint position;
    CKW_TRY(ckw_lay_out(&self->device, &ckw_programs[command->index], function, (cl_uint)command->numbers[0],
        command->numbers + 1, &geometry, error));
    for (position = 0; argument->kind != CKW_END; position++, argument++) {
        const uint64_t base = argument->kind == CKW_OFFSET ? (uint64_t)self->offsets[argument->buffer] : 0;
        const ckw_number number = ckw_pack(base + argument->bits, argument->size);
        if (argument->kind == CKW_MEMORY)
            CKW_CL(clSetKernelArg(function->kernel, position, sizeof(cl_mem), &self->buffers[argument->buffer]));
        else
            CKW_CL(clSetKernelArg(function->kernel, position, argument->size, &number));
    }
    return ckw_launch(chain, function->kernel, &geometry, error);
}

static ckw_status ckw_fill_part(${name}_network *self, ckw_chain *chain, const ckw_command *command, ckw_error *error) {
    const int64_t *numbers = command->numbers;
    ckw_view view;
    ckw_tensor tensor;
    memset(&view, 0, sizeof view);
    view.name = "an array";
    view.itemsize = (int)numbers[0];
    view.rank = (int)numbers[3];
    memcpy(view.shape, numbers + 4, (size_t)view.rank * sizeof *numbers);
    view.memory = tensor.memory = self->buffers[command->index];
    tensor.offset = (size_t)(self->offsets[command->index] + numbers[2]);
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

static ckw_status ckw_perform(
    ${name}_network *self, ckw_chain *chain, const ckw_command *command, ckw_weights *weights, ckw_error *error) {
    for (; command->kind != CKW_END; command++) {
        cl_mem *memory = command->kind == CKW_CALL ? NULL : &self->buffers[command->index];
        if (command->kind == CKW_CALL) {
            CKW_TRY(ckw_call(self, chain, command, error));
        } else if (command->kind == CKW_FILL) {
            CKW_TRY(ckw_fill_part(self, chain, command, error));
        } else if (command->kind == CKW_IMAGE) {
            CKW_TRY(ckw_make_image(&self->device, command->numbers, memory, error));
        } else if (command->kind == CKW_RELEASE) {
            CKW_CL(clFinish(chain->queue));
            if (*memory) clReleaseMemObject(*memory);
            *memory = NULL;
        } else {
            CKW_TRY(ckw_allocate(&self->device, (uint64_t)command->numbers[0], memory, error));
            if (command->kind == CKW_LOAD) CKW_TRY(ckw_load(weights, chain->queue, *memory, command->numbers, error));
        }
    }
    return CKW_OK;
}

static ckw_status ckw_set_up(${name}_network *self, ckw_weights *weights, ckw_error *error) {
    ckw_chain chain;
    cl_int code;
    int at;
    CKW_TRY(ckw_open_weights(weights, error));
    for (at = 0; at < CKW_PROGRAMS; at++) CKW_TRY(ckw_check_program(&self->device, &ckw_programs[at], error));
    for (at = 0; at < CKW_PROGRAMS; at++)
        CKW_TRY(ckw_build(&self->device, &ckw_programs[at], &self->functions[at], error));
    self->queue = clCreateCommandQueue(self->device.context, self->device.id, 0, &code);
    CKW_TRY(ckw_opencl(code, "clCreateCommandQueue", error));
    CKW_TRY(ckw_begin(&chain, &self->device, NULL, self->queue, 0, NULL, error));
    CKW_TRY(ckw_end(&chain, ckw_perform(self, &chain, ckw_setup, weights, error), NULL, error));
    CKW_CL(clFinish(self->queue));
    return fgetc(weights->file) == EOF ? CKW_OK : ckw_bad_weights(weights, "is longer than its header says", error);
}

ckw_status ${name}_create(
    cl_context context, cl_device_id device, const char *weights_path, ${name}_network **network, ckw_error *error) {
    ${name}_network *self;
    ckw_weights *weights;
    ckw_status status;
    if (network) *network = NULL;
    if (!network || !weights_path)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the weights' path or the place for the network is NULL");
    self = (${name}_network *)calloc(1, sizeof *self);
    weights = (ckw_weights *)calloc(1, sizeof *weights);
    if (!self || !weights) {
        free(self);
        free(weights);
        return ckw_no_memory(error);
    }
    weights->path = weights_path;
    status = ckw_open_device(&self->device, context, device, error);
    if (status == CKW_OK) status = ckw_set_up(self, weights, error);
    if (weights->file) fclose(weights->file);
    free(weights);
    if (status == CKW_OK) *network = self;
    else ${name}_release(self);
    return status;
}

ckw_status ${name}_run(${name}_network *network, cl_command_queue queue, const ckw_tensor *inputs,
    const ckw_tensor *outputs, cl_uint wait_count, const cl_event *wait_list, cl_event *event, ckw_error *error) {
    ckw_chain chain;
    int at;
    if (!network || (${name}_input_count > 0 && !inputs) || (${name}_output_count > 0 && !outputs))
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the network, its inputs or its outputs are NULL");
    for (at = 0; at < CKW_PORTS; at++) {
        const int is_input = at < ${name}_input_count, index = is_input ? at : at - ${name}_input_count;
        const ckw_port *port = (is_input ? ${name}_inputs : ${name}_outputs) + index;
        const ckw_tensor *tensor = (is_input ? inputs : outputs) + index;
        ckw_view *view = &network->ports[at];
        memset(view, 0, sizeof *view);
        view->name = port->name;
        view->access = ckw_port_access[at];
        view->itemsize = ckw_port_itemsizes[at];
        view->rank = 1;
        view->shape[0] = (int64_t)port->bytes / view->itemsize;
        if (tensor->strides) return ckw_fail(error, CKW_BAD_ARGUMENT, "the strides of '%s' must be NULL", port->name);
        CKW_TRY(ckw_place(&network->device, view, tensor, error));
        if (!ckw_starts_aligned(view))
            return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' must start at a multiple of %d bytes", port->name, CKW_ALIGNMENT);
        network->buffers[at] = view->memory;
        network->offsets[at] = view->offset;
    }
    CKW_TRY(ckw_check_overlaps(network->ports, CKW_PORTS, error));
    CKW_TRY(ckw_begin(&chain, &network->device, &network->history, queue, wait_count, wait_list, error));
    return ckw_end(&chain, ckw_perform(network, &chain, ckw_steps, NULL, error), event, error);
}

ckw_status ${name}_finish(${name}_network *network, ckw_error *error) {
    cl_int faults[CKW_CHECKS + 1], zeros[CKW_CHECKS + 1] = {0};
    const size_t size = CKW_CHECKS * sizeof(cl_int);
    int at;
    if (!network) return ckw_fail(error, CKW_BAD_ARGUMENT, "the network is NULL");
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

void ${name}_release(${name}_network *network) {
    int at;
    if (!network) return;
    if (network->queue) {
        clFinish(network->queue);
        clReleaseCommandQueue(network->queue);
    }
    for (at = 0; at < CKW_PROGRAMS; at++)
        if (network->functions[at].kernel) clReleaseKernel(network->functions[at].kernel);
    for (at = CKW_PORTS; at < CKW_BUFFERS; at++)
        if (network->buffers[at]) clReleaseMemObject(network->buffers[at]);
    ckw_forget(&network->history);
    if (network->device.context) clReleaseContext(network->device.context);
    free(network);
}
