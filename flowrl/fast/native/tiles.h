/* The matrix product: a panel of the right matrix is copied to where the first cache holds it, and
 * multiplied with a few rows of the left one at a time.
 *
 * It is compiled once for each width of vector, as the function BY_TILES. Each sum is added up in
 * the same order at any width, so the results have the same bits. */
#include "kernels.h"

enum { ROW = 1, COLUMN = 2 };
/* A tile of sums fills twelve registers, and a panel of the right matrix fits the first cache. */
enum { HEIGHT = 6, VECTORS = 2, WIDTH = VECTORS * LANES, DEPTH = 256 };
enum { BLOCK = 64 * HEIGHT }; /* Rows that stay in the second cache from one panel to the next. */

typedef Vector Tile[HEIGHT][VECTORS];

INLINE float *at(const Array *matrix, Size row, Size column) {
    return float_at(matrix, 0, row, column);
}

/* Past the matrix's edge the panel repeats its last column, whose sums are never stored. */
INLINE void pack(Vector *panel, const Array *right, Span depth, Span columns) {
    Size down = right->stride[ROW], across = right->stride[COLUMN];
    const float *from = at(right, depth.start, columns.start);
    if (across == 1 && columns.length == WIDTH) {
        for (Size k = 0; k < depth.length; k++)
            for (int v = 0; v < VECTORS; v++)
                panel[k * VECTORS + v] = ((Vector *)(from + k * down))[v];
        return;
    }
    for (int v = 0; v < VECTORS; v++) {
        const float *s[LANES];
        for (int j = 0; j < LANES; j++)
            s[j] = from + lesser(v * LANES + j, columns.length - 1) * across;
        for (Size k = 0, i = 0; k < depth.length; k++, i += down)
            panel[k * VECTORS + v] = (Vector){
                s[0][i], s[1][i], s[2][i],  s[3][i],  s[4][i],  s[5][i],  s[6][i],  s[7][i],
#ifdef WIDE
                s[8][i], s[9][i], s[10][i], s[11][i], s[12][i], s[13][i], s[14][i], s[15][i],
#endif
            };
    }
}

/* out[row, columns] = base[row, columns] + sums */
INLINE void store_row(const Array *out, const Array *base, Size row, Span columns,
                      const Vector *sums) {
    Size to_step = out->stride[COLUMN], from_step = base->stride[COLUMN];
    float *to = at(out, row, columns.start);
    const float *from = at(base, row, columns.start);
    bool whole = columns.length == WIDTH && to_step == 1;
    if (whole && from_step == 1) {
        for (int v = 0; v < VECTORS; v++) ((Vector *)to)[v] = sums[v] + ((Vector *)from)[v];
    } else if (whole && from_step == 0) {
        for (int v = 0; v < VECTORS; v++) ((Vector *)to)[v] = sums[v] + *from;
    } else {
        const float *each = (const float *)sums;
        for (Size j = 0; j < columns.length; j++) to[j * to_step] = each[j] + from[j * from_step];
    }
}

INLINE void multiply_tile(Tile tile, const Array *left, Span rows, Span depth,
                          const Vector *panel) {
    const float *starts[HEIGHT];
    Tile sums = {0};
    Size step = left->stride[COLUMN];
    for (int i = 0; i < HEIGHT; i++)
        starts[i] = at(left, rows.start + lesser(i, rows.length - 1), depth.start);
    for (Size k = 0; k < depth.length; k++, panel += VECTORS)
        for (int i = 0; i < HEIGHT; i++)
            for (int v = 0; v < VECTORS; v++) sums[i][v] += starts[i][k * step] * panel[v];
    for (int i = 0; i < HEIGHT; i++)
        for (int v = 0; v < VECTORS; v++) tile[i][v] = sums[i][v];
}

INLINE void multiply_block(const Array *out, const Array *left, const Array *right,
                           const Array *bias, Span block) {
    _Alignas(64) Vector panel[DEPTH * VECTORS];
    Tile tile;
    EACH_SPAN(depth, left->shape[COLUMN], DEPTH) {
        EACH_SPAN(columns, out->shape[COLUMN], WIDTH) {
            pack(panel, right, depth, columns);
            EACH_SPAN(part, block.length, HEIGHT) {
                Span rows = {block.start + part.start, part.length};
                multiply_tile(tile, left, rows, depth, panel);
                for (Size i = 0; i < rows.length; i++)
                    store_row(out, depth.start ? out : bias, rows.start + i, columns, tile[i]);
            }
        }
    }
}

VECTORIZED void BY_TILES(Array out, Array left, Array right, Array bias) {
    EACH_SPAN(block, out.shape[ROW], BLOCK) multiply_block(&out, &left, &right, &bias, block);
}
