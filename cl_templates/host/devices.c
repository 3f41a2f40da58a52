// What a device offers, and its memory.

//: devices
/* ---- Devices ---- */

typedef struct ckw_device {
    cl_context context;
    cl_device_id id;
    int is_cpu, cuda_arch, tma, fp64, int64_atomics, fp16, shuffles, integer_dot, exact_division, needs_cbs;
    cl_bool images;
    cl_uint compute_units, address_bits;
    cl_ulong local_bytes, largest_buffer;
    size_t parameter_bytes, max_group, axis_limits[16];
} ckw_device;

$describe_nvidia

/* One extension's name may be the start of another's. */
static int ckw_lists(const char *text, const char *name) {
    while ((text = strstr(text, name)) != NULL)
        if (*(text += strlen(name)) == ' ' || !*text) return 1;
    return 0;
}

/* A CPU's conversions keep subnormal numbers, even where its driver does not promise that of f16 arithmetic. */
static int ckw_converts_f16_exactly(const ckw_device *device) {
    const cl_device_info half_fp_config = 0x1033; /* It is in cl_ext.h. */
    const cl_device_fp_config needed = CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN | (device->is_cpu ? 0 : CL_FP_DENORM);
    cl_device_fp_config offered = 0;
    clGetDeviceInfo(device->id, half_fp_config, CKW_INTO(offered));
    return (offered & needed) == needed;
}

static ckw_status ckw_read_extensions(ckw_device *device, const char *platform_name, int driver, ckw_error *error) {
    size_t size = 0;
    char *text, profile[64], version[1024];
    cl_int code;
    int takes_ptx, int64, has_c3;
    CKW_CL(clGetDeviceInfo(device->id, CL_DEVICE_PROFILE, CKW_INTO(profile)));
    CKW_CL(clGetDeviceInfo(device->id, CL_DEVICE_VERSION, CKW_INTO(version)));
    has_c3 = atoi(version + strlen("OpenCL")) >= 3;
    CKW_CL(clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, 0, NULL, &size));
    if (!(text = (char *)calloc(size + 1, 1))) return ckw_no_memory(error);
    code = clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, size, text, NULL);
    device->fp64 = strstr(text, "cl_khr_fp64") != NULL;
    device->int64_atomics = strstr(text, "cl_khr_int64_base_atomics") && strstr(text, "cl_khr_int64_extended_atomics");
    device->fp16 = strstr(text, "cl_khr_fp16") && ckw_converts_f16_exactly(device);
    device->shuffles = has_c3 && ckw_lists(text, "cl_khr_subgroup_shuffle");
    device->integer_dot = has_c3 && ckw_lists(text, "cl_khr_integer_dot_product");
    int64 = strcmp(profile, "EMBEDDED_PROFILE") || strstr(text, "cles_khr_int64");
    /* PoCL's CUDA device lists the extension too, but does not build our PTX. */
    takes_ptx = !strcmp(platform_name, "NVIDIA CUDA") && strstr(text, "cl_nv_device_attribute_query");
    free(text);
    CKW_TRY(ckw_opencl(code, "clGetDeviceInfo", error));
    if (!int64)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "kernels need 64-bit integers, which this device of the embedded "
            "profile lacks (cles_khr_int64)");
    return takes_ptx ? ckw_describe_nvidia(device, driver, error) : CKW_OK;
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
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_ADDRESS_BITS, CKW_INTO(device->address_bits)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_PARAMETER_SIZE, CKW_INTO(device->parameter_bytes)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_LOCAL_MEM_SIZE, CKW_INTO(device->local_bytes)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, CKW_INTO(device->largest_buffer)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, CKW_INTO(device->max_group)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, CKW_INTO(device->axis_limits)));
    CKW_CL(clGetDeviceInfo(id, CL_DRIVER_VERSION, CKW_INTO(driver)));
    CKW_CL(clGetDeviceInfo(id, CL_DEVICE_PLATFORM, CKW_INTO(platform)));
    CKW_CL(clGetPlatformInfo(platform, CL_PLATFORM_NAME, CKW_INTO(platform_name)));
    device->is_cpu = (type & CL_DEVICE_TYPE_CPU) != 0;
    CKW_TRY(ckw_read_extensions(device, platform_name, atoi(driver), error));
    device->exact_division = (rounding & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    device->needs_cbs = !strcmp(platform_name, "Portable Computing Language") && atoi(driver) >= 4;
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

static void ckw_free(cl_mem *memory) {
    if (*memory) clReleaseMemObject(*memory);
    *memory = NULL;
}

/* Memory of our own. It grows to the most that any run has needed. */
typedef struct ckw_store {
    cl_mem memory;
    int64_t bytes;
} ckw_store;

/* Runs that are under way keep the smaller buffer alive. */
static ckw_status ckw_reserve(const ckw_device *device, ckw_store *store, int64_t bytes, ckw_error *error) {
    cl_mem larger = NULL;
    if (bytes <= store->bytes) return CKW_OK;
    CKW_TRY(ckw_allocate(device, (uint64_t)bytes, &larger, error));
    ckw_free(&store->memory);
    store->memory = larger;
    store->bytes = bytes;
    return CKW_OK;
}
