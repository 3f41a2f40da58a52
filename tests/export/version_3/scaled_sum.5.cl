#pragma OPENCL FP_CONTRACT OFF

__kernel void scaled_sum(
    __global const float *restrict x, const long x_offset, const long x_stride0, const long x_stride1,
    __global const float *restrict bias, const long bias_offset, const long bias_stride0,
    const float alpha,
    const long spare,
    __global float *restrict y, const long y_offset, const long y_stride0, const long y_stride1,
    const long M, const long N)
{
    x += x_offset;
    bias += bias_offset;
    y += y_offset;
    if ((long)get_global_id(0) < (1048576 < (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare)) * ((N + 3) >> 2L) ? ((long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare)) + 7) >> 3L : (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare))) * ((N + 3) >> 2L)) {
        const long run = (long)get_global_id(0) / max((N + 3) >> 2L, 1L);
        const long column = (long)get_global_id(0) % max((N + 3) >> 2L, 1L);
        const long run_start = run * (1048576 < (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare)) * ((N + 3) >> 2L) ? 8 : 1);
        const long whole_end = column * 4 < N - 3 ? min(min(run_start + (1048576 < (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare)) * ((N + 3) >> 2L) ? 8 : 1), (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare))), (M + 1) >> 1L) : run_start;
        for (long row = run_start; row < whole_end; row += 1) {
            const long i = row;
            const long j = column * 4;
            if (i < ((M + 1) >> 1L)) {
                const long t1 = 2 * i;
                const long x_at = t1 * x_stride0 + j * x_stride1;
                float4 x_tile = (float4)(x[x_at], x[x_at + x_stride1], x[x_at + 2 * x_stride1], x[x_at + 3 * x_stride1]);
                const float4 t2 = (float4)(alpha) * x_tile;
                const long bias_at = j * bias_stride0;
                float4 bias_tile = (float4)(bias[bias_at], bias[bias_at + bias_stride0], bias[bias_at + 2 * bias_stride0], bias[bias_at + 3 * bias_stride0]);
                const float4 t3 = t2 + bias_tile;
                const long y_at = i * y_stride0 + j * y_stride1;
                y[y_at] = t3.s0;
                y[y_at + y_stride1] = t3.s1;
                y[y_at + 2 * y_stride1] = t3.s2;
                y[y_at + 3 * y_stride1] = t3.s3;
            }
        }
        const long edge_start = run_start + max(whole_end - run_start, 0L);
        #pragma unroll 1
        for (long row = edge_start; row < min(run_start + (1048576 < (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare)) * ((N + 3) >> 2L) ? 8 : 1), (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare))); row += 1) {
            const long i = row;
            const long j = column * 4;
            if (i < ((M + 1) >> 1L)) {
                const long t4 = 2 * i;
                float4 x_tile;
                const long x_at = t4 * x_stride0 + j * x_stride1;
                if (t4 < M && j < N - 3) {
                    x_tile = (float4)(x[x_at], x[x_at + x_stride1], x[x_at + 2 * x_stride1], x[x_at + 3 * x_stride1]);
                } else {
                    x_tile = (float4)(0.0f);
                    if (t4 < M) {
                        x_tile.s0 = x[x_at];
                        if (j < N - 1) x_tile.s1 = x[x_at + x_stride1];
                        if (j < N - 2) x_tile.s2 = x[x_at + 2 * x_stride1];
                        if (j < N - 3) x_tile.s3 = x[x_at + 3 * x_stride1];
                    }
                }
                float4 bias_tile;
                const long bias_at = j * bias_stride0;
                const float4 t5 = (float4)(alpha) * x_tile;
                if (j < N - 3) {
                    bias_tile = (float4)(bias[bias_at], bias[bias_at + bias_stride0], bias[bias_at + 2 * bias_stride0], bias[bias_at + 3 * bias_stride0]);
                } else {
                    bias_tile = (float4)(0.0f);
                    bias_tile.s0 = bias[bias_at];
                    if (j < N - 1) bias_tile.s1 = bias[bias_at + bias_stride0];
                    if (j < N - 2) bias_tile.s2 = bias[bias_at + 2 * bias_stride0];
                    if (j < N - 3) bias_tile.s3 = bias[bias_at + 3 * bias_stride0];
                }
                const long y_at = i * y_stride0 + j * y_stride1;
                const float4 t6 = t5 + bias_tile;
                if (j < N - 3) {
                    y[y_at] = t6.s0;
                    y[y_at + y_stride1] = t6.s1;
                    y[y_at + 2 * y_stride1] = t6.s2;
                    y[y_at + 3 * y_stride1] = t6.s3;
                } else {
                    y[y_at] = t6.s0;
                    if (j < N - 1) y[y_at + y_stride1] = t6.s1;
                    if (j < N - 2) y[y_at + 2 * y_stride1] = t6.s2;
                    if (j < N - 3) y[y_at + 3 * y_stride1] = t6.s3;
                }
            }
        }
    }
}
