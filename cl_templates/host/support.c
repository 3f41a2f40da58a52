// What the C of every export starts with: limits and errors. Then come devices.c, programs.c, groups.c, tensors.c and
// queues.c. All of it is static, so any number of exports link into one program.

//: support
/* Written by ckw export. To change it, export again. */
#if defined(__STRICT_ANSI__) && !defined(_WIN32) && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200112L /* for setenv */
#endif
#ifndef CL_SILENCE_DEPRECATION
#define CL_SILENCE_DEPRECATION /* for macOS */
#endif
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
