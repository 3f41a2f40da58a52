// NVIDIA instructions that OpenCL C has no word for.

//: widen_f16.native1
static inline float $NAME(ushort bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

//: widen_f16.native2
static inline float2 $NAME(ushort2 bits) {
    float x, y;
    asm("{.reg .b16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y;}"
        : "=f"(x), "=f"(y) : "r"(as_uint(bits)));
    return (float2)(x, y);
}

//: narrow_f16.native1 narrow_bf16.native1
static inline ushort $NAME(float x) {
    ushort bits;
    asm("cvt.rn.$HALF_TYPE.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

//: narrow_f16.native2 narrow_bf16.native2
static inline ushort2 $NAME(float2 x) {
    uint bits;
    asm("cvt.rn.${HALF_TYPE}x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x.y), "f"(x.x));
    return as_ushort2(bits);
}

//: shuffle_xor
static inline $T $NAME($T x, int lanes) {
    uint bits = as_uint(x);
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(bits) : "r"(lanes));
    return as_$T(bits);
}

//: instruction_of_1
static inline float $NAME(float x) {
    asm("$INSTRUCTION %0, %0;" : "+f"(x));
    return x;
}

//: instruction_of_2
static inline float $NAME(float x, float y) {
    asm("$INSTRUCTION %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

//: relay_counts
// Each count wraps to 0 at `total`, which leaves it ready for the next launch.
static inline uint ckw_count(__global uint *count, uint total) {
    uint before;
    asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(count), "r"(total - 1));
    return before;
}

static inline void ckw_release(__global uint *count, uint total) {
    asm volatile("red.release.gpu.global.inc.u32 [%0], %1;" :: "l"(count), "r"(total - 1) : "memory");
}

static inline void ckw_await(__global uint *count, uint least) {
    uint seen;
    do {
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(count) : "memory");
    } while (seen < least);
}
