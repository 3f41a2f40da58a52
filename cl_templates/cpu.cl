// Built-ins written out, for CPUs. A PoCL whose library was compiled for another processor inlines none of
// its own, and one call in a hot loop spills every vector register. All CPU drivers are built on Clang.

//: min
#undef min
#define min(a, b) ({ __auto_type ckw_a = (a); __auto_type ckw_b = (b); (__typeof__(ckw_a))(ckw_b < ckw_a ? ckw_b : ckw_a); })

//: max
#undef max
#define max(a, b) ({ __auto_type ckw_a = (a); __auto_type ckw_b = (b); (__typeof__(ckw_a))(ckw_b > ckw_a ? ckw_b : ckw_a); })

//: convert
#undef convert_$T
#define convert_$T(x) (($T)(x))

//: convert_vector
#undef convert_$T
#define convert_$T(x) __builtin_convertvector((x), $T)

//: unaligned
typedef $T $NAME __attribute__((aligned(1)));

//: absolute.f
static inline $T $NAME($T x) {
    return as_$T(as_$U(x) << 1 >> 1);
}

//: load_part
// The elements from `first` up to `stop`. Memory under the others is not touched.
static inline $T $NAME(const $SPACE $E *p, int first, int stop, $T others) {
#if defined(__AVX512VL__)
    typedef float native __attribute__((vector_size($N * 4)));
    const float *address = (const float *)(size_t)p;
    return as_$T(__builtin_ia32_loadups${VECTOR_BITS}_mask(address, __builtin_astype(others, native), ((1 << stop) - 1) & -(1 << first)));
#elif defined(__AVX__) && $N == 16
    return ($T)($HALF(p, first, stop, others.lo), $HALF(p + 8, first - 8, stop - 8, others.hi));
#elif defined(__AVX__)
    typedef float native __attribute__((vector_size($N * 4)));
    typedef int flags __attribute__((vector_size($N * 4)));
    int$N wanted = ((int$N)($PLACES) >= first) & ((int$N)($PLACES) < stop);
    return wanted ? as_$T(__builtin_ia32_maskloadps$AVX_SUFFIX((const native *)(size_t)p, __builtin_astype(wanted, flags))) : others;
#else
    for (int at = first; at < stop; at++) others[at] = p[at];
    return others;
#endif
}

//: store_part
static inline void $NAME($SPACE $E *p, int first, int stop, $T values) {
#if defined(__AVX512VL__)
    typedef float native __attribute__((vector_size($N * 4)));
    __builtin_ia32_storeups${VECTOR_BITS}_mask((float *)(size_t)p, __builtin_astype(values, native), ((1 << stop) - 1) & -(1 << first));
#else
    // AVX's masked store is slower than this on AMD's processors.
    for (int at = first; at < stop; at++) p[at] = values[at];
#endif
}

//: dot_pairs
// Each element holds two 16-bit integers, and gives the sum of their two products.
static inline $T $NAME($T a, $T b) {
    typedef short native __attribute__((vector_size($N * 4)));
#if defined(__AVX512BW__) || (defined(__AVX2__) && $N < 16)
    return as_$T(__builtin_ia32_pmaddwd$VECTOR_BITS(__builtin_astype(a, native), __builtin_astype(b, native)));
#elif defined(__AVX2__)
    return ($T)($HALF(a.lo, b.lo), $HALF(a.hi, b.hi));
#else
    return as_$T(as_$U((a << 16 >> 16) * (b << 16 >> 16)) + as_$U((a >> 16) * (b >> 16)));
#endif
}

//: prefetch
// Into the second cache, which holds a long row. PoCL's own prefetch does nothing.
static inline void $NAME(const __global void *p) {
#if defined(__x86_64__) || defined(__aarch64__)
    __builtin_prefetch((const void *)(size_t)p, 0, 2);
#endif
}

//: widen_f16.avx
// LLVM would compare what it knows to be halves as halves, one at a time. The maximum and the 8 only hide that.
#if defined(__F16C__) && __has_builtin(__builtin_ia32_vcvtph2ps256)
static inline float$N $NAME(ushort$N bits) {
    typedef short native __attribute__((vector_size($N * 2)));
#if $N == 8
    const float8 wide = __builtin_ia32_vcvtph2ps256(__builtin_astype(bits, native));
    return __builtin_ia32_maxps256(wide, wide);
#elif defined(__AVX512F__)
    return __builtin_ia32_vcvtph2ps512_mask(__builtin_astype(bits, native), (float16)(0.0f), 0xffff, 8);
#else
    return (float16)($HALF(bits.lo), $HALF(bits.hi));
#endif
}
#else
$BY_ARITHMETIC
#endif

//: narrow_f16.avx
#if defined(__F16C__) && __has_builtin(__builtin_ia32_vcvtps2ph256)
static inline ushort$N $NAME(float$N x) {
#if $N == 8
    return __builtin_astype(__builtin_ia32_vcvtps2ph256(x, 0), ushort8);
#elif defined(__AVX512F__)
    typedef short native __attribute__((vector_size(32)));
    const native unused = __builtin_astype((short16)(0), native);
    return __builtin_astype(__builtin_ia32_vcvtps2ph512_mask(x, 0, unused, 0xffff), ushort16);
#else
    return (ushort16)($HALF(x.lo), $HALF(x.hi));
#endif
}
#else
$BY_ARITHMETIC
#endif
