// What the C of every export starts with. All of it is static, so any number of exports link into one program.

//: support
/* Written by ckw export. To change it, export again. */
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif
#include "$name.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CKW_MAX_RANK $max_rank
#define CKW_ALIGNMENT $alignment
#define CKW_SIZE_LIMIT INT64_C($size_limit)
#define CKW_MAX_GROUPS INT64_C($max_groups)
#define CKW_TRY(call) do { const ckw_status ckw_tried = (call); if (ckw_tried != CKW_OK) return ckw_tried; } while (0)
#define CKW_CL(call) CKW_TRY(ckw_opencl((call), #call, error))
#define CKW_INTO(value) sizeof(value), &(value), NULL

static ckw_status ckw_fail(ckw_error *error, ckw_status status, const char *format, ...) {
    if (error) {
        va_list values;
        va_start(values, format);
        vsnprintf(error->text, sizeof error->text, format, values);
        va_end(values);
        error->status = status;
        error->opencl_code = CL_SUCCESS;
    }
    return status;
}

static ckw_status ckw_opencl(cl_int code, const char *call, ckw_error *error) {
    const int full =
        code == CL_OUT_OF_HOST_MEMORY || code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_INVALID_BUFFER_SIZE;
    const ckw_status status = full ? CKW_OUT_OF_MEMORY : CKW_OPENCL_FAILED;
    if (code == CL_SUCCESS) return CKW_OK;
    ckw_fail(error, status, "%.*s gave the OpenCL error %d", (int)strcspn(call, "("), call, (int)code);
    if (error) error->opencl_code = code;
    return status;
}

static ckw_status ckw_no_memory(ckw_error *error) { return ckw_fail(error, CKW_OUT_OF_MEMORY, "out of host memory"); }
static int64_t ckw_least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t ckw_most(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t ckw_magnitude(int64_t a) { return a < 0 ? -a : a; }

/* ---- Devices ---- */

typedef struct ckw_device {
    cl_context context;
    cl_device_id id;
    int is_cpu, cuda_arch, fp64, int64_atomics, exact_division, needs_cbs;
    cl_bool images;
    cl_uint compute_units;
    cl_ulong local_bytes, largest_buffer;
    size_t max_group, axis_limits[16];
} ckw_device;

static ckw_status ckw_read_extensions(ckw_device *device, ckw_error *error) {
    size_t size = 0;
    char *text;
    cl_int code;
    cl_uint major = 0, minor = 0;
    int is_nvidia;
    CKW_CL(clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, 0, NULL, &size));
    if (!(text = (char *)calloc(size + 1, 1))) return ckw_no_memory(error);
    code = clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, size, text, NULL);
    device->fp64 = strstr(text, "cl_khr_fp64") != NULL;
    device->int64_atomics = strstr(text, "cl_khr_int64_base_atomics") && strstr(text, "cl_khr_int64_extended_atomics");
    is_nvidia = strstr(text, "cl_nv_device_attribute_query") != NULL;
    free(text);
    CKW_TRY(ckw_opencl(code, "clGetDeviceInfo", error));
    if (is_nvidia) {
        CKW_CL(clGetDeviceInfo(device->id, 0x4000 /* COMPUTE_CAPABILITY_MAJOR_NV */, CKW_INTO(major)));
        CKW_CL(clGetDeviceInfo(device->id, 0x4001 /* COMPUTE_CAPABILITY_MINOR_NV */, CKW_INTO(minor)));
    }
    device->cuda_arch = (int)(10 * major + minor);
    return CKW_OK;
}

