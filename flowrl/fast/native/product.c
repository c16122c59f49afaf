/* Matrix products, by whichever way suits the shapes and the processor. */
#define BY_TILES by_narrow_tiles
#include "tiles.h"

enum { FEW = 4 }; /* Rows or columns up to which a tile would be mostly empty. */

#ifdef FLOWRL_ALWAYS_WIDE
#define HAS_WIDE_VECTORS true
#else
#define HAS_WIDE_VECTORS __builtin_cpu_supports("avx512f")
#endif

VECTORIZED static void by_tiles(const Product *p) {
#ifdef NEEDS_AVX2
    if (p->out.columns.length > WIDTH && HAS_WIDE_VECTORS) {
        by_wide_tiles(p);
        return;
    }
#endif
    by_narrow_tiles(p);
}

/* Leaves the sums of the lanes of eight vectors in the first. */
INLINE void add_each_up(Eight *v) {
    for (int half = 4; half > 1; half /= 2)
        for (int n = 0; n < half; n++)
            v[n] = SHUFFLE(v[2 * n], v[2 * n + 1], 0, 2, 8, 10, 4, 6, 12, 14) +
                   SHUFFLE(v[2 * n], v[2 * n + 1], 1, 3, 9, 11, 5, 7, 13, 15);
    v[0] = SHUFFLE(v[0], v[1], 0, 1, 2, 3, 8, 9, 10, 11) +
           SHUFFLE(v[0], v[1], 4, 5, 6, 7, 12, 13, 14, 15);
}

/* Eight rows at a time, for a product whose factors both adjoin along the inner axis. */
VECTORIZED static void by_dots(const Product *p) {
    Size inner = p->left.columns.length, whole = inner / 8 * 8;
    EACH_SPAN(rows, p->out.rows.length, 8) {
        const float *starts[8];
        const Size step = p->left.rows.step;
        for (int i = 0; i < 8; i++)
            starts[i] = p->left.data + (rows.start + lesser(i, rows.length - 1)) * step;
        for (Size j = 0; j < p->out.columns.length; j++) {
            const float *column = p->right.data + j * p->right.columns.step;
            Eight sums[8];
            UNROLLED for (int i = 0; i < 8; i++) sums[i] = (Eight){0};
            for (Size k = 0; k < whole; k += 8)
                UNROLLED for (int i = 0; i < 8; i++)
                    sums[i] += *(const Eight *)(starts[i] + k) * *(const Eight *)(column + k);
            add_each_up(sums);
            const Eight totals = sums[0];
            float *out = at(&p->out, rows.start, j);
            const float *bias = at(&p->bias, rows.start, j);
            for (Size i = 0; i < rows.length; i++) {
                float sum = totals[i];
                for (Size k = whole; k < inner; k++) sum += starts[i][k] * column[k];
                sum += bias[i * p->bias.rows.step];
                out[i * p->out.rows.step] = ended(p->ending, sum, &p->other, rows.start + i, j);
            }
        }
    }
}

INLINE Matrix transposed(Matrix m) { return (Matrix){m.data, m.columns, m.rows}; }

INLINE void transpose(Product *p) {
    *p = (Product){transposed(p->out),  transposed(p->bias),  transposed(p->right),
                   transposed(p->left), transposed(p->other), p->ending};
}

INLINE Matrix matrix_of(const Array *a, Size n) {
    return (Matrix){float_at(a, n, 0, 0), {a->shape[1], a->stride[1]}, {a->shape[2], a->stride[2]}};
}

