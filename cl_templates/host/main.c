// A program that runs an exported network.

//: main
/* Runs the network $name once, from raw files to raw files. Written by ckw export.

     cc -O2 $name.c $name.main.c -lOpenCL -o $name
     ./$name $name.weights DIM=VALUE... INPUT... OUTPUT...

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
#include <string.h>

enum { INPUTS = ${name}_input_count, PORTS = INPUTS + ${name}_output_count, DIMS = $dim_count, FILES = PORTS - $carried_count };

static const char *const dim_names[] = $dim_names;
/* These inputs start as zeros, and have no file. */
static const char is_carried[PORTS + 1] = $carried;

static void require(int condition, const char *subject, const char *problem) {
    if (condition) return;
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(1);
}

static int usage(const char *program) {
    int at;
    size_t axis;
    fprintf(stderr, "usage: %s WEIGHTS", program);
    for (at = 0; at < DIMS; at++) fprintf(stderr, " %s=N", dim_names[at]);
    fprintf(stderr, " FILE...\nThe files hold bare elements in C order:\n");
    for (at = 0; at < PORTS; at++) {
        const ckw_port *port = at < INPUTS ? ${name}_inputs + at : ${name}_outputs + (at - INPUTS);
        if (is_carried[at]) continue;
        fprintf(stderr, "  %s %s: %s", at < INPUTS ? "input" : "output", port->name, port->type);
        for (axis = 0; axis < port->rank; axis++)
            fprintf(stderr, port->shape[axis] < 0 ? "[?]" : "[%lld]", (long long)port->shape[axis]);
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

static void parse(char **settings, ${name}_dims *dims) {
    int64_t values[DIMS + 1] = {0};
    char is_given[DIMS + 1] = {0};
    int at, dim;
    for (at = 0; at < DIMS; at++) {
        char *equals = strrchr(settings[at], '='), *end;
        require(equals != NULL, settings[at], "must be a dim's name, = and its value");
        *equals = 0;
        for (dim = 0; dim < DIMS && strcmp(dim_names[dim], settings[at]); dim++) continue;
        require(dim < DIMS && !is_given[dim]++, settings[at], "is no dim, or is given twice");
        values[dim] = strtoll(equals + 1, &end, 10);
        require(end > equals + 1 && !*end, settings[at], "must be a whole number");
    }
    memcpy(dims, values, sizeof *dims);
}

int main(int argc, char **argv) {
    ckw_tensor tensors[PORTS + 1] = {{NULL, 0, NULL}};
    ckw_port ports[PORTS + 1];
    void *data[PORTS + 1] = {NULL};
    const char *paths[PORTS + 1] = {NULL};
    ${name}_network *network;
    ${name}_state *state;
    ${name}_dims dims;
    cl_context context = NULL;
    cl_device_id device = NULL;
    cl_command_queue queue;
    ckw_error error;
    FILE *file;
    int at, next = 2 + DIMS;
    if (argc != 2 + DIMS + FILES) return usage(argv[0]);
    parse(argv + 2, &dims);
    network = create(argv[1], &context, &device);
    require((queue = clCreateCommandQueue(context, device, 0, NULL)) != NULL, "$name", "cannot create a queue");
    require(${name}_create_state(network, &state, &error) == CKW_OK, "$name", error.text);
    require(${name}_ports_at(network, state, &dims, ports, ports + INPUTS, &error) == CKW_OK, "$name", error.text);

    for (at = 0; at < PORTS; at++) {
        const size_t bytes = ports[at].bytes;
        if (is_carried[at]) continue;
        paths[at] = argv[next++];
        require((data[at] = calloc(bytes + 1, 1)) != NULL, ports[at].name, "out of memory");
        if (at < INPUTS) {
            require((file = fopen(paths[at], "rb")) != NULL, paths[at], "cannot be opened");
            snprintf(error.text, sizeof error.text, "must have exactly %llu bytes", (unsigned long long)bytes);
            require(fread(data[at], 1, bytes + 1, file) == bytes, paths[at], error.text);
            fclose(file);
        }
        tensors[at].memory = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes + 1, data[at], NULL);
        require(tensors[at].memory != NULL, ports[at].name, "out of device memory");
    }
    require(${name}_run_with(network, state, &dims, queue, tensors, tensors + INPUTS, 0, NULL, NULL, &error) == CKW_OK,
        "$name", error.text);
    require(${name}_finish(network, &error) == CKW_OK, "$name", error.text);

    for (at = INPUTS; at < PORTS; at++) {
        const size_t bytes = ports[at].bytes;
        require(clEnqueueReadBuffer(queue, tensors[at].memory, CL_TRUE, 0, bytes + 1, data[at], 0, NULL, NULL) == CL_SUCCESS,
            ports[at].name, "cannot be read from the device");
        file = fopen(paths[at], "wb");
        require(file && fwrite(data[at], 1, bytes, file) == bytes && !fclose(file), paths[at], "cannot be written");
    }
    for (at = 0; at < PORTS; at++) {
        if (tensors[at].memory) clReleaseMemObject(tensors[at].memory);
        free(data[at]);
    }
    ${name}_release(network);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return 0;
}