/* `device` starts as zeros. */
static ckw_status ckw_open_device(ckw_device *device, cl_context context, cl_device_id id, ckw_error *error) {
    cl_device_type type;
    cl_device_fp_config rounding;
    cl_platform_id platform;
    char platform_name[1024], driver[1024];
    if (!context || !id) return ckw_fail(error, CKW_BAD_ARGUMENT, "the context or the device is NULL");
    CKW_CL(clRetainContext(context));
    device->context = context;
    device->id = id;
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_TYPE, CKW_INTO(type)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_SINGLE_FP_CONFIG, CKW_INTO(rounding)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_IMAGE_SUPPORT, CKW_INTO(device->images)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_COMPUTE_UNITS, CKW_INTO(device->compute_units)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_LOCAL_MEM_SIZE, CKW_INTO(device->local_bytes)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, CKW_INTO(device->largest_buffer)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, CKW_INTO(device->max_group)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, CKW_INTO(device->axis_limits)));
    CKW_CL(clGetDeviceInfo(id, CL_DRIVER_VERSION, CKW_INTO(driver)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_PLATFORM, CKW_INTO(platform)));
    CKW_CL(clGetPlatformInfo(platform, CL_PLATFORM_NAME, CKW_INTO(platform_name)));
    CKW_TRY(ckw_read_extensions(device, error));
    device->is_cpu = (type & CL_DEVICE_TYPE_CPU) != 0;
    device->exact_division = (rounding & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    device->needs_cbs = !strcmp(platform_name, "Portable Computing Language") && atoi(driver) >= 4;
    /* Hopper's driver reports less than the second build opens up. */
    if (device->cuda_arch == $hopper) device->local_bytes = $hopper_local_bytes;
    return CKW_OK;
}

static ckw_status ckw_allocate(const ckw_device *device, uint64_t bytes, cl_mem *memory, ckw_error *error) {
    /* With this flag PoCL allocates, or fails, now. Without it, it crashes if it cannot allocate at a launch. */
    const cl_mem_flags flags = CL_MEM_READ_WRITE | (device->is_cpu ? CL_MEM_ALLOC_HOST_PTR : 0);
    cl_int code = CL_SUCCESS;
    if (bytes > device->largest_buffer || bytes != (size_t)bytes)
        return ckw_fail(error, CKW_OUT_OF_MEMORY, "a buffer of %llu bytes is needed, but the device allows %llu",
            (unsigned long long)bytes, (unsigned long long)device->largest_buffer);
    *memory = bytes ? clCreateBuffer(device->context, flags, (size_t)bytes, NULL, &code) : NULL;
    return ckw_opencl(code, "clCreateBuffer", error);
}

/* ---- Programs ---- */

typedef struct ckw_program {
    const char *entry, *options;
    const char *const *lines; /* These two lists end with NULL. */
    const char *const *edits; /* old and new text in turn, for the second build */
    int fp64, int64_atomics, images, exact_division, barriers, least_arch, most_arch;
    int64_t local_bytes, extra_items, scratch_bytes_per_group;
    int64_t group[3]; /* zeros if any group will do */
} ckw_program;

typedef struct ckw_function {
    cl_kernel kernel;
    size_t max_group;
} ckw_function;

static ckw_status ckw_check_program(const ckw_device *device, const ckw_program *program, ckw_error *error) {
    const int64_t *group = program->group;
    const char *method = getenv("POCL_WORK_GROUP_METHOD");
    const char *lacking = program->fp64 && !device->fp64 ? "cl_khr_fp64"
        : program->int64_atomics && !device->int64_atomics ? "64-bit atomics"
        : program->images && !device->images ? "images"
        : program->exact_division && !device->exact_division ? "correctly rounded division" : NULL;
    int axis, fits = group[0] * group[1] * group[2] + program->extra_items <= (int64_t)device->max_group;
    for (axis = 0; axis < 3; axis++) fits &= group[axis] <= (int64_t)device->axis_limits[axis];
    if (program->least_arch && (device->cuda_arch < program->least_arch || device->cuda_arch > program->most_arch))
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs an NVIDIA GPU of compute capability %d%s; export it "
            "for another target", program->entry, program->least_arch,
            program->most_arch > program->least_arch ? " or later" : "");
    if (lacking)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs %s, which the device lacks", program->entry, lacking);
    if (!fits)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs a work-group of %dx%dx%d, which the device does not "
            "allow", program->entry, (int)group[0], (int)group[1], (int)group[2]);
    if ((cl_ulong)program->local_bytes > device->local_bytes)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs %lld bytes of local memory, but the device has %lld",
            program->entry, (long long)program->local_bytes, (long long)device->local_bytes);
    if (program->barriers && device->needs_cbs && !(method && !strcmp(method, "cbs")))
        return ckw_fail(error, CKW_UNSAFE_DRIVER, "%s has barriers, which PoCL 4 and later can miscompile; set "
            "POCL_WORK_GROUP_METHOD=cbs in the environment", program->entry);
    return CKW_OK;
}

