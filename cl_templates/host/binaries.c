// Keeps built kernels in the caller's folder. Whatever goes wrong here only means that a kernel is built from source.

//: binaries
/* ---- Cached binaries ---- */

#include <time.h>
#ifdef _WIN32
#include <direct.h>
#define ckw_make_folder(path) _mkdir(path)
#else
#include <sys/stat.h>
#define ckw_make_folder(path) mkdir(path, 0700)
#endif

/* A file has its whole key, then the binary's CRC-32 and size in four bytes each, and then the binary. */
typedef struct ckw_cache {
    const char *folder; /* NULL if there is none */
    const ckw_crc_table *crc;
    char identity[8192];
} ckw_cache;

typedef struct ckw_entry {
    char *key, *path;
    size_t key_size;
} ckw_entry;

/* A binary is only for the device and driver that made it. */
static void ckw_open_cache(ckw_cache *cache, const ckw_device *device, const char *folder, const ckw_crc_table *crc) {
    char facts[5][1024] = {{0}};
    const char *method = getenv("POCL_WORK_GROUP_METHOD");
    cl_platform_id platform;
    const int is_known = folder && *folder && !clGetDeviceInfo(device->id, CL_DEVICE_PLATFORM, CKW_INTO(platform))
        && !clGetPlatformInfo(platform, CL_PLATFORM_VERSION, CKW_INTO(facts[0]))
        && !clGetDeviceInfo(device->id, CL_DEVICE_VENDOR, CKW_INTO(facts[1]))
        && !clGetDeviceInfo(device->id, CL_DEVICE_NAME, CKW_INTO(facts[2]))
        && !clGetDeviceInfo(device->id, CL_DEVICE_VERSION, CKW_INTO(facts[3]))
        && !clGetDeviceInfo(device->id, CL_DRIVER_VERSION, CKW_INTO(facts[4]));
    cache->folder = is_known ? folder : NULL;
    cache->crc = crc;
    snprintf(cache->identity, sizeof cache->identity, "ckw binary 1\n%.1023s\n%.1023s\n%.1023s\n%.1023s\n%.1023s\n%.64s\n",
        facts[0], facts[1], facts[2], facts[3], facts[4], method ? method : "");
}

/* Returns where the next text goes. With NULL for `to`, it only counts. */
static size_t ckw_join(char *to, size_t at, const char *const *texts) {
    for (; texts && *texts; at += strlen(*texts++))
        if (to) memcpy(to + at, *texts, strlen(*texts));
    return at;
}

static size_t ckw_write_key(char *to, const ckw_cache *cache, const ckw_program *program) {
    const char *const head[] = {cache->identity, program->options, "\n", NULL};
    return ckw_join(to, ckw_join(to, ckw_join(to, 0, head), program->edits), program->lines);
}

/* The caller frees the key and the path, even after a failure. */
static int ckw_find_entry(const ckw_cache *cache, const ckw_program *program, ckw_entry *entry) {
    size_t size;
    entry->key = entry->path = NULL;
    if (!cache->folder) return 0;
    entry->key = (char *)malloc(entry->key_size = ckw_write_key(NULL, cache, program));
    entry->path = (char *)malloc(size = strlen(cache->folder) + 32);
    if (!entry->key || !entry->path) return 0;
    ckw_write_key(entry->key, cache, program);
    snprintf(entry->path, size, "%s/ckw-%08lx.bin", cache->folder,
        (unsigned long)ckw_crc(cache->crc, 0, entry->key, entry->key_size));
    return 1;
}

/* The whole file if it is sound, or NULL. A driver may crash on a damaged binary. */
static char *ckw_read_entry(const ckw_cache *cache, const ckw_entry *entry, size_t *binary_size) {
    const size_t start = entry->key_size + 8;
    FILE *file = fopen(entry->path, "rb");
    const long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : 0;
    char *data = size > (long)start && size < 1L << 30 && !fseek(file, 0, SEEK_SET) ? (char *)malloc((size_t)size) : NULL;
    int is_sound = data && fread(data, 1, (size_t)size, file) == (size_t)size && !memcmp(data, entry->key, entry->key_size);
    if (file) fclose(file);
    if (is_sound) {
        const unsigned char *numbers = (const unsigned char *)data + entry->key_size;
        *binary_size = (size_t)size - start;
        is_sound = ckw_little_endian(numbers + 4, 4) == *binary_size
            && ckw_little_endian(numbers, 4) == ckw_crc(cache->crc, 0, data + start, *binary_size);
    }
    if (!is_sound) free(data);
    return is_sound ? data : NULL;
}

/* Whether it has made the function. */
static int ckw_load_binary(const ckw_cache *cache, const ckw_device *device, const ckw_program *program, ckw_function *function) {
    ckw_entry entry;
    size_t size = 0;
    char *data = ckw_find_entry(cache, program, &entry) ? ckw_read_entry(cache, &entry, &size) : NULL;
    const int is_made = data && !ckw_build_binary(device, program, data + entry.key_size + 8, size, &function->built, NULL)
        && !ckw_make_kernel(device, program, function, NULL);
    if (!is_made) ckw_release_function(function);
    free(data);
    free(entry.key);
    free(entry.path);
    return is_made;
}

static int ckw_write_entry(const ckw_cache *cache, const ckw_device *device, const ckw_entry *entry, cl_program built, FILE *file) {
    unsigned char numbers[8];
    char *binary = NULL;
    size_t size = 0;
    int at, is_whole = !ckw_read_binary(device, built, &binary, &size, NULL) && size;
    const uint64_t both = is_whole ? (uint64_t)size << 32 | ckw_crc(cache->crc, 0, binary, size) : 0;
    for (at = 0; at < 8; at++) numbers[at] = (unsigned char)(both >> 8 * at);
    is_whole = is_whole && fwrite(entry->key, 1, entry->key_size, file) == entry->key_size
        && fwrite(numbers, 1, 8, file) == 8 && fwrite(binary, 1, size, file) == size;
    free(binary);
    return !fclose(file) && is_whole;
}

/* By way of a draft, so that another process sees the whole file or none. */
static void ckw_save_binary(const ckw_cache *cache, const ckw_device *device, const ckw_program *program, cl_program built) {
    ckw_entry entry;
    const size_t size = ckw_find_entry(cache, program, &entry) ? strlen(entry.path) + 32 : 0;
    char *draft = size ? (char *)malloc(size) : NULL;
    if (draft) {
        FILE *file;
        ckw_make_folder(cache->folder);
        snprintf(draft, size, "%s.%llx", entry.path, (unsigned long long)(uintptr_t)draft ^ (unsigned long long)clock());
        if ((file = fopen(draft, "wb")) != NULL) {
            /* Windows renames nothing over a file. */
            const int is_saved = ckw_write_entry(cache, device, &entry, built, file)
                && (!rename(draft, entry.path) || (!remove(entry.path) && !rename(draft, entry.path)));
            if (!is_saved) remove(draft);
        }
    }
    free(draft);
    free(entry.key);
    free(entry.path);
}
