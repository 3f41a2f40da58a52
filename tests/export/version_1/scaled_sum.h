/* The kernel 'scaled sum', written by ckw export for the target 'portable'. */
#ifndef CKW_EXPORT_scaled_sum_H
#define CKW_EXPORT_scaled_sum_H

#ifndef CKW_TYPES_1
#define CKW_TYPES_1

#include <stddef.h>
#include <stdint.h>

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#ifdef __APPLE__
#include <OpenCL/cl.h>
#else
#include <CL/cl.h>
#endif

typedef enum ckw_status {
    CKW_OK = 0,
    CKW_BAD_ARGUMENT = 1,
    CKW_PRECONDITION_FAILED = 2,
    CKW_TOO_LARGE = 3,
    CKW_BUFFER_TOO_SMALL = 4,
    CKW_OVERLAP = 5,
    CKW_UNSUPPORTED_DEVICE = 6,
    CKW_UNSAFE_DRIVER = 7,
    CKW_BUILD_FAILED = 8,
    CKW_OUT_OF_MEMORY = 9,
    CKW_OPENCL_FAILED = 10,
    CKW_BAD_WEIGHTS = 11,
    CKW_VOID_OUTPUTS = 12
} ckw_status;

static inline const char *ckw_status_text(ckw_status status) {
    switch (status) {
    case CKW_OK: return "success";
    case CKW_BAD_ARGUMENT: return "an argument is not valid";
    case CKW_PRECONDITION_FAILED: return "a precondition does not hold";
    case CKW_TOO_LARGE: return "a size is too large";
    case CKW_BUFFER_TOO_SMALL: return "a tensor reaches outside its buffer";
    case CKW_OVERLAP: return "a tensor that is written overlaps itself or another";
    case CKW_UNSUPPORTED_DEVICE: return "the device lacks something that is needed";
    case CKW_UNSAFE_DRIVER: return "the driver would give wrong answers as it is set up";
    case CKW_BUILD_FAILED: return "the driver could not build a kernel";
    case CKW_OUT_OF_MEMORY: return "out of memory";
    case CKW_OPENCL_FAILED: return "an OpenCL call failed";
    case CKW_BAD_WEIGHTS: return "the weights file cannot be used";
    case CKW_VOID_OUTPUTS: return "an input's values were refused, so the outputs are void";
    }
    return "unknown status";
}

/* The details of a failure. Every function takes a pointer to one, or NULL, and writes to it only when it fails. */
typedef struct ckw_error {
    ckw_status status;
    cl_int opencl_code; /* CL_SUCCESS unless an OpenCL call failed */
    char text[2048];
} ckw_error;

/* Offset and strides count elements. With NULL for strides, the tensor is in C order. */
typedef struct ckw_tensor {
    cl_mem memory;
    size_t offset;
    const int64_t *strides;
} ckw_tensor;

/* An input or output of a network. */
typedef struct ckw_port {
    const char *name; /* UTF-8 */
    const char *type; /* "f32", "i64", "bool" and so on */
    size_t rank;
    const int64_t *shape;
    size_t bytes;
} ckw_port;

#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct scaled_sum_arguments {
    int64_t M; /* the dim M */
    int64_t N; /* the dim N */
    ckw_tensor x; /* input x: f32 (M, N) */
    ckw_tensor bias; /* input bias: f32 (N) */
    float alpha; /* the scalar alpha */
    int64_t spare; /* the scalar spare */
    ckw_tensor y; /* output y: f32 (((M + 1) // 2) + (2 * spare), N), first set to -7.0 */
    /* Requires (alpha * 2.0) < 100.0 */
} scaled_sum_arguments;

/* One thread at a time may use each of these. */
typedef struct scaled_sum_kernel scaled_sum_kernel;

/* Checks the device and builds the fastest variant. Others are built when a run first needs them. */
ckw_status scaled_sum_create(cl_context context, cl_device_id device, scaled_sum_kernel **kernel, ckw_error *error);

/* Checks the arguments, then enqueues the work and does not wait. Events are as in clEnqueueNDRangeKernel. */
ckw_status scaled_sum_run(scaled_sum_kernel *kernel, cl_command_queue queue, const scaled_sum_arguments *arguments,
    cl_uint wait_count, const cl_event *wait_list, cl_event *event, ckw_error *error);

/* Work that is already enqueued still finishes. Takes NULL too. */
void scaled_sum_release(scaled_sum_kernel *kernel);

#ifdef __cplusplus
}
#endif
#endif