static ckw_status ckw_compile(const ckw_device *device, const ckw_program *program, cl_program built, ckw_error *error) {
    char options[512], *log;
    size_t size = 0;
    cl_int code;
    /* Clang would warn, on stderr, of each vector that is wider than the CPU's registers. */
    snprintf(options, sizeof options, "%s%s", program->options, device->is_cpu ? " -w" : "");
    code = clBuildProgram(built, 1, &device->id, options, NULL, NULL);
    if (code != CL_BUILD_PROGRAM_FAILURE) return ckw_opencl(code, "clBuildProgram", error);
    clGetProgramBuildInfo(built, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    if ((log = (char *)calloc(size + 1, 1)) != NULL)
        clGetProgramBuildInfo(built, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    ckw_fail(error, CKW_BUILD_FAILED, "the driver could not build %s: %s", program->entry, log ? log : "");
    if (error) error->opencl_code = code;
    free(log);
    return CKW_BUILD_FAILED;
}

/* The caller frees `*text`, even after a failure. */
static ckw_status ckw_read_ptx(const ckw_device *device, cl_program built, char **text, ckw_error *error) {
    enum { most = 256 };
    cl_device_id devices[most];
    size_t sizes[most], bytes = 0, at = 0;
    char *binaries[most] = {NULL};
    CKW_CL(clGetProgramInfo(built, CL_PROGRAM_DEVICES, sizeof devices, devices, &bytes));
    while (at + 1 < bytes / sizeof devices[0] && devices[at] != device->id) at++;
    CKW_CL(clGetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL));
    if (!(*text = binaries[at] = (char *)calloc(sizes[at] + 1, 1))) return ckw_no_memory(error);
    CKW_CL(clGetProgramInfo(built, CL_PROGRAM_BINARIES, bytes, binaries, NULL));
    return CKW_OK;
}

static ckw_status ckw_replace(char **text, const char *old_text, const char *new_text, ckw_error *error) {
    const size_t old_length = strlen(old_text), new_length = strlen(new_text);
    const char *from, *found;
    char *edited, *to;
    size_t count = 0;
    for (from = *text; (found = strstr(from, old_text)) != NULL; from = found + old_length) count++;
    if (!count) return ckw_fail(error, CKW_BUILD_FAILED, "the driver gave no PTX with \"%s\" in it", old_text);
    if (!(to = edited = (char *)malloc(strlen(*text) + count * new_length + 1))) return ckw_no_memory(error);
    for (from = *text; (found = strstr(from, old_text)) != NULL; from = found + old_length) {
        memcpy(to, from, (size_t)(found - from));
        to += found - from;
        memcpy(to, new_text, new_length);
        to += new_length;
    }
    memcpy(to, from, strlen(from) + 1);
    free(*text);
    *text = edited;
    return CKW_OK;
}

/* The caller releases `*built` and frees `*ptx`, even after a failure. */
static ckw_status ckw_build_program(
    const ckw_device *device, const ckw_program *program, cl_program *built, char **ptx, ckw_error *error) {
    const char *const *edit = program->edits;
    const unsigned char *binary;
    size_t size;
    cl_uint count = 0;
    cl_int code;
    while (program->lines[count]) count++;
    *built = clCreateProgramWithSource(device->context, count, (const char **)program->lines, NULL, &code);
    CKW_TRY(ckw_opencl(code, "clCreateProgramWithSource", error));
    CKW_TRY(ckw_compile(device, program, *built, error));
    if (!edit) return CKW_OK;
    /* No option selects Hopper's own instructions. They are uncovered in the PTX, as is the entry's very name. */
    CKW_TRY(ckw_read_ptx(device, *built, ptx, error));
    for (; *edit; edit += 2) CKW_TRY(ckw_replace(ptx, edit[0], edit[1], error));
    clReleaseProgram(*built);
    binary = (const unsigned char *)*ptx;
    size = strlen(*ptx) + 1;
    *built = clCreateProgramWithBinary(device->context, 1, &device->id, &size, &binary, NULL, &code);
    CKW_TRY(ckw_opencl(code, "clCreateProgramWithBinary", error));
    return ckw_compile(device, program, *built, error);
}

/* Does nothing if `function` is already built. */
static ckw_status ckw_build(
    const ckw_device *device, const ckw_program *program, ckw_function *function, ckw_error *error) {
    cl_program built = NULL;
    cl_kernel kernel = NULL;
    char *ptx = NULL;
    cl_int code = CL_SUCCESS;
    ckw_status status;
    if (function->kernel) return CKW_OK;
    CKW_TRY(ckw_check_program(device, program, error));
    status = ckw_build_program(device, program, &built, &ptx, error);
    if (status == CKW_OK) kernel = clCreateKernel(built, program->entry, &code);
    if (kernel)
        code = clGetKernelWorkGroupInfo(kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE, CKW_INTO(function->max_group));
    if (status == CKW_OK) status = ckw_opencl(code, "clCreateKernel", error);
    /* NVIDIA reports 256 for kernels that run with more, and refuses the launch of one that cannot. */
    if (status == CKW_OK && !device->cuda_arch
        && program->group[0] * program->group[1] * program->group[2] > (int64_t)function->max_group)
        status = ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "as built for this device, %s allows work-groups of only %d "
            "items", program->entry, (int)function->max_group);
    if (status == CKW_OK) function->kernel = kernel;
    else if (kernel) clReleaseKernel(kernel);
    if (built) clReleaseProgram(built);
    free(ptx);
    return status;
}

