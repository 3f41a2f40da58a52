/* Continues a text greedily with an exported decoder, whose KV cache stays on the device.
   docs/embedding.md says how to export one and build this.

     ./generate decoder.weights vocabulary.txt "Once upon a time" 50 [CACHE_FOLDER]

   The model takes input_ids, and may take attention_mask and position_ids, all i64. Its first output is f32 logits. */
#define CL_SILENCE_DEPRECATION /* for macOS */
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include "decoder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef TOKENS
#define TOKENS tokens /* what the model calls the length of input_ids */
#endif

typedef struct token {
    char *text;
    size_t length;
    int is_special;
} token;

static token *vocabulary;
static int64_t vocabulary_size;
static cl_context context;
static cl_command_queue queue;
static decoder_network *network;
static decoder_state *state;
static ckw_error error;

static void require(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "generate: %s\n", problem);
    exit(1);
}

static void *resized(void *memory, size_t bytes) {
    require((memory = realloc(memory, bytes + 1)) != NULL, "out of memory");
    return memory;
}

static void read_vocabulary(const char *path) {
    char line[4096];
    FILE *file = fopen(path, "r");
    require(file != NULL, "the vocabulary cannot be opened");
    for (; fgets(line, sizeof line, file); vocabulary_size++) {
        token next = {resized(NULL, strlen(line) / 2), 0, line[0] == '!'};
        unsigned byte;
        for (const char *at = line + next.is_special; *at && at[1] && sscanf(at, "%2x", &byte) == 1; at += 2)
            next.text[next.length++] = (char)byte;
        require(strchr(line, '\n') != NULL, "the vocabulary has a line that is too long, or is cut short");
        if (vocabulary_size % 4096 == 0) vocabulary = resized(vocabulary, (vocabulary_size + 4096) * sizeof(token));
        vocabulary[vocabulary_size] = next;
    }
    fclose(file);
}

/* Special tokens and single bytes. Returns their count. */
static int64_t split(const char *text, int64_t *ids) {
    int64_t count = 0;
    for (; *text; text += vocabulary[ids[count++]].length) {
        ids[count] = -1;
        for (int64_t id = 0; id < vocabulary_size; id++) {
            const token *each = &vocabulary[id];
            const int is_piece = each->is_special ? each->length > 0 : each->length == 1 && ids[count] < 0;
            if (is_piece && *each->text && !strncmp(each->text, text, each->length)) ids[count] = id;
        }
        require(ids[count] >= 0, "the prompt has a byte that is no token");
    }
    return count;
}

/* Byte-pair encoding numbers its tokens in the order in which pairs are merged. Returns the count. */
static int64_t tokenise(const char *text, int64_t *ids) {
    int64_t count = split(text, ids);
    for (int64_t id = 0; id < vocabulary_size; id++) {
        const token *merged = &vocabulary[id];
        const char *start = text;
        for (int64_t at = 0; at + 1 < count; start += vocabulary[ids[at++]].length)
            if (vocabulary[ids[at]].length + vocabulary[ids[at + 1]].length == merged->length
                && !memcmp(start, merged->text, merged->length)) {
                ids[at] = id;
                memmove(ids + at + 1, ids + at + 2, (size_t)(--count - at - 1) * sizeof *ids);
            }
    }
    return count;
}

/* A GPU if there is one. */
static cl_device_id find_device(void) {
    cl_platform_id platforms[16];
    cl_device_id device = NULL;
    cl_uint count = 0;
    clGetPlatformIDs(16, platforms, &count);
    if (count > 16) count = 16;
    for (cl_uint at = 0; at < 2 * count && !device; at++)
        clGetDeviceIDs(platforms[at % count], at < count ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    require(device != NULL, "there is no OpenCL device");
    return device;
}

/* NULL for an input of the cache, which the state holds. */
static cl_mem make_input(const ckw_port *port, const int64_t *ids, int64_t past) {
    const int is_ids = !strcmp(port->name, "input_ids"), is_mask = !strcmp(port->name, "attention_mask");
    if (!is_ids && !is_mask && strcmp(port->name, "position_ids")) return NULL;
    require(!strcmp(port->type, "i64"), "the model's ids, mask and positions must be i64");
    int64_t *values = resized(NULL, port->bytes);
    for (size_t at = 0; at < port->bytes / sizeof *values; at++) values[at] = is_ids ? ids[at] : is_mask ? 1 : past + (int64_t)at;
    cl_mem memory = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, port->bytes, values, NULL);
    free(values);
    return memory;
}

