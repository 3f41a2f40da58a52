#pragma OPENCL FP_CONTRACT OFF

#undef max
#define max(a, b) ({ __auto_type ckw_a = (a); __auto_type ckw_b = (b); (__typeof__(ckw_a))(ckw_b > ckw_a ? ckw_b : ckw_a); })

typedef float4 ckw_unaligned_float4 __attribute__((aligned(1)));

__kernel void scaled_sum(
    __global const float *restrict x, const long x_offset, const int x_stride0,
    __global const float *restrict bias, const long bias_offset,
    const float alpha,
    const long spare,
    __global float *restrict y, const long y_offset, const int y_stride0,
    const int M, const int N)
{
    x += x_offset;
    bias += bias_offset;
    y += y_offset;
    if (!((int)get_global_id(0) < (long)((ulong)(long)((M + 1) >> 1) + (ulong)(long)((ulong)2L * (ulong)spare)) * ((N + 3) >> 2))) return;
    const int tile = (int)get_global_id(0);
    const int i = tile / max((N + 3) >> 2, 1);
    const int j = tile % max((N + 3) >> 2, 1) * 4;
    if (i < ((M + 1) >> 1)) {
        const long t1 = 2L * (long)i;
        float4 x_tile;
        const long x_at = t1 * x_stride0 + j;
        if (t1 < M && j < N - 3) {
            x_tile = *(__global ckw_unaligned_float4 *)(x + x_at);
        } else {
            x_tile = (float4)(0.0f);
            if (t1 < M) {
                x_tile.s0 = x[x_at];
                if (j < N - 1) x_tile.s1 = x[x_at + 1];
                if (j < N - 2) x_tile.s2 = x[x_at + 2];
                if (j < N - 3) x_tile.s3 = x[x_at + 3];
            }
        }
        const float4 t2 = (float4)(alpha) * x_tile;
        float4 bias_tile;
        if (j < N - 3) {
            bias_tile = *(__global ckw_unaligned_float4 *)(bias + j);
        } else {
            bias_tile = (float4)(0.0f);
            bias_tile.s0 = bias[j];
            if (j < N - 1) bias_tile.s1 = bias[j + 1];
            if (j < N - 2) bias_tile.s2 = bias[j + 2];
            if (j < N - 3) bias_tile.s3 = bias[j + 3];
        }
        const float4 t3 = t2 + bias_tile;
        const long y_at = (long)i * (long)y_stride0 + j;
        if (j < N - 3) {
            *(__global ckw_unaligned_float4 *)(y + y_at) = t3;
        } else {
            y[y_at] = t3.s0;
            if (j < N - 1) y[y_at + 1] = t3.s1;
            if (j < N - 2) y[y_at + 2] = t3.s2;
            if (j < N - 3) y[y_at + 3] = t3.s3;
        }
    }
}
