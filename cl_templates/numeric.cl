// Where OpenCL's built-ins differ from NumPy. Each section serves scalars and vectors alike.
// $T is the type, $U its unsigned twin, $N the width's suffix and $BITS an element's size.

//: floor_divide.i
static inline $T $NAME($T a, $T b) {
    const $T zero = ($T)(0), one = ($T)(1), minus_one = ($T)(-1);
    const $T safe = ((b == zero) | (b == minus_one)) ? one : b;
    const $T quotient = a / safe - (((a % safe != zero) & ((a ^ safe) < zero)) ? one : zero);
    const $U negated = ($U)(0) - as_$U(a);
    return b == zero ? zero : b == minus_one ? as_$T(negated) : quotient;
}

//: floor_divide.u
static inline $T $NAME($T a, $T b) {
    return b == ($T)(0) ? ($T)(0) : a / (b == ($T)(0) ? ($T)(1) : b);
}

//: floor_divide.f
static inline $T $NAME($T a, $T b) {
    const $T zero = ($T)(0), one = ($T)(1), rest = fmod(a, b);
    const $T near = (a - rest) / b - (((rest != zero) & ((b < zero) != (rest < zero))) ? one : zero);
    const $T whole = floor(near) + (near - floor(near) > ($T)(0.5f) ? one : zero);
    return b == zero ? a / b : near == zero ? copysign(zero, a / b) : whole;
}

//: residual.fma
static inline $T $NAME($T x, $T y, $T a) {
    return fma(-x, y, a);
}

//: residual.integers
static inline $T $NAME($T x, $T y, $T a) {
    // a - x * y, where that is a few ulp of a: the low 32 bits of the significands' product then decide it.
    const $U ex = as_$U(x) >> 23 & 255u, ey = as_$U(y) >> 23 & 255u, ea = as_$U(a) >> 23 & 255u;
    const $U mx = (as_$U(x) & 0x7fffffu) | 0x800000u, my = (as_$U(y) & 0x7fffffu) | 0x800000u;
    const $U shift = ea + 150u - ex - ey, rest = (((as_$U(a) & 0x7fffffu) | 0x800000u) << shift) - mx * my;
    const $T scaled = convert_$T(as_int$N(rest)) * as_$T((104u - shift) << 23) * as_$T(as_$U(a) & 0xff800000u);
    return ((ex - 1u < 254u) & (ey - 1u < 254u) & (ea - 1u < 254u)) ? scaled : ($T)(0.0f);
}

//: divide.f
static inline $T $NAME($T a, $T b) {
    // OpenCL lets a quotient be 2.5 ulp off, so that floor(41 / 41) could be 0. The residual corrects that.
    const $T near = a / b, rest = $RESIDUAL(near, b, a), nearer = near + rest / b;
    return fabs($RESIDUAL(nearer, b, a)) < fabs(rest) ? nearer : near;
}

//: sqrt.f
static inline $T $NAME($T x) {
    // OpenCL lets a root be 3 ulp off. The residual corrects that.
    const $T near = sqrt(x), rest = $RESIDUAL(near, near, x), nearer = near + 0.5f * (rest / near);
    return fabs($RESIDUAL(nearer, nearer, x)) < fabs(rest) ? nearer : near;
}

//: remainder.i
static inline $T $NAME($T a, $T b) {
    const $T zero = ($T)(0), safe = ((b == zero) | (b == ($T)(-1))) ? ($T)(1) : b, rest = a % safe;
    return rest + (((rest != zero) & ((rest ^ safe) < zero)) ? safe : zero);
}

//: remainder.u
static inline $T $NAME($T a, $T b) {
    return a % (b == ($T)(0) ? ($T)(1) : b);
}

//: remainder.f
static inline $T $NAME($T a, $T b) {
    const $T zero = ($T)(0), rest = fmod(a, b);
    return rest == zero ? copysign(zero, b) : (b < zero) != (rest < zero) ? rest + b : rest;
}

//: power.i power.u
static inline $T $NAME($T base, $T exponent) {
    const $T zero = ($T)(0), one = ($T)(1);
    ulong$N result = (ulong$N)(1), square = convert_ulong$N(base), bits = convert_ulong$N(exponent);
    for (int bit = 0; bit < $BITS; bit++, bits >>= 1, square *= square)
        result = (bits & 1UL) != 0UL ? result * square : result;
    return ((exponent < zero) & (base != one) & (base != ($T)(-1))) ? zero : as_$T(convert_$U(result));
}

