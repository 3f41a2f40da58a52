// What any GPU's code allows for, since it may be exported to a compiler that needs it.

//: aliasing
// Words that hold smaller elements, which are also reached one at a time.
typedef $T __attribute__((may_alias)) $NAME;

//: doubled
static inline $T $NAME($T x) {
#ifdef __NV_CL_C_VERSION
    asm("add.s64 %0, %0, %0;" : "+l"(x));
    return x;
#else
    return ($T)((ulong)x << 1);
#endif
}

//: shift_avoiding_31
static inline $T $NAME($T x, $T count) {
    // Unrolling can make the count a constant, and NVIDIA's assembler may get a 64-bit shift by 31 wrong.
    return count == ($T)(31) ? $DOUBLED($SHIFT(x, ($T)(30))) : $SHIFT(x, count);
}

//: widen_f16.storage
// PoCL 3 loses a private variable behind a pointer at a barrier.
#ifdef POCL_DEVICE_ADDRESS_BITS
$BY_ARITHMETIC
#else
static inline float$N $NAME(ushort$N bits) {
    typedef ushort$N __attribute__((may_alias)) storage;
    const storage held = bits;
    return vload_half$N(0, (const __private half *)&held);
}
#endif

//: narrow_f16.storage
#ifdef POCL_DEVICE_ADDRESS_BITS
$BY_ARITHMETIC
#else
static inline ushort$N $NAME(float$N x) {
    typedef ushort$N __attribute__((may_alias)) storage;
    storage held;
    vstore_half${N}_rte(x, 0, (__private half *)&held);
$KEEP_ROUNDING
    return held;
}
#endif

//: on_pocl
#ifdef POCL_DEVICE_ADDRESS_BITS
#define $NAME 1
#else
#define $NAME 0
#endif

//: native
// Intel's CPU runtime, which has this extension, may get only 12 bits of a native function right.
#ifdef cl_intel_vec_len_hint
#define $NAME$EXACT
#else
#define $NAME native_$FUNCTION
#endif