/* out = ending(bias + left · right), for each of a batch of matrices. */
VECTORIZED static const char *multiply(const Array *operands, Ending ending) {
    for (Size n = 0; n < operands->shape[0]; n++) {
        Product p = {matrix_of(&operands[0], n),
                     matrix_of(&operands[1], n),
                     matrix_of(&operands[2], n),
                     matrix_of(&operands[3], n),
                     matrix_of(&operands[ending < RELU_BACKWARD ? 0 : 4], n),
                     ending};
        Size height = p.out.rows.length, width = p.out.columns.length;
        Size inner = p.left.columns.length;
        bool in_line = p.left.columns.step == 1 && p.right.rows.step == 1 && inner >= 2 * LANES;
        bool by_dot = in_line && lesser(height, width) <= FEW;
        /* With few rows, turning a large right matrix would take longer than multiplying. */
        bool is_flat = in_line && height <= WIDTH && width > height && inner >= DEPTH;
        if (by_dot ? width > height : is_flat || (width < LANES && width < height)) transpose(&p);
        (by_dot ? by_dots : by_tiles)(&p);
    }
    return NULL;
}

static const char *addmm(const Array *operands) { return multiply(operands, PLAIN); }
static const char *then_relu(const Array *operands) { return multiply(operands, RELU); }
static const char *then_relu_backward(const Array *a) { return multiply(a, RELU_BACKWARD); }
static const char *then_tanh_backward(const Array *a) { return multiply(a, TANH_BACKWARD); }

/* From a flat array and the places of its rows and its columns. False if one is out of range. */
VECTORIZED static bool gather_matrix(Matrix *matrix, const Array *flat, const Array *rows,
                                     const Array *columns) {
    const Array *tables[] = {rows, columns};
    Axis *axes[] = {&matrix->rows, &matrix->columns};
    uint64_t room = (uint64_t)flat->shape[2];
    matrix->data = flat->data;
    for (int n = 0; n < 2; n++) {
        if (!is_contiguous(flat) || !is_contiguous(tables[n])) return false;
        const int64_t *places = tables[n]->data;
        Size length = tables[n]->shape[1] * tables[n]->shape[2];
        uint64_t last = 0;
        for (Size i = 0; i < length; i++)
            last = (uint64_t)places[i] > last ? (uint64_t)places[i] : last;
        if (last >= room) return false;
        room -= last;
        *axes[n] = (Axis){length, 0, places};
    }
    return true;
}

/* The same of three gathered matrices. Without a bias it adds to `out`, whose rows may overlap. */
VECTORIZED static const char *contract(const Array *operands, const Array *bias) {
    Product p = {0};
    if (!gather_matrix(&p.out, &operands[0], &operands[1], &operands[2]) ||
        !gather_matrix(&p.left, &operands[3], &operands[4], &operands[5]) ||
        !gather_matrix(&p.right, &operands[6], &operands[7], &operands[8]))
        return "a place is out of range";
    p.bias = bias ? matrix_of(bias, 0) : p.out;
    p.other.data = p.out.data;
    /* Rows that overlap must all add one depth before the next, or their order would show. */
    Axis inner = p.left.columns, right_rows = p.right.rows;
    Size most = bias ? inner.length : DEPTH;
    EACH_SPAN(depth, inner.length, most) {
        p.left.columns = (Axis){depth.length, 0, inner.places + depth.start};
        p.right.rows = (Axis){depth.length, 0, right_rows.places + depth.start};
        by_tiles(&p);
    }
    return NULL;
}

static const char *contract_onto_bias(const Array *a) { return contract(a, &a[9]); }
static const char *contract_and_add(const Array *operands) { return contract(operands, NULL); }

#define PRODUCT "f:bmn < f:BMN f:bmk f:bkn"
/* Rows come in groups, `g`, which must not overlap in `out`, as threads share those. */
#define GATHERED "f:11x < i:1gm i:11n f:11y i:1gm i:11k f:11z i:11k i:11n"

const Kernel product_kernels[] = {
    {"addmm", PRODUCT, addmm},
    {"addmm_relu", PRODUCT, then_relu},
    {"addmm_threshold_backward", PRODUCT " f:bmn", then_relu_backward},
    {"addmm_tanh_backward", PRODUCT " f:bmn", then_tanh_backward},
    {"contract", GATHERED " f:11N", contract_onto_bias, .shared_by = 'g'},
    {"contract_add", GATHERED, contract_and_add, .shared_by = 'g'},
    {0},
};