//: left_shift.i left_shift.u
static inline $T $NAME($T a, $T count) {
    const $U shifted = as_$U(a) << as_$U(count);
    return as_$U(count) < ($U)($BITS) ? as_$T(shifted) : ($T)(0);
}

//: right_shift.i
static inline $T $NAME($T a, $T count) {
    return a >> (as_$U(count) < ($U)($BITS) ? count : ($T)($BITS - 1));
}

//: right_shift.u
static inline $T $NAME($T a, $T count) {
    return count < ($T)($BITS) ? a >> count : ($T)(0);
}

//: absolute.i
static inline $T $NAME($T a) {
    // abs() of the lowest value is undefined on some compilers.
    const $U negated = ($U)(0) - as_$U(a);
    return max(a, as_$T(negated));
}

//: periodic
static inline $T $NAME($T x) {
    // PoCL 3 gets a vector's small elements wrong if another is large.
    if (all(fabs(x) < 0x1p23f)) return $FUNCTION(x);
    return ($T)($ELEMENTS);
}

//: advance
static inline long $NAME(long counter, long stop, long step) {
    // Going past the stop could overflow.
    const ulong ahead = (ulong)stop - (ulong)counter;
    return (step > 0 ? ahead > (ulong)step : ahead < (ulong)step) ? counter + step : stop;
}

//: maximum.f
static inline $T $NAME($T a, $T b) {
    return ((a > b) | (a != a)) ? a : b;
}

//: minimum.f
static inline $T $NAME($T a, $T b) {
    return ((a < b) | (a != a)) ? a : b;
}

//: multiply_add.f
static inline $T $NAME($T a, $T b, $T c) {
#pragma OPENCL FP_CONTRACT ON
    return a * b + c;
}

//: fast_exp2.f
static inline $T $NAME($T x) {
#pragma OPENCL FP_CONTRACT ON
    x = x < -127.0f ? ($T)(-127.0f) : x;
    x = x > 128.0f ? ($T)(128.0f) : x;
    // Adding 1.5 * 2^23 + 127 rounds x, and leaves its biased exponent in the low bits.
    const $T shifted = x + 12583039.0f, f = x - (shifted - 12583039.0f);
    const $T rest = (((0.0013264739f * f + 0.009671517f) * f + 0.055507336f) * f + 0.24022242f) * f + 0.693147f;
    return (rest * f + 1.0f) * as_$T(as_$U(shifted) << 23);
}

//: exp.f
static inline $T $NAME($T x) {
#pragma OPENCL FP_CONTRACT ON
    const $T within = x < -104.0f ? ($T)(-104.0f) : x > 89.0f ? ($T)(89.0f) : x;
    // Adding 1.5 * 2^23 + 254 rounds x / ln 2, and leaves twice its half's biased exponent in the low bits.
    const $T shifted = within * 1.442695f + 12583166.0f, n = shifted - 12583166.0f;
    const $T r = (within - n * 0.693359375f) + n * 0.00021219444f;
    const $T rest = (((0.0013751314f * r + 0.008368942f) * r + 0.041669536f) * r + 0.16666518f) * r + 0.49999988f;
    // Two factors reach the subnormal numbers. A plain 0 spares the slow way that some CPUs take to those.
    const $U both = as_$U(shifted), first = both >> 1;
    const $T second = x < -104.0f ? ($T)(0.0f) : as_$T((both - first) << 23);
    return ((rest * (r * r) + r) + 1.0f) * as_$T(first << 23) * second;
}

//: tanh.f
static inline $T $NAME($T x) {
#pragma OPENCL FP_CONTRACT ON
    const $T size = as_$T(as_$U(x) << 1 >> 1), a = size > 10.0f ? ($T)(10.0f) : size, z = a * a;
    const $T odd = (((-0.005704984f * z + 0.020639084f) * z - 0.053739715f) * z + 0.13331442f) * z - 0.3333328f;
    // Further out it is 1 - 2 / (exp(2a) + 1), where nothing cancels.
    const $T shifted = a * 2.88539f + 12583039.0f, n = shifted - 12583039.0f;
    const $T r = (2.0f * a - n * 0.693359375f) + n * 0.00021219444f;
    const $T rest = (((0.0013751314f * r + 0.008368942f) * r + 0.041669536f) * r + 0.16666518f) * r + 0.49999988f;
    const $T far = 1.0f - 2.0f / (((rest * (r * r) + r) + 1.0f) * as_$T(as_$U(shifted) << 23) + 1.0f);
    return as_$T(as_$U(a > 0.625f ? far : odd * z * a + a) | (as_$U(x) & 0x80000000u));
}

