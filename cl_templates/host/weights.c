// Reads the weights, from a file or from memory.

//: weights
/* ---- Weights ---- */

#define CKW_WEIGHTS_BYTES UINT64_C($weights_bytes)
enum { CKW_CHUNK = 1 << 20, CKW_HEADER = 24 };

typedef struct ckw_weights {
    const ${name}_options *options;
    FILE *file; /* NULL if they are in memory */
    uint64_t position;
    ckw_crc_table crc;
    unsigned char chunk[CKW_CHUNK];
} ckw_weights;

static ckw_status ckw_bad_weights(const ckw_weights *weights, const char *problem, ckw_error *error) {
    const char *path = weights->options->weights_path;
    return ckw_fail(error, CKW_BAD_WEIGHTS, "the weights file %s %s", path ? path : "in memory", problem);
}

/* At most a chunk, or NULL if the weights end before it does. */
static const unsigned char *ckw_read_weights(ckw_weights *weights, uint64_t start, size_t size) {
    if (!weights->file)
        return start + size <= weights->options->weights_bytes ? (const unsigned char *)weights->options->weights + start : NULL;
    /* A long may have only 32 bits. */
    while (weights->position != start) {
        const int64_t step = ckw_most(ckw_least((int64_t)start - (int64_t)weights->position, 1 << 30), -(1 << 30));
        if (fseek(weights->file, (long)step, SEEK_CUR)) return NULL;
        weights->position += (uint64_t)step;
    }
    weights->position += fread(weights->chunk, 1, size, weights->file);
    return weights->position == start + size ? weights->chunk : NULL;
}

/* Checks all but the checksums, which are for each weight as it is loaded. */
static ckw_status ckw_open_weights(ckw_weights *weights, ckw_error *error) {
    const char *path = weights->options->weights_path;
    const unsigned char *header;
    if (path && !(weights->file = fopen(path, "rb"))) return ckw_bad_weights(weights, "cannot be opened", error);
    if (!(header = ckw_read_weights(weights, 0, CKW_HEADER)) || memcmp(header, "$magic", 8))
        return ckw_bad_weights(weights, "does not start as a weights file does", error);
    if (ckw_little_endian(header + 8, 4) != $weights_version)
        return ckw_bad_weights(weights, "is of another version than $weights_version", error);
    if (ckw_little_endian(header + 12, 4) != UINT64_C($weights_crc) || ckw_little_endian(header + 16, 8) != CKW_WEIGHTS_BYTES)
        return ckw_bad_weights(weights, "belongs to another export", error);
    if (!ckw_read_weights(weights, CKW_HEADER + CKW_WEIGHTS_BYTES - 1, 1)) return ckw_bad_weights(weights, "is cut short", error);
    if (ckw_read_weights(weights, CKW_HEADER + CKW_WEIGHTS_BYTES, 1))
        return ckw_bad_weights(weights, "is longer than its header says", error);
    ckw_make_crc_table(&weights->crc);
    return CKW_OK;
}

/* `numbers` are the weight's bytes, its start after the header, and its CRC-32. */
static ckw_status ckw_load(
    ckw_weights *weights, cl_command_queue queue, cl_mem memory, const int64_t *numbers, ckw_error *error) {
    uint32_t crc = 0;
    int64_t done;
    for (done = 0; done < numbers[0]; done += CKW_CHUNK) {
        const size_t size = (size_t)ckw_least(numbers[0] - done, CKW_CHUNK);
        const unsigned char *chunk = ckw_read_weights(weights, (uint64_t)(CKW_HEADER + numbers[1] + done), size);
        if (!chunk) return ckw_bad_weights(weights, "is cut short", error);
        crc = ckw_crc(&weights->crc, crc, chunk, size);
        CKW_CL(clEnqueueWriteBuffer(queue, memory, CL_TRUE, (size_t)done, size, chunk, 0, NULL, NULL));
    }
    return crc == numbers[2] ? CKW_OK : ckw_bad_weights(weights, "is damaged: its checksum is wrong", error);
}
