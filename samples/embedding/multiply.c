/* max(a @ b, 0) for matrices in raw f32 files, by the kernel that product.py defines. No Python runs here. */
#define CL_SILENCE_DEPRECATION /* macOS would warn of every OpenCL call. */
#include "product.h"

#include <stdio.h>
#include <stdlib.h>

static void require(int condition, const char *subject, const char *problem) {
    if (condition) return;
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(1);
}

static int64_t read_size(const char *text) {
    char *end;
    const long size = strtol(text, &end, 10);
    require(!*end && size >= 1 && size <= 16384, text, "a size must be from 1 to 16384");
    return size;
}

static void read_floats(const char *path, float *values, size_t count) {
    FILE *file = fopen(path, "rb");
    require(file && fread(values, sizeof *values, count, file) == count, path, "cannot be read, or is too short");
    fclose(file);
}

int main(int argc, char **argv) {
    product_arguments arguments = {0};
    product_kernel *kernel;
    ckw_error error;
    cl_platform_id platform;
    cl_device_id device;
    cl_event sent, computed;
    require(argc == 7, "usage", "multiply M K N A_FILE B_FILE C_FILE");
    arguments.M = read_size(argv[1]);
    arguments.K = read_size(argv[2]);
    arguments.N = read_size(argv[3]);
    arguments.least = 0;

    /* The context, queue and memory are ours. Here all three matrices share one buffer. */
    const size_t a_count = arguments.M * arguments.K, b_count = arguments.K * arguments.N;
    const size_t c_count = arguments.M * arguments.N, c_offset = a_count + b_count;
    float *values = calloc(c_offset + c_count, sizeof *values);
    require(values != NULL, "calloc", "out of memory");
    read_floats(argv[4], values, a_count);
    read_floats(argv[5], values + a_count, b_count);
    require(!clGetPlatformIDs(1, &platform, NULL) && !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL),
        "OpenCL", "there is no device");
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem memory = clCreateBuffer(context, CL_MEM_READ_WRITE, (c_offset + c_count) * sizeof *values, NULL, NULL);
    require(!clEnqueueWriteBuffer(queue, memory, CL_FALSE, 0, c_offset * sizeof *values, values, 0, NULL, &sent),
        "OpenCL", "the matrices cannot be sent to the device");

    arguments.a = (ckw_tensor){memory, 0, NULL};
    arguments.b = (ckw_tensor){memory, a_count, NULL};
    arguments.c = (ckw_tensor){memory, c_offset, NULL};
    require(product_create(context, device, &kernel, &error) == CKW_OK, "product_create", error.text);
    require(product_run(kernel, queue, &arguments, 1, &sent, &computed, &error) == CKW_OK, "product_run", error.text);

    require(!clEnqueueReadBuffer(queue, memory, CL_TRUE, c_offset * sizeof *values, c_count * sizeof *values,
        values + c_offset, 1, &computed, NULL), "OpenCL", "the result cannot be read from the device");
    FILE *file = fopen(argv[6], "wb");
    require(file && fwrite(values + c_offset, sizeof *values, c_count, file) == c_count && !fclose(file), argv[6],
        "cannot be written");

    product_release(kernel);
    clReleaseEvent(sent);
    clReleaseEvent(computed);
    clReleaseMemObject(memory);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    free(values);
    return 0;
}
