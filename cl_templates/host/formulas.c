// The operations of formulas. An export has only those that it calls. Every integer is held in an int64_t. Narrow
// types and u64 wrap, as on the device, while i64, in which sizes are counted, sets *overflow.

//: ckw_add
static int64_t ckw_add(int64_t a, int64_t b, int *overflow) {
    *overflow |= b < 0 ? a < INT64_MIN - b : a > INT64_MAX - b;
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

//: ckw_subtract
static int64_t ckw_subtract(int64_t a, int64_t b, int *overflow) {
    *overflow |= b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b;
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

//: ckw_multiply
static int64_t ckw_multiply(int64_t a, int64_t b, int *overflow) {
    const int64_t product = (int64_t)((uint64_t)a * (uint64_t)b);
    *overflow |= a == -1 ? b == INT64_MIN : a && product / a != b;
    return product;
}

//: ckw_floor_divide
static int64_t ckw_floor_divide(int64_t a, int64_t b, int *overflow) {
    if (b == -1) return ckw_subtract(0, a, overflow);
    return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
}

//: ckw_remainder
static int64_t ckw_remainder(int64_t a, int64_t b) {
    const int64_t rest = b && b != -1 ? a % b : 0;
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

//: ckw_power
static int64_t ckw_power(int64_t base, uint64_t exponent, int is_negative, int *overflow) {
    int64_t result = 1;
    if (is_negative && base != 1 && base != -1) return 0;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) result = ckw_multiply(result, base, overflow);
        if (exponent > 1) base = ckw_multiply(base, base, overflow);
    }
    return result;
}

//: ckw_right_shift
static int64_t ckw_right_shift(int64_t a, int64_t b) {
    const int count = b < 0 || b > 63 ? 63 : (int)b;
    return a < 0 ? ~(~a >> count) : a >> count;
}

//: ckw_left_shift
static int64_t ckw_left_shift(int64_t a, int64_t b, int *overflow) {
    const int64_t result = b < 0 || b > 63 ? 0 : (int64_t)((uint64_t)a << b);
    *overflow |= b >= 0 && ckw_right_shift(result, b) != a;
    return result;
}

//: ckw_saturate
static int64_t ckw_saturate(double a, int64_t low, uint64_t high) {
    return a != a ? 0 : a <= (double)low ? low : a >= (double)high ? (int64_t)high : a < 0 ? (int64_t)a : (int64_t)(uint64_t)a;
}

//: ckw_float_bits
static uint64_t ckw_float_bits(float a) {
    uint32_t bits;
    memcpy(&bits, &a, sizeof bits);
    return bits;
}

//: ckw_double_bits
static uint64_t ckw_double_bits(double a) {
    uint64_t bits;
    memcpy(&bits, &a, sizeof bits);
    return bits;
}