typedef union ckw_number {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
} ckw_number;

/* The low `size` bytes of `bits`, at the start of the union. */
static ckw_number ckw_pack(uint64_t bits, size_t size) {
    ckw_number number;
    number.u64 = bits;
    if (size == 1) number.u8 = (uint8_t)bits;
    if (size == 2) number.u16 = (uint16_t)bits;
    if (size == 4) number.u32 = (uint32_t)bits;
    return number;
}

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
    /* One warp along the first axis coalesces accesses. Beyond that, a squarer group shares more data. */
    for (turn = 0; turn < 4; turn++) {
        int64_t size = 1;
        axis = turn == 3 ? 2 : turn % 2;
        while (size < items[axis]) size *= 2;
        size = ckw_least(ckw_least(size, turn ? budget : 32), (int64_t)device->axis_limits[axis]);
        group[axis] = ckw_least(size, budget * group[axis] / (group[0] * group[1] * group[2]));
    }
}

/* `items` has three counts from 1 to CKW_SIZE_LIMIT, of which the kernel uses `axes`. */
static ckw_status ckw_lay_out(const ckw_device *device, const ckw_program *program, const ckw_function *function,
    cl_uint axes, const int64_t *items, ckw_geometry *geometry, ckw_error *error) {
    int64_t group[3];
    int axis;
    memcpy(group, program->group, sizeof group);
    if (!group[0]) ckw_choose_group(device, (int64_t)function->max_group, items, group);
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

/* ---- Tensors ---- */

enum { CKW_READ = 1, CKW_WRITTEN = 2 };

typedef struct ckw_view {
    const char *name;
    int access, is_image, itemsize, rank;
    int64_t shape[CKW_MAX_RANK];
    /* ckw_place sets the rest. `low` is the lowest element's position, and `high` one past the highest's. */
    cl_mem memory;
    int64_t strides[CKW_MAX_RANK], offset, size, low, high;
    /* The buffer that the memory is part of, or NULL for the host's memory, and its first byte there. */
    cl_mem space;
    uint64_t start;
} ckw_view;

/* Sets the strides and bounds. A stride that does not matter gets its most convenient value. */
static ckw_status ckw_measure(ckw_view *view, const ckw_tensor *tensor, ckw_error *error) {
    const int64_t *shape = view->shape;
    int64_t *strides = view->strides, dense = 1;
    int axis, fits = (int64_t)tensor->offset >= 0 && (int64_t)tensor->offset <= CKW_SIZE_LIMIT;
    view->size = 1;
    for (axis = 0; axis < view->rank; axis++) {
        if (shape[axis] < 0)
            return ckw_fail(error, CKW_PRECONDITION_FAILED, "'%s' would have an extent of %lld on axis %d", view->name,
                (long long)shape[axis], axis);
        if (shape[axis] == 0) view->size = 0;
        fits &= shape[axis] <= CKW_SIZE_LIMIT;
    }
    view->low = view->offset = fits && view->size ? (int64_t)tensor->offset : 0;
    view->high = view->low + view->size;
    for (axis = view->rank - 1; axis >= 0 && fits; axis--) {
        const int matters = view->size && shape[axis] > 1;
        strides[axis] = !matters ? axis == view->rank - 1 : tensor->strides ? tensor->strides[axis] : dense;
        if (!matters) continue;
        fits = dense <= CKW_SIZE_LIMIT / shape[axis] && strides[axis] >= -CKW_SIZE_LIMIT
            && ckw_magnitude(strides[axis]) <= CKW_SIZE_LIMIT / (shape[axis] - 1);
        if (!fits) break;
        dense *= shape[axis];
        *(strides[axis] < 0 ? &view->low : &view->high) += (shape[axis] - 1) * strides[axis];
    }
    if (!fits || view->high > CKW_SIZE_LIMIT)
        return ckw_fail(error, CKW_TOO_LARGE, "'%s' passes the limit of %lld elements", view->name,
            (long long)CKW_SIZE_LIMIT);
    view->size *= dense;
    axis = view->rank - 2;
    if (axis >= 1 && shape[axis] == 1) strides[axis] = strides[axis - 1];
    else if (axis >= 1 && shape[axis - 1] == 1) strides[axis - 1] = shape[axis] * strides[axis];
    return CKW_OK;
}

static ckw_status ckw_check_image(const ckw_view *view, const ckw_tensor *tensor, ckw_error *error) {
    const int64_t lanes = view->shape[view->rank - 1], rows = view->size / lanes;
    cl_image_format format;
    size_t width, height;
    CKW_CL(clGetImageInfo(view->memory, CL_IMAGE_FORMAT, CKW_INTO(format)));
    CKW_CL(clGetImageInfo(view->memory, CL_IMAGE_WIDTH, CKW_INTO(width)));
    CKW_CL(clGetImageInfo(view->memory, CL_IMAGE_HEIGHT, CKW_INTO(height)));
    if (tensor->offset || tensor->strides || format.image_channel_order != CL_RGBA
        || format.image_channel_data_type != (cl_channel_type)(view->itemsize == 2 ? CL_HALF_FLOAT : CL_FLOAT)
        || (int64_t)width != (lanes + 3) / 4 || (int64_t)height != rows)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' must be an RGBA image of %lldx%lld %s texels, with no offset or "
            "strides", view->name, (long long)(lanes + 3) / 4, (long long)rows, view->itemsize == 2 ? "half" : "float");
    return CKW_OK;
}

