/* The matrix product: a panel of the right matrix is copied to where the first cache holds it, and
 * multiplied with a few rows of the left one at a time.
 *
 * It is compiled once for each width of vector, as the function BY_TILES. Each sum is added up in
 * the same order at any width, so the results have the same bits.
 *
 * Where rows overlap in the output, as a convolution's windows do, a later row meets a place with
 * an earlier column. So the columns of such a product are taken from the last to the first: each
 * place then gets its terms in the order of the rows, wherever tiles, blocks and threads cut. */
#include "product.h"

/* A tile of sums fills twelve registers, and a panel of the right matrix fits the first cache. */
enum { HEIGHT = 6, VECTORS = 2, WIDTH = VECTORS * LANES, DEPTH = 256 };
enum { NARROW_HEIGHT = 8 };   /* Of a tile that is one vector wide. */
enum { SHORT_HEIGHT = 4 };    /* Of one for the last rows. */
enum { BLOCK = 64 * HEIGHT }; /* Rows that stay in the second cache from one panel to the next. */

typedef int32_t Mask __attribute__((vector_size(sizeof(Vector))));

/* Some columns of the right matrix, over some of its rows. */
typedef struct {
    const float *values;
    Size step;
    Span depth, columns;
    const Matrix *base; /* What the sums are added to. */
    Ending ending;
    bool in_vectors; /* Whether whole vectors can be stored. */
} Panel;

INLINE bool adjoin(Axis axis, Span span) {
    if (!axis.places) return axis.step == 1;
    for (Size n = 1; n < span.length; n++)
        if (axis.places[span.start + n] != axis.places[span.start] + n) return false;
    return true;
}

