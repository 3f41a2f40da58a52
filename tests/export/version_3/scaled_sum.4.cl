#pragma OPENCL FP_CONTRACT OFF

__kernel void scaled_sum(
    __global const float *restrict x, const long x_offset, const long x_stride0,
    __global const float *restrict bias, const long bias_offset,
    const float alpha,
    const long spare,
    __global float *restrict y, const long y_offset, const long y_stride0,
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
                const long x_at = t1 * x_stride0 + j;
                float4 x_tile = vload4(0, x + x_at);
                const float4 t2 = (float4)(alpha) * x_tile;
                float4 bias_tile = vload4(0, bias + j);
                const long y_at = i * y_stride0 + j;
                vstore4(t2 + bias_tile, 0, y + y_at);
            }
        }
        const long edge_start = run_start + max(whole_end - run_start, 0L);
        #pragma unroll 1
        for (long row = edge_start; row < min(run_start + (1048576 < (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare)) * ((N + 3) >> 2L) ? 8 : 1), (long)((ulong)((M + 1) >> 1L) + (ulong)(long)((ulong)2L * (ulong)spare))); row += 1) {
            const long i = row;
            const long j = column * 4;
            if (i < ((M + 1) >> 1L)) {
                const long t3 = 2 * i;
                float4 x_tile;
                const long x_at = t3 * x_stride0 + j;
                if (t3 < M && j < N - 3) {
                    x_tile = vload4(0, x + x_at);
                } else {
                    x_tile = (float4)(0.0f);
                    if (t3 < M) {
                        x_tile.s0 = x[x_at];
                        if (j < N - 1) x_tile.s1 = x[x_at + 1];
                        if (j < N - 2) x_tile.s2 = x[x_at + 2];
                        if (j < N - 3) x_tile.s3 = x[x_at + 3];
                    }
                }
                float4 bias_tile;
                const float4 t4 = (float4)(alpha) * x_tile;
                if (j < N - 3) {
                    bias_tile = vload4(0, bias + j);
                } else {
                    bias_tile = (float4)(0.0f);
                    bias_tile.s0 = bias[j];
                    if (j < N - 1) bias_tile.s1 = bias[j + 1];
                    if (j < N - 2) bias_tile.s2 = bias[j + 2];
                    if (j < N - 3) bias_tile.s3 = bias[j + 3];
                }
                const long y_at = i * y_stride0 + j;
                const float4 t5 = t4 + bias_tile;
                if (j < N - 3) {
                    vstore4(t5, 0, y + y_at);
                } else {
                    y[y_at] = t5.s0;
                    if (j < N - 1) y[y_at + 1] = t5.s1;
                    if (j < N - 2) y[y_at + 2] = t5.s2;
                    if (j < N - 3) y[y_at + 3] = t5.s3;
                }
            }
        }
    }
}
