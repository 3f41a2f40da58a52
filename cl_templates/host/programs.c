// Checks a program against a device and builds it, with Hopper's second build.

//: programs
/* ---- Programs ---- */

typedef struct ckw_program {
    const char *entry, *options;
    const char *const *lines; /* These two lists end with NULL. */
    const char *const *edits; /* old and new text in turn, for the second build */
    int fp64, int64_atomics, fp16, shuffles, integer_dot, images, exact_division;
    int barriers, cpu_only, tma, least_arch, most_arch;
    size_t pointers, number_bytes; /* among its parameters */
    int64_t local_bytes, extra_items, scratch_bytes_per_group;
    int64_t group[3]; /* zeros if any group will do */
} ckw_program;

typedef struct ckw_function {
    cl_program built;
    cl_kernel kernel;
    size_t max_group;
} ckw_function;

static void ckw_release_function(ckw_function *function) {
    if (function->kernel) clReleaseKernel(function->kernel);
    if (function->built) clReleaseProgram(function->built);
    function->kernel = NULL;
    function->built = NULL;
}

/* PoCL's default work-group method miscompiles some kernels with barriers. Only the environment selects another, and
   PoCL reads it whenever it compiles, which it does at launches too. A method that the user chose is left alone. */
static int ckw_select_cbs(void) {
    const char *method = getenv("POCL_WORK_GROUP_METHOD");
    if (method && *method) return !strcmp(method, "cbs");
#ifdef _WIN32
    return !_putenv("POCL_WORK_GROUP_METHOD=cbs");
#else
    return !setenv("POCL_WORK_GROUP_METHOD", "cbs", 1);
#endif
}

static ckw_status ckw_check_program(const ckw_device *device, const ckw_program *program, ckw_error *error) {
    const int64_t *group = program->group;
    const size_t parameter_bytes = program->pointers * (device->address_bits / 8) + program->number_bytes;
    const char *lacking = program->fp64 && !device->fp64 ? "cl_khr_fp64"
        : program->int64_atomics && !device->int64_atomics ? "64-bit atomics"
        : program->fp16 && !device->fp16 ? "cl_khr_fp16 with exact conversions"
        : program->shuffles && !device->shuffles ? "cl_khr_subgroup_shuffle"
        : program->integer_dot && !device->integer_dot ? "cl_khr_integer_dot_product"
        : program->images && !device->images ? "images"
        : program->exact_division && !device->exact_division ? "correctly rounded division" : NULL;
    int axis, fits = group[0] * group[1] * group[2] + program->extra_items <= (int64_t)device->max_group;
    for (axis = 0; axis < 3; axis++) fits &= group[axis] <= (int64_t)device->axis_limits[axis];
    if (program->least_arch && (device->cuda_arch < program->least_arch || device->cuda_arch > program->most_arch))
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs an NVIDIA GPU of compute capability %d%s, on NVIDIA's "
            "own OpenCL platform; export it for another target", program->entry, program->least_arch,
            program->most_arch > program->least_arch ? " or later" : "");
    if (program->tma && !device->tma)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s uses TMA, which needs NVIDIA's driver $tma_driver or later; update "
            "the driver, or export it for the target a100", program->entry);
    if (program->cpu_only && !device->is_cpu)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s was exported for CPUs, and this device is not one; export it "
            "for the target portable", program->entry);
    if (lacking)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs %s, which the device lacks", program->entry, lacking);
    if (!fits)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs a work-group of %dx%dx%d, which the device does not "
            "allow", program->entry, (int)group[0], (int)group[1], (int)group[2]);
    if ((cl_ulong)program->local_bytes > device->local_bytes)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs %lld bytes of local memory, but the device has %lld",
            program->entry, (long long)program->local_bytes, (long long)device->local_bytes);
    if (parameter_bytes > device->parameter_bytes)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "%s needs %lld bytes of arguments, but the device allows %lld "
            "(CL_DEVICE_MAX_PARAMETER_SIZE)", program->entry, (long long)parameter_bytes,
            (long long)device->parameter_bytes);
    if (program->barriers && device->needs_cbs && !ckw_select_cbs())
        return ckw_fail(error, CKW_UNSAFE_DRIVER, "%s has barriers, which PoCL 4 and later can miscompile with the method "
            "that the environment names; unset it, or set POCL_WORK_GROUP_METHOD=cbs", program->entry);
    return CKW_OK;
}