//: saturate
static inline $R $NAME($T x) {
    const $T low = ($T)($LOW), past = ($T)($PAST);
    const $R inside = convert_$R(((x > low) & (x < past)) ? x : ($T)(0));
    return convert_$MASK(x >= past) ? ($R)($MAX) : convert_$MASK(x <= low) ? ($R)($MIN) : inside;
}

//: widen_f16
static inline float$N $NAME(ushort$N bits) {
    const uint$N wide = convert_uint$N(bits), rest = (wide & 0x7fffu) << 13;
    const uint$N subnormal = as_uint$N(as_float$N(rest + (113u << 23)) - 0x1p-14f);
    const uint$N normal = rest + (rest >= 31u << 23 ? (uint$N)(224u << 23) : (uint$N)(112u << 23));
    return as_float$N((rest < 1u << 23 ? subnormal : normal) | (wide & 0x8000u) << 16);
}

//: narrow_f16
static inline ushort$N $NAME(float$N x) {
    const uint$N size = as_uint$N(x) & 0x7fffffffu;
    // Adding a half leaves the multiples of 2^-24, correctly rounded, in the last bits.
    const uint$N subnormal = as_uint$N(as_float$N(size) + 0.5f) - (126u << 23);
    const uint$N normal = min((size - (112u << 23) + 0xfffu + (size >> 13 & 1u)) >> 13, (uint$N)(0x7c00u));
    const uint$N rest = size > 0x7f800000u ? (uint$N)(0x7e00u) : size < 113u << 23 ? subnormal : normal;
    return convert_ushort$N(rest | (as_uint$N(x) >> 16 & 0x8000u));
}

//: widen_f16.fp16
static inline float$N $NAME(ushort$N bits) {
    return convert_float$N(as_half$N(bits));
}

//: keep_rounding
#if defined(__SPIRV64__) || defined(__SPIRV32__)
    // Mesa drops a rounding whose result is widened again. A bit that only a NaN gets stops it.
    held |= convert_ushort$N((x != x) & 1);
#endif

//: narrow_f16.fp16
static inline ushort$N $NAME(float$N x) {
    ushort$N held = as_ushort$N(convert_half$N(x));
$KEEP_ROUNDING
    return held;
}

//: narrow_f64
static inline ushort$N $NAME(double$N x) {
    // An inexact float is made odd, so that rounding it again gives what rounding once would.
    const float$N near = convert_float$N(x);
    const double$N excess = fabs(convert_double$N(near)) - fabs(x);
    const uint$N toward_zero = as_uint$N(near) - (convert_uint$N(excess > 0.0) & 1u);
    return $NARROW(as_float$N(toward_zero | (convert_uint$N((excess > 0.0) | (excess < 0.0)) & 1u)));
}

//: widen_bf16
static inline float$N $NAME(ushort$N bits) {
    return as_float$N(convert_uint$N(bits) << 16);
}

//: narrow_bf16
static inline ushort$N $NAME(float$N x) {
    const uint$N bits = as_uint$N(x);
    return convert_ushort$N((x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

//: by_halves
static inline $R $NAME($T x) {
    return ($R)($HALF(x.lo), $HALF(x.hi));
}

//: by_parts
static inline $T $NAME($PARAMETERS) {
    return ($T)($PARTS);
}

//: atomic
static inline $T $NAME(volatile $SPACE $T *cell, $T b) {
    volatile $SPACE $U *bits = (volatile $SPACE $U *)cell;
    $U expected, found = 0;
    do {
        expected = found;
        const $T a = as_$T(expected);
        found = $SWAP(bits, expected, as_$U($COMBINED));
    } while (found != expected);
    return as_$T(found);
}

//: compare_exchange
static inline $T $NAME(volatile $SPACE $T *cell, $T expected, $T b) {
    return as_$T($SWAP((volatile $SPACE $U *)cell, as_$U(expected), as_$U(b)));
}

//: sampler
__constant sampler_t $NAME = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
