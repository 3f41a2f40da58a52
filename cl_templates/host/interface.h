// The headers of an export. The types are shared by all exports in a program, so within CKW_TYPES_1 nothing may change.

//: types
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

//: kernel_header
/* The kernel $title, written by ckw export for the target $target. */
#ifndef CKW_EXPORT_${name}_H
#define CKW_EXPORT_${name}_H

$types

#ifdef __cplusplus
extern "C" {
#endif

/* Set every dim. Where one is 0, the memory of each tensor that it empties must be NULL. */
typedef struct ${name}_arguments {
$fields
} ${name}_arguments;

/* One thread at a time may use each of these. */
typedef struct ${name}_kernel ${name}_kernel;

/* Checks the device and, if there is just one plan, builds its fastest code. A run builds any other that it needs. */
ckw_status ${name}_create(cl_context context, cl_device_id device, ${name}_kernel **kernel, ckw_error *error);

/* Checks the arguments, then enqueues the work and does not wait. Events are as in clEnqueueNDRangeKernel. */
ckw_status ${name}_run(${name}_kernel *kernel, cl_command_queue queue, const ${name}_arguments *arguments,
    cl_uint wait_count, const cl_event *wait_list, cl_event *event, ckw_error *error);

/* Work that is already enqueued still finishes. Takes NULL too. */
void ${name}_release(${name}_kernel *kernel);

#ifdef __cplusplus
}
#endif
#endif

//: network_header
/* The network $name, written by ckw export for the target $target.
$summary
 */
#ifndef CKW_EXPORT_${name}_H
#define CKW_EXPORT_${name}_H

$types

#ifdef __cplusplus
extern "C" {
#endif

/* Carried outputs are not listed. An extent that follows from the dims is -1, and `bytes` is then enough for any run. */
enum { ${name}_input_count = $input_count, ${name}_output_count = $output_count };
extern const ckw_port ${name}_inputs[];
extern const ckw_port ${name}_outputs[];

typedef struct ${name}_dims {
$dims
} ${name}_dims;
extern const ${name}_dims ${name}_least_dims, ${name}_most_dims;

/* Give `weights_path` or `weights`. Leave what you do not need as zero. */
typedef struct ${name}_options {
    const char *weights_path;
    const void *weights; /* the contents of that file, which you may free once the network is made */
    size_t weights_bytes;
    const char *cache_folder; /* where to keep built kernels for the next time; it is made if its parent exists */
    const char *target; /* in place of the one that suits the device best */
} ${name}_options;

/* One thread at a time may use a network and its states. Its runs share memory, so each starts after the one before. */
typedef struct ${name}_network ${name}_network;
/* The carried tensors of one sequence, such as its KV cache. */
typedef struct ${name}_state ${name}_state;

/* Picks a target, builds its kernels, and checks, loads and prepares the weights. No run builds anything. */
ckw_status ${name}_create(
    cl_context context, cl_device_id device, const char *weights_path, ${name}_network **network, ckw_error *error);
ckw_status ${name}_create_with(
    cl_context context, cl_device_id device, const ${name}_options *options, ${name}_network **network, ckw_error *error);

/* The name of the target that was picked. */
const char *${name}_target_of(const ${name}_network *network);

ckw_status ${name}_create_state(${name}_network *network, ${name}_state **state, ckw_error *error);
/* The next run is a first run again. */
void ${name}_reset_state(${name}_state *state);
/* Takes NULL too. Releasing a network releases the states that it still has. */
void ${name}_release_state(${name}_state *state);

/* Fills in the tables of inputs and outputs, either of which may be NULL, for a run with this state and these dims.
   The shapes last until the next call. */
ckw_status ${name}_ports_at(${name}_network *network, const ${name}_state *state, const ${name}_dims *dims,
    ckw_port *inputs, ckw_port *outputs, ckw_error *error);

/* Checks the arguments, then enqueues the work and does not wait. Events are as in clEnqueueNDRangeKernel.
   Tensors come in the order of the tables above. Each is in C order, and starts at a multiple of 16 bytes. */
ckw_status ${name}_run(${name}_network *network, cl_command_queue queue, const ckw_tensor *inputs,
    const ckw_tensor *outputs, cl_uint wait_count, const cl_event *wait_list, cl_event *event, ckw_error *error);

/* The same, for a network that has carried tensors or free dims. Pass NULL for what it does not have. A state's first
   run copies each carried input, or takes zeros if its memory is NULL. In later runs that memory must be NULL. */
ckw_status ${name}_run_with(${name}_network *network, ${name}_state *state, const ${name}_dims *dims,
    cl_command_queue queue, const ckw_tensor *inputs, const ckw_tensor *outputs, cl_uint wait_count,
    const cl_event *wait_list, cl_event *event, ckw_error *error);

/* Waits for all runs. Call it before you trust their outputs: it gives CKW_VOID_OUTPUTS if any run since the last
   call met a value that it had to refuse, such as an index out of range. The states of those runs must then be reset. */
ckw_status ${name}_finish(${name}_network *network, ckw_error *error);

/* Work that is already enqueued still finishes. Takes NULL too. */
void ${name}_release(${name}_network *network);

#ifdef __cplusplus
}
#endif
#endif