/* Eight rows of `to` from eight columns whose numbers adjoin. */
INLINE void turn(float *to, const float *const *columns, Size start) {
    Eight a[8], b[8];
    for (int n = 0; n < 8; n++) a[n] = *(const Eight *)(columns[n] + start);
    for (int n = 0; n < 8; n += 2) {
        b[n] = SHUFFLE(a[n], a[n + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        b[n + 1] = SHUFFLE(a[n], a[n + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    for (int n = 0; n < 4; n++) {
        int first = n / 2 * 4 + n % 2;
        a[2 * n] = SHUFFLE(b[first], b[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        a[2 * n + 1] = SHUFFLE(b[first], b[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    for (int n = 0; n < 4; n++) {
        *(Eight *)(to + n * WIDTH) = SHUFFLE(a[n], a[n + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        *(Eight *)(to + (n + 4) * WIDTH) = SHUFFLE(a[n], a[n + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

/* Past the matrix's edge the panel repeats its last column, whose sums are never stored. */
INLINE void pack(float *to, const Matrix *right, Span depth, Span columns) {
    if (columns.length == WIDTH && adjoin(right->columns, columns)) {
        for (Size k = 0; k < depth.length; k++)
            for (int v = 0; v < VECTORS; v++)
                ((Vector *)to)[k * VECTORS + v] =
                    ((const Vector *)at(right, depth.start + k, columns.start))[v];
        return;
    }
    Size turned = adjoin(right->rows, depth) ? depth.length / 8 * 8 : 0;
    for (Size first = 0; first < (columns.length > LANES ? WIDTH : LANES); first += 8) {
        const float *from[8];
        for (int j = 0; j < 8; j++)
            from[j] = right->data +
                      place(right->columns, columns.start + lesser(first + j, columns.length - 1));
        for (Size k = 0; k < turned; k += 8)
            turn(to + k * WIDTH + first, from, place(right->rows, depth.start + k));
        for (Size k = turned; k < depth.length; k++) {
            Size i = place(right->rows, depth.start + k);
            *(Eight *)(to + k * WIDTH + first) =
                (Eight){from[0][i], from[1][i], from[2][i], from[3][i],
                        from[4][i], from[5][i], from[6][i], from[7][i]};
        }
    }
}

/* By pointers, as a processor with narrower vectors has no settled way to pass these. */
INLINE void store_ended(Vector *to, Ending ending, const Vector *sums, const Vector *other) {
    const Vector zero = {0};
    switch (ending) {
        case RELU: *to = (Vector)((Mask)*sums & ~(zero > *sums)); break;
        case RELU_BACKWARD: *to = (Vector)((Mask)*sums & ~(*other <= zero)); break;
        case TANH_BACKWARD: *to = *sums * (1 - *other * *other); break;
        default: *to = *sums;
    }
}

VECTORIZED static void store_singly(const Product *p, const Panel *panel, Span rows,
                                    const float *sums) {
    const Matrix out = p->out, base = *panel->base;
    for (Size j = panel->columns.length - 1; j >= 0; j--) {
        Size column = panel->columns.start + j;
        float *to = out.data + place(out.columns, column);
        const float *from = base.data + place(base.columns, column);
        for (Size i = 0, row = rows.start; i < rows.length; i++, row++) {
            float sum = sums[i * WIDTH + j] + from[place(base.rows, row)];
            to[place(out.rows, row)] = ended(panel->ending, sum, &p->other, row, column);
        }
    }
}

/* The constant arguments give each kind of tile a loop of its own, with all sums in registers. */
INLINE void multiply_tiles(const int height, const int vectors, const bool is_gathered,
                           const Ending ending, const Product *p, const Panel *panel, Span block) {
#define PLACE(axis, n) (is_gathered ? place(axis, n) : (n) * (axis).step)
    const Size column = panel->columns.start, depth = panel->depth.length, step = panel->step;
    const Axis down = p->left.rows, out_rows = p->out.rows, base_rows = panel->base->rows;
    const Size across = p->left.columns.step, other_step = p->other.rows.step;
    const int64_t *places = is_gathered ? p->left.columns.places + panel->depth.start : NULL;
    const float *left = p->left.data + panel->depth.start * across;
    const float *base = panel->base->data + PLACE(panel->base->columns, column);
    const float *other = p->other.data + column * p->other.columns.step;
    const bool is_broadcast = !panel->base->columns.places && !panel->base->columns.step;
    float *out = p->out.data + PLACE(p->out.columns, column);
    EACH_SPAN(rows, block.length, height) {
        const float *starts[NARROW_HEIGHT], *values = panel->values;
        Size first = block.start + rows.start;
        Vector sums[NARROW_HEIGHT][VECTORS];
        UNROLLED for (int i = 0; i < height; i++) {
            starts[i] = left + PLACE(down, first + lesser(i, rows.length - 1));
            UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (Vector){0};
        }
        for (Size k = 0; k < depth; k++, values += step) {
            Size where = is_gathered ? places[k] : k * across;
            UNROLLED for (int i = 0; i < height; i++)
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[i][v] += starts[i][where] * ((const Vector *)values)[v];
        }
        if (!panel->in_vectors) {
            Vector kept[NARROW_HEIGHT][VECTORS];
            UNROLLED for (int i = 0; i < height; i++)
                UNROLLED for (int v = 0; v < vectors; v++) kept[i][v] = sums[i][v];
            store_singly(p, panel, (Span){first, rows.length}, (const float *)kept);
            continue;
        }
        UNROLLED for (int i = 0; i < height; i++) {
            if (i >= rows.length) break;
            Vector *to = (Vector *)(out + PLACE(out_rows, first + i));
            const float *from = base + PLACE(base_rows, first + i);
            const Vector *others = (const Vector *)(other + (first + i) * other_step);
            UNROLLED for (int v = 0; v < vectors; v++) {
                Vector sum = is_broadcast ? sums[i][v] + *from : sums[i][v] + ((Vector *)from)[v];
                store_ended(to + v, ending, &sum, others + v);
            }
        }
    }
}

#define PANEL_KERNEL(name, is_gathered, ending) \
    VECTORIZED __attribute__((noinline)) static void name(const Product *p, const Panel *panel, \
                                                          Span block) { \
        Size rest = block.length % HEIGHT > SHORT_HEIGHT ? 0 : block.length % HEIGHT; \
        Span most = {block.start, block.length - rest}, last = {most.start + most.length, rest}; \
        if (panel->columns.length <= LANES) { \
            multiply_tiles(NARROW_HEIGHT, 1, is_gathered, ending, p, panel, block); \
        } else { \
            multiply_tiles(HEIGHT, VECTORS, is_gathered, ending, p, panel, most); \
            multiply_tiles(SHORT_HEIGHT, VECTORS, is_gathered, ending, p, panel, last); \
        } \
    }
PANEL_KERNEL(plain_panel, false, PLAIN)
PANEL_KERNEL(relu_panel, false, RELU)
PANEL_KERNEL(relu_backward_panel, false, RELU_BACKWARD)
PANEL_KERNEL(tanh_backward_panel, false, TANH_BACKWARD)
PANEL_KERNEL(gathered_panel, true, PLAIN)

static void (*const BY_ENDING[])(const Product *, const Panel *, Span) = {
    plain_panel, relu_panel, relu_backward_panel, tanh_backward_panel};

VECTORIZED static void multiply_block(const Product *p, Span block) {
    _Alignas(64) float packed[DEPTH * WIDTH];
    const Size panels = (p->out.columns.length + WIDTH - 1) / WIDTH;
    EACH_SPAN(depth, p->left.columns.length, DEPTH) {
        bool is_last = depth.start + depth.length == p->left.columns.length;
        const Matrix *base = depth.start ? &p->out : &p->bias;
        for (Size n = 0; n < panels; n++) {
            Size start = (p->out.rows.places ? panels - 1 - n : n) * WIDTH;
            Span columns = {start, lesser(WIDTH, p->out.columns.length - start)};
            Panel panel = {packed, WIDTH, depth, columns, base, is_last ? p->ending : PLAIN};
            panel.in_vectors =
                columns.length % LANES == 0 && adjoin(p->out.columns, columns) &&
                (adjoin(base->columns, columns) || !(base->columns.places || base->columns.step)) &&
                (panel.ending < RELU_BACKWARD || p->other.columns.step == 1);
            if (block.length <= HEIGHT && columns.length == WIDTH && !p->right.rows.places &&
                adjoin(p->right.columns, columns)) { /* It would be read only once. */
                panel.values = at(&p->right, depth.start, columns.start);
                panel.step = p->right.rows.step;
            } else {
                pack(packed, &p->right, depth, columns);
            }
            (p->left.columns.places ? gathered_panel : BY_ENDING[panel.ending])(p, &panel, block);
        }
    }
}

VECTORIZED void BY_TILES(const Product *p) {
    EACH_SPAN(block, p->out.rows.length, BLOCK) multiply_block(p, block);
}