/* Adds tokens to the `past` ones, and returns the likeliest to come next. */
static int64_t step(const int64_t *ids, int64_t count, int64_t past, const ckw_tensor *outputs) {
    decoder_dims dims = decoder_least_dims;
    dims.TOKENS = count;
    ckw_port ports[decoder_input_count], results[decoder_output_count];
    ckw_tensor inputs[decoder_input_count] = {{NULL, 0, NULL}};
    require(decoder_ports_at(network, state, &dims, ports, results, &error) == CKW_OK, error.text);
    size_t remembered = 0;
    for (int at = 0; at < decoder_input_count; at++)
        if (!(inputs[at].memory = make_input(&ports[at], ids, past))) remembered += ports[at].bytes;
    require(!past == !remembered, "the model's cache must start empty and be carried; export it with --carry");
    require(decoder_run_with(network, state, &dims, queue, inputs, outputs, 0, NULL, NULL, &error) == CKW_OK, error.text);
    require(decoder_finish(network, &error) == CKW_OK, error.text);
    for (int at = 0; at < decoder_input_count; at++)
        if (inputs[at].memory) clReleaseMemObject(inputs[at].memory);

    const int64_t width = results[0].shape[results[0].rank - 1];
    const size_t bytes = (size_t)width * sizeof(float);
    float *logits = resized(NULL, bytes);
    int64_t best = 0;
    require(!clEnqueueReadBuffer(queue, outputs[0].memory, CL_TRUE, results[0].bytes - bytes, bytes, logits, 0, NULL, NULL),
        "the logits cannot be read");
    for (int64_t id = 1; id < width && id < vocabulary_size; id++)
        if (logits[id] > logits[best]) best = id;
    free(logits);
    return best;
}

int main(int argc, char **argv) {
    require((argc == 5 || argc == 6) && *argv[3] && atoi(argv[4]) > 0, "give WEIGHTS VOCABULARY PROMPT COUNT [CACHE_FOLDER]");
    require(!strcmp(decoder_outputs[0].type, "f32"), "the model's logits must be f32");
    read_vocabulary(argv[2]);
    int64_t *prompt = resized(NULL, strlen(argv[3]) * sizeof *prompt), past = 0, next = 0;
    const int64_t length = tokenise(argv[3], prompt);

    cl_device_id device = find_device();
    const decoder_options options = {.weights_path = argv[1], .cache_folder = argv[5]};
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    require(decoder_create_with(context, device, &options, &network, &error) == CKW_OK, error.text);
    require(decoder_create_state(network, &state, &error) == CKW_OK, error.text);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    ckw_tensor outputs[decoder_output_count] = {{NULL, 0, NULL}};
    for (int at = 0; at < decoder_output_count; at++)
        outputs[at].memory = clCreateBuffer(context, CL_MEM_READ_WRITE, decoder_outputs[at].bytes, NULL, NULL);

    /* A prompt that is longer than the export's range goes in pieces. */
    for (int64_t count; past < length; past += count) {
        count = length - past < decoder_most_dims.TOKENS ? length - past : decoder_most_dims.TOKENS;
        next = step(prompt + past, count, past, outputs);
    }
    for (int left = atoi(argv[4]); !vocabulary[next].is_special; next = step(&next, 1, past++, outputs)) {
        fwrite(vocabulary[next].text, 1, vocabulary[next].length, stdout);
        fflush(stdout);
        if (!--left) break;
    }
    putchar('\n');

    for (int at = 0; at < decoder_output_count; at++) clReleaseMemObject(outputs[at].memory);
    decoder_release(network);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    while (vocabulary_size) free(vocabulary[--vocabulary_size].text);
    free(vocabulary);
    free(prompt);
    return 0;
}
