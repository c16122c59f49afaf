/* The matrix product, for sizes at which BLAS takes longer to get ready than to multiply. */
#include "kernels.h"

enum { ROW = 1, COLUMN = 2 };
/* A tile of sums fills twelve registers, and a panel of the right matrix half the first cache. */
enum { TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES, PANEL_DEPTH = 256 };
enum { FEW = 4 }; /* Rows or columns up to which a tile would be mostly empty. */

typedef union {
    Vector halves[2];
    float values[TILE_COLUMNS];
} Strip;

typedef struct {
    Size start, length;
} Span;

INLINE float *at(const Array *matrix, Size row, Size column) {
    return float_at(matrix, 0, row, column);
}

VECTORIZED static void pack(Strip *panel, const Array *right, Span depth, Span columns) {
    Size down = right->stride[ROW], across = right->stride[COLUMN];
    const float *from = at(right, depth.start, columns.start);
    if (across == 1 && columns.length == TILE_COLUMNS) {
        for (Size k = 0; k < depth.length; k++) {
            panel[k].halves[0] = *(const Vector *)(from + k * down);
            panel[k].halves[1] = *(const Vector *)(from + k * down + LANES);
        }
        return;
    }
    const float *starts[TILE_COLUMNS]; /* Past the edge the last is repeated, and never stored. */
    for (Size j = 0; j < TILE_COLUMNS; j++) starts[j] = from + lesser(j, columns.length - 1) * across;
    for (int half = 0; half < 2; half++) {
        const float **s = starts + half * LANES;
        for (Size k = 0, i = 0; k < depth.length; k++, i += down)
            panel[k].halves[half] =
                (Vector){s[0][i], s[1][i], s[2][i], s[3][i], s[4][i], s[5][i], s[6][i], s[7][i]};
    }
}

INLINE void multiply_tile(Strip *tile, const Array *left, Span rows, Span depth, const Strip *panel) {
    const float *starts[TILE_ROWS];
    Vector low[TILE_ROWS] = {0}, high[TILE_ROWS] = {0};
    Size step = left->stride[COLUMN];
    for (int i = 0; i < TILE_ROWS; i++)
        starts[i] = at(left, rows.start + lesser(i, rows.length - 1), depth.start);
    for (Size k = 0; k < depth.length; k++) {
        for (int i = 0; i < TILE_ROWS; i++) {
            low[i] += starts[i][k * step] * panel[k].halves[0];
            high[i] += starts[i][k * step] * panel[k].halves[1];
        }
    }
    for (int i = 0; i < TILE_ROWS; i++) tile[i].halves[0] = low[i], tile[i].halves[1] = high[i];
}

INLINE void store_tile(const Array *out, const Array *base, Span rows, Span columns, Strip *tile) {
    Size to_step = out->stride[COLUMN], from_step = base->stride[COLUMN];
    bool whole = columns.length == TILE_COLUMNS && to_step == 1;
    for (Size i = 0; i < rows.length; i++) {
        float *to = at(out, rows.start + i, columns.start);
        const float *from = at(base, rows.start + i, columns.start);
        if (whole && from_step == 1) {
            for (int h = 0; h < 2; h++) ((Vector *)to)[h] = tile[i].halves[h] + ((Vector *)from)[h];
        } else if (whole && from_step == 0) {
            for (int h = 0; h < 2; h++) ((Vector *)to)[h] = tile[i].halves[h] + *from;
        } else {
            for (Size j = 0; j < columns.length; j++)
                to[j * to_step] = tile[i].values[j] + from[j * from_step];
        }
    }
}

VECTORIZED static void by_tiles(Array out, Array left, Array right, Array bias) {
    Size height = out.shape[ROW], width = out.shape[COLUMN], inner = left.shape[COLUMN];
    _Alignas(64) Strip panel[PANEL_DEPTH], tile[TILE_ROWS];
    for (Size k = 0; k < inner; k += PANEL_DEPTH) {
        Span depth = {k, lesser(PANEL_DEPTH, inner - k)};
        for (Size j = 0; j < width; j += TILE_COLUMNS) {
            Span columns = {j, lesser(TILE_COLUMNS, width - j)};
            pack(panel, &right, depth, columns);
            for (Size i = 0; i < height; i += TILE_ROWS) {
                Span rows = {i, lesser(TILE_ROWS, height - i)};
                multiply_tile(tile, &left, rows, depth, panel);
                store_tile(&out, k ? &out : &bias, rows, columns, tile);
            }
        }
    }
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