static ckw_status ckw_locate(ckw_view *view, ckw_error *error) {
    cl_mem parent;
    cl_mem_flags flags;
    size_t start;
    void *address;
    for (view->space = view->memory;; view->space = parent) {
        CKW_CL(clGetMemObjectInfo(view->space, CL_MEM_ASSOCIATED_MEMOBJECT, CKW_INTO(parent)));
        if (!parent) break;
        CKW_CL(clGetMemObjectInfo(view->space, CL_MEM_OFFSET, CKW_INTO(start)));
        view->start += start;
    }
    CKW_CL(clGetMemObjectInfo(view->space, CL_MEM_FLAGS, CKW_INTO(flags)));
    if (flags & CL_MEM_USE_HOST_PTR) {
        CKW_CL(clGetMemObjectInfo(view->space, CL_MEM_HOST_PTR, CKW_INTO(address)));
        view->space = NULL;
        view->start += (uintptr_t)address;
    }
    if (view->start % (uint64_t)view->itemsize)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the address of '%s' must be a multiple of %d", view->name,
            view->itemsize);
    return CKW_OK;
}

/* Completes a view that has its shape, and checks it against its memory. */
static ckw_status ckw_place(const ckw_device *device, ckw_view *view, const ckw_tensor *tensor, ckw_error *error) {
    cl_context context;
    cl_mem_object_type type;
    cl_mem_flags flags;
    size_t bytes;
    CKW_TRY(ckw_measure(view, tensor, error));
    view->memory = view->size || view->is_image ? tensor->memory : NULL;
    if (!view->size) return CKW_OK;
    if (!view->memory) return ckw_fail(error, CKW_BAD_ARGUMENT, "the memory of '%s' is NULL", view->name);
    CKW_CL(clGetMemObjectInfo(view->memory, CL_MEM_CONTEXT, CKW_INTO(context)));
    CKW_CL(clGetMemObjectInfo(view->memory, CL_MEM_TYPE, CKW_INTO(type)));
    CKW_CL(clGetMemObjectInfo(view->memory, CL_MEM_FLAGS, CKW_INTO(flags)));
    CKW_CL(clGetMemObjectInfo(view->memory, CL_MEM_SIZE, CKW_INTO(bytes)));
    if (context != device->context)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' belongs to another context", view->name);
    if (type != (cl_mem_object_type)(view->is_image ? CL_MEM_OBJECT_IMAGE2D : CL_MEM_OBJECT_BUFFER))
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' must be a %s", view->name, view->is_image ? "2D image" : "buffer");
    if (view->access & CKW_WRITTEN && flags & CL_MEM_READ_ONLY)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' is written, but its memory is read-only", view->name);
    if (view->access & CKW_READ && flags & CL_MEM_WRITE_ONLY)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' is read, but its memory is write-only", view->name);
    if (view->is_image) {
        CKW_TRY(ckw_check_image(view, tensor, error));
        view->high = ckw_most(view->high, (int64_t)bytes / view->itemsize);
    } else if (view->low < 0 || (uint64_t)(view->high * view->itemsize) > bytes) {
        return ckw_fail(error, CKW_BUFFER_TOO_SMALL, "'%s' reaches from byte %lld to %lld of a buffer that has %llu",
            view->name, (long long)view->low * view->itemsize, (long long)view->high * view->itemsize,
            (unsigned long long)bytes);
    }
    return ckw_locate(view, error);
}

