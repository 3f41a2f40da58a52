// A program that runs an exported network.

//: main
/* Runs the network $name once, from raw files to raw files. Written by ckw export.

     cc -O2 $name.c $name.main.c -lOpenCL -o $name
     ./$name $name.weights INPUT... OUTPUT...

   On macOS, write -framework OpenCL for -lOpenCL.
*/
#ifndef CL_SILENCE_DEPRECATION
#define CL_SILENCE_DEPRECATION /* for macOS */
#endif
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif
#include "$name.h"

#include <stdio.h>
#include <stdlib.h>

enum { INPUTS = ${name}_input_count, PORTS = INPUTS + ${name}_output_count };

static const ckw_port *port(int at) { return at < INPUTS ? ${name}_inputs + at : ${name}_outputs + (at - INPUTS); }

static void require(int condition, const char *subject, const char *problem) {
    if (condition) return;
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(1);
}

static int usage(const char *program) {
    int at;
    size_t axis;
    fprintf(stderr, "usage: %s WEIGHTS FILE...\nThe files hold bare elements in C order:\n", program);
    for (at = 0; at < PORTS; at++) {
        fprintf(stderr, "  %s %s: %s", at < INPUTS ? "input" : "output", port(at)->name, port(at)->type);
        for (axis = 0; axis < port(at)->rank; axis++) fprintf(stderr, "[%lld]", (long long)port(at)->shape[axis]);
        fputc('\n', stderr);
    }
    return 2;
}

/* On the first device that can run it. Those of the target's kind come first. */
static ${name}_network *create(const char *weights, cl_context *context, cl_device_id *device) {
    const cl_device_type types[] = {$device_type, CL_DEVICE_TYPE_ALL};
    cl_platform_id platforms[16];
    cl_uint count = 0, at;
    ckw_error error = {CKW_UNSUPPORTED_DEVICE, CL_SUCCESS, "there is no OpenCL device"};
    ${name}_network *network = NULL;
    clGetPlatformIDs(16, platforms, &count);
    if (count > 16) count = 16;
    for (at = 0; at < 2 * count && error.status == CKW_UNSUPPORTED_DEVICE; at++) {
        if (clGetDeviceIDs(platforms[at % count], types[at / count], 1, device, NULL) != CL_SUCCESS) continue;
        if (!(*context = clCreateContext(NULL, 1, device, NULL, NULL, NULL))) continue;
        if (${name}_create(*context, *device, weights, &network, &error) == CKW_OK) break;
        clReleaseContext(*context);
    }
    require(network != NULL, "$name", error.text);
    return network;
}

int main(int argc, char **argv) {
    ckw_tensor tensors[PORTS + 1] = {{NULL, 0, NULL}};
    void *data[PORTS + 1];
    ${name}_network *network;
    cl_context context = NULL;
    cl_device_id device = NULL;
    cl_command_queue queue;
    ckw_error error;
    FILE *file;
    int at;
    if (argc != 2 + PORTS) return usage(argv[0]);
    for (at = 0; at < PORTS; at++) {
        require((data[at] = calloc(port(at)->bytes + 1, 1)) != NULL, port(at)->name, "out of memory");
        if (at >= INPUTS) continue;
        require((file = fopen(argv[2 + at], "rb")) != NULL, argv[2 + at], "cannot be opened");
        snprintf(error.text, sizeof error.text, "must have exactly %llu bytes", (unsigned long long)port(at)->bytes);
        require(fread(data[at], 1, port(at)->bytes + 1, file) == port(at)->bytes, argv[2 + at], error.text);
        fclose(file);
    }

    network = create(argv[1], &context, &device);
    require((queue = clCreateCommandQueue(context, device, 0, NULL)) != NULL, "$name", "cannot create a queue");
    for (at = 0; at < PORTS; at++) {
        tensors[at].memory = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, port(at)->bytes + 1, data[at], NULL);
        require(tensors[at].memory != NULL, port(at)->name, "out of device memory");
    }
    require(${name}_run(network, queue, tensors, tensors + INPUTS, 0, NULL, NULL, &error) == CKW_OK, "$name", error.text);
    require(${name}_finish(network, &error) == CKW_OK, "$name", error.text);

    for (at = INPUTS; at < PORTS; at++) {
        const size_t bytes = port(at)->bytes;
        require(clEnqueueReadBuffer(queue, tensors[at].memory, CL_TRUE, 0, bytes + 1, data[at], 0, NULL, NULL) == CL_SUCCESS,
            port(at)->name, "cannot be read from the device");
        file = fopen(argv[2 + at], "wb");
        require(file && fwrite(data[at], 1, bytes, file) == bytes && !fclose(file), argv[2 + at], "cannot be written");
    }
    for (at = 0; at < PORTS; at++) {
        clReleaseMemObject(tensors[at].memory);
        free(data[at]);
    }
    ${name}_release(network);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return 0;
}
