// The CRC-32 of weights and of cached binaries. A network's C goes on from queues.c with this, binaries.c, weights.c,
// commands.c, states.c, warming.c and network.c.

//: checksums
/* ---- Checksums ---- */

typedef struct ckw_crc_table {
    uint32_t rows[8][256];
} ckw_crc_table;

static uint64_t ckw_little_endian(const unsigned char *bytes, int count) {
    uint64_t value = 0;
    while (count--) value = value << 8 | bytes[count];
    return value;
}

static void ckw_make_crc_table(ckw_crc_table *table) {
    uint32_t byte, crc;
    int bit;
    for (byte = 0; byte < 256; byte++)
        for (crc = byte, bit = 1; bit <= 64; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
            if (bit % 8 == 0) table->rows[bit / 8 - 1][byte] = crc;
        }
}

/* `crc` is that of what came before, or 0. */
static uint32_t ckw_crc(const ckw_crc_table *table, uint32_t crc, const void *data, size_t size) {
    const uint32_t (*rows)[256] = table->rows;
    const unsigned char *at = (const unsigned char *)data;
    for (crc = ~crc; size >= 8; size -= 8, at += 8)
        crc = rows[7][(crc ^ at[0]) & 255] ^ rows[6][(crc >> 8 ^ at[1]) & 255] ^ rows[5][(crc >> 16 ^ at[2]) & 255]
            ^ rows[4][crc >> 24 ^ at[3]] ^ rows[3][at[4]] ^ rows[2][at[5]] ^ rows[1][at[6]] ^ rows[0][at[7]];
    for (; size; size--, at++) crc = crc >> 8 ^ rows[0][(crc ^ *at) & 255];
    return ~crc;
}