/* A driver may use host memory in place or copy it, so both addresses have to be aligned. */
static int ckw_starts_aligned(const ckw_view *view) {
    return view->start % CKW_ALIGNMENT == 0 && view->offset * view->itemsize % CKW_ALIGNMENT == 0;
}

/* Elements are surely apart if each stride steps over all that the smaller ones reach. */
static int ckw_may_overlap_itself(const ckw_view *view) {
    int axis, other;
    for (axis = 0; axis < view->rank; axis++) {
        const int64_t stride = ckw_magnitude(view->strides[axis]);
        int64_t reach = 0;
        for (other = 0; other < view->rank; other++)
            if (other != axis && ckw_magnitude(view->strides[other]) <= stride)
                reach += (view->shape[other] - 1) * ckw_magnitude(view->strides[other]);
        if (view->shape[axis] > 1 && stride <= reach) return 1;
    }
    return 0;
}

static ckw_status ckw_check_overlaps(const ckw_view *views, int count, ckw_error *error) {
    const ckw_view *a, *b;
    for (a = views; a < views + count; a++) {
        if (!a->size || !(a->access & CKW_WRITTEN)) continue;
        if (ckw_may_overlap_itself(a))
            return ckw_fail(error, CKW_OVERLAP, "'%s' is written, but its strides interleave its elements", a->name);
        for (b = views; b < views + count; b++)
            if (b != a && b->size && b->space == a->space
                && a->start + (uint64_t)(a->low * a->itemsize) < b->start + (uint64_t)(b->high * b->itemsize)
                && b->start + (uint64_t)(b->low * b->itemsize) < a->start + (uint64_t)(a->high * a->itemsize))
                return ckw_fail(error, CKW_OVERLAP, "'%s' is written, and overlaps '%s'", a->name, b->name);
    }
    return CKW_OK;
}

/* ---- Queues ---- */

/* The last command that used memory of our own. The next run that uses it has to follow. */
typedef struct ckw_history {
    cl_command_queue queue;
    cl_event event;
} ckw_history;

static void ckw_forget(ckw_history *history) {
    if (history->event) clReleaseEvent(history->event);
    if (history->queue) clReleaseCommandQueue(history->queue);
    history->event = NULL;
    history->queue = NULL;
}

/* Commands that run one after another, on a queue that is in order or not. */
typedef struct ckw_chain {
    cl_command_queue queue;
    ckw_history *history;
    int in_order;
    cl_uint count;
    const cl_event *after;
    cl_event *joined, last, next;
} ckw_chain;

