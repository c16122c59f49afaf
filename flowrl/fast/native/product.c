/* Matrix products, by whichever way suits the shapes and the processor. */
#define BY_TILES by_narrow_tiles
#include "tiles.h"

enum { FEW = 4 }; /* Rows or columns up to which a tile would be mostly empty. */

VECTORIZED static void by_tiles(Array out, Array left, Array right, Array bias) {
#ifdef NEEDS_AVX2
    if (out.shape[COLUMN] > WIDTH && __builtin_cpu_supports("avx512f")) {
        by_wide_tiles(out, left, right, bias);
        return;
    }
#endif
    by_narrow_tiles(out, left, right, bias);
}

INLINE float dot(const float *a, const float *b, Size length) {
    Vector even = {0}, odd = {0};
    Size k = 0;
    for (; k + 2 * LANES <= length; k += 2 * LANES) {
        even += *(const Vector *)(a + k) * *(const Vector *)(b + k);
        odd += *(const Vector *)(a + k + LANES) * *(const Vector *)(b + k + LANES);
    }
    even += odd;
    float sum = add_lanes(&even);
    for (; k < length; k++) sum += a[k] * b[k];
    return sum;
}

VECTORIZED static void by_dots(Array out, Array left, Array right, Array bias) {
    for (Size i = 0; i < out.shape[ROW]; i++)
        for (Size j = 0; j < out.shape[COLUMN]; j++)
            *at(&out, i, j) =
                *at(&bias, i, j) + dot(at(&left, i, 0), at(&right, 0, j), left.shape[COLUMN]);
}

INLINE Array transposed(Array matrix) { return swap_axes(matrix, ROW, COLUMN); }

/* out = bias + left · right */
VECTORIZED static const char *addmm(const Array *operands) {
    Array out = operands[0], bias = operands[1], left = operands[2], right = operands[3];
    Size height = out.shape[ROW], width = out.shape[COLUMN], inner = left.shape[COLUMN];
    bool in_line = left.stride[COLUMN] == 1 && right.stride[ROW] == 1;
    if (in_line && inner >= 2 * LANES && lesser(height, width) <= FEW)
        by_dots(out, left, right, bias);
    else if (width <= LANES && width < height)
        by_tiles(transposed(out), transposed(right), transposed(left), transposed(bias));
    else
        by_tiles(out, left, right, bias);
    return NULL;
}

const Kernel product_kernels[] = {{"addmm", "f:1mn < f:1MN f:1mk f:1kn", addmm}, {0}};