static ckw_status ckw_compile(const ckw_device *device, const ckw_program *program, cl_program built, ckw_error *error) {
    char options[512], *log;
    size_t size = 0;
    cl_int code;
    ckw_status status;
    /* Clang would warn, on stderr, of each vector that is wider than the CPU's registers. */
    snprintf(options, sizeof options, "%s%s%s", program->options, device->is_cpu ? " -w" : "",
        device->exact_division && !program->exact_division ? " $exact_division" : "");
    code = clBuildProgram(built, 1, &device->id, options, NULL, NULL);
    if (code != CL_BUILD_PROGRAM_FAILURE) return ckw_opencl(code, "clBuildProgram", error);
    clGetProgramBuildInfo(built, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    if ((log = (char *)calloc(size + 1, 1)) != NULL)
        clGetProgramBuildInfo(built, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    if (log && strstr(log, "unknown target CPU"))
        status = ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "the driver's LLVM is too old to know this CPU, as that of PoCL "
            "from pip may be; install a newer PoCL, such as pocl-opencl-icd from apt or pocl-cpu from conda-forge. "
            "Its log: %s", log);
    else
        status = ckw_fail(error, CKW_BUILD_FAILED, "the driver could not build %s: %s", program->entry, log ? log : "");
    if (error) error->opencl_code = code;
    free(log);
    return status;
}

/* A zero follows the binary, since PTX is text. The caller frees `*text`, even after a failure. */
static ckw_status ckw_read_binary(const ckw_device *device, cl_program built, char **text, size_t *size, ckw_error *error) {
    enum { most = 256 };
    cl_device_id devices[most];
    size_t sizes[most], bytes = 0, at = 0;
    char *binaries[most] = {NULL};
    CKW_CL(clGetProgramInfo(built, CL_PROGRAM_DEVICES, sizeof devices, devices, &bytes));
    while (at + 1 < bytes / sizeof devices[0] && devices[at] != device->id) at++;
    CKW_CL(clGetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL));
    if (!(*text = binaries[at] = (char *)calloc((*size = sizes[at]) + 1, 1))) return ckw_no_memory(error);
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

/* The caller releases `*built`, even after a failure. */
static ckw_status ckw_build_binary(const ckw_device *device, const ckw_program *program, const char *binary, size_t size,
    cl_program *built, ckw_error *error) {
    cl_int code;
    const unsigned char *bytes = (const unsigned char *)binary;
    *built = clCreateProgramWithBinary(device->context, 1, &device->id, &size, &bytes, NULL, &code);
    CKW_TRY(ckw_opencl(code, "clCreateProgramWithBinary", error));
    return ckw_compile(device, program, *built, error);
}

/* The caller releases `*built` and frees `*ptx`, even after a failure. */
static ckw_status ckw_build_source(
    const ckw_device *device, const ckw_program *program, cl_program *built, char **ptx, ckw_error *error) {
    const char *const *edit = program->edits;
    size_t size;
    cl_uint count = 0;
    cl_int code;
    while (program->lines[count]) count++;
    *built = clCreateProgramWithSource(device->context, count, (const char **)program->lines, NULL, &code);
    CKW_TRY(ckw_opencl(code, "clCreateProgramWithSource", error));
    CKW_TRY(ckw_compile(device, program, *built, error));
    if (!edit) return CKW_OK;
    /* No option selects Hopper's own instructions. They are uncovered in the PTX, as is the entry's very name. */
    CKW_TRY(ckw_read_binary(device, *built, ptx, &size, error));
    for (; *edit; edit += 2) CKW_TRY(ckw_replace(ptx, edit[0], edit[1], error));
    clReleaseProgram(*built);
    return ckw_build_binary(device, program, *ptx, strlen(*ptx) + 1, built, error);
}

static ckw_status ckw_make_kernel(
    const ckw_device *device, const ckw_program *program, ckw_function *function, ckw_error *error) {
    cl_int code;
    function->kernel = clCreateKernel(function->built, program->entry, &code);
    CKW_TRY(ckw_opencl(code, "clCreateKernel", error));
    CKW_CL(clGetKernelWorkGroupInfo(function->kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE, CKW_INTO(function->max_group)));
    /* NVIDIA reports 256 for kernels that run with more, and refuses the launch of one that cannot. */
    if (!device->cuda_arch && program->group[0] * program->group[1] * program->group[2] > (int64_t)function->max_group)
        return ckw_fail(error, CKW_UNSUPPORTED_DEVICE, "as built for this device, %s allows work-groups of only %d "
            "items", program->entry, (int)function->max_group);
    return CKW_OK;
}

/* Does nothing if `function` is already built. */
static ckw_status ckw_build(
    const ckw_device *device, const ckw_program *program, ckw_function *function, ckw_error *error) {
    char *ptx = NULL;
    ckw_status status;
    if (function->kernel) return CKW_OK;
    CKW_TRY(ckw_check_program(device, program, error));
    status = ckw_build_source(device, program, &function->built, &ptx, error);
    free(ptx);
    if (status == CKW_OK) status = ckw_make_kernel(device, program, function, error);
    if (status != CKW_OK) ckw_release_function(function);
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
