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