#define CKW_ENQUEUE(chain, function, ...) \
    ckw_advance(chain, function((chain)->queue, __VA_ARGS__, (chain)->count, (chain)->after, &(chain)->next), #function, error)

static ckw_status ckw_advance(ckw_chain *chain, cl_int code, const char *call, ckw_error *error) {
    CKW_TRY(ckw_opencl(code, call, error));
    if (chain->last) clReleaseEvent(chain->last);
    chain->last = chain->next;
    chain->count = !chain->in_order;
    chain->after = chain->in_order ? NULL : &chain->last;
    return CKW_OK;
}

/* `history` may be NULL. If this succeeds, ckw_end must follow. */
static ckw_status ckw_begin(ckw_chain *chain, const ckw_device *device, ckw_history *history, cl_command_queue queue,
    cl_uint wait_count, const cl_event *wait_list, ckw_error *error) {
    cl_context context;
    cl_device_id id;
    cl_command_queue_properties properties;
    cl_int progress;
    memset(chain, 0, sizeof *chain);
    if (!queue || (wait_count && !wait_list))
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the queue or the wait list is NULL");
    CKW_CL(clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, CKW_INTO(context)));
    CKW_CL(clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, CKW_INTO(id)));
    CKW_CL(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, CKW_INTO(properties)));
    if (context != device->context || id != device->id)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the queue belongs to another context or device");
    chain->queue = queue;
    chain->history = history;
    chain->in_order = !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    chain->count = wait_count;
    chain->after = wait_count ? wait_list : NULL;
    if (!history || !history->event || (chain->in_order && history->queue == queue)) return CKW_OK;
    CKW_CL(clGetEventInfo(history->event, CL_EVENT_COMMAND_EXECUTION_STATUS, CKW_INTO(progress)));
    if (progress <= CL_COMPLETE) return CKW_OK;
    CKW_CL(clFlush(history->queue));
    if (!(chain->joined = (cl_event *)calloc((size_t)wait_count + 1, sizeof(cl_event)))) return ckw_no_memory(error);
    if (wait_count) memcpy(chain->joined, wait_list, wait_count * sizeof(cl_event));
    chain->joined[chain->count++] = history->event;
    chain->after = chain->joined;
    return CKW_OK;
}

/* `status` is that of the commands. */
static ckw_status ckw_end(ckw_chain *chain, ckw_status status, cl_event *event, ckw_error *error) {
    if (status == CKW_OK && !chain->last) {
        const cl_int code = clEnqueueMarkerWithWaitList(chain->queue, chain->count, chain->after, &chain->next);
        status = ckw_advance(chain, code, "clEnqueueMarkerWithWaitList", error);
    }
    free(chain->joined);
    if (chain->last && chain->history) {
        clRetainEvent(chain->last);
        clRetainCommandQueue(chain->queue);
        ckw_forget(chain->history);
        chain->history->event = chain->last;
        chain->history->queue = chain->queue;
    }
    if (status == CKW_OK && event) *event = chain->last;
    else if (chain->last) clReleaseEvent(chain->last);
    return status;
}

static ckw_status ckw_launch(ckw_chain *chain, cl_kernel kernel, const ckw_geometry *geometry, ckw_error *error) {
    return CKW_ENQUEUE(chain, clEnqueueNDRangeKernel, kernel, geometry->axes, NULL, geometry->items, geometry->group);
}

/* Fills a tensor that is not empty and leaves its gaps alone, with one command for each run of neighbours. */
static ckw_status ckw_fill(ckw_chain *chain, const ckw_view *view, uint64_t bits, ckw_error *error) {
    const size_t itemsize = (size_t)view->itemsize;
    const ckw_number pattern = ckw_pack(bits, itemsize);
    int64_t counts[CKW_MAX_RANK], length = 1, run;
    int axis, turn;
    memcpy(counts, view->shape, sizeof counts);
    for (turn = 0; turn < view->rank; turn++)
        for (axis = 0; axis < view->rank; axis++)
            if (ckw_magnitude(view->strides[axis]) == length) {
                length *= counts[axis];
                counts[axis] = 1;
            }
    for (run = 0; run < view->size / length; run++) {
        int64_t first = view->low, rest = run;
        for (axis = 0; axis < view->rank; rest /= counts[axis++])
            first += rest % counts[axis] * ckw_magnitude(view->strides[axis]);
        CKW_TRY(CKW_ENQUEUE(chain, clEnqueueFillBuffer, view->memory, &pattern, itemsize, (size_t)first * itemsize,
            (size_t)length * itemsize));
    }
    return CKW_OK;
}
