/* Reductions and indexing along the middle axis of [before, axis, after]. */
#include "kernels.h"

#define EACH_LINE(array) \
    for (Size i = 0; i < (array)->shape[0]; i++) \
        for (Size k = 0; k < (array)->shape[2]; k++)

enum { FEW_ROWS = 32, WIDTH = 256 };
static const char OUT_OF_RANGE[] = "an index is out of range";

/* By halves, so that the rounding error grows only with the logarithm of `count`. */
VECTORIZED static void add_up_rows(float *sums, const float *rows, Size count, Size width,
                                   Size step) {
    if (count > FEW_ROWS) {
        float rest[WIDTH];
        add_up_rows(sums, rows, count / 2, width, step);
        add_up_rows(rest, rows + count / 2 * step, count - count / 2, width, step);
        for (Size k = 0; k < width; k++) sums[k] += rest[k];
        return;
    }
    Size done = 0;
    for (; done + 4 * LANES <= width; done += 4 * LANES) {
        Vector kept[4];
        UNROLLED for (int v = 0; v < 4; v++) kept[v] = ((const Vector *)(rows + done))[v];
        for (Size j = 1; j < count; j++)
            UNROLLED for (int v = 0; v < 4; v++)
                kept[v] += ((const Vector *)(rows + j * step + done))[v];
        UNROLLED for (int v = 0; v < 4; v++) ((Vector *)(sums + done))[v] = kept[v];
    }
    for (Size k = done; k < width; k++) sums[k] = rows[k];
    for (Size j = 1; j < count && done < width; j++)
        INDEPENDENT for (Size k = done; k < width; k++) sums[k] += rows[j * step + k];
}

INLINE float sum_of_line(const float *values, Size count, Size step) {
    double total = 0;
    Size j = 0;
    for (; step == 1 && j + LANES <= count; j += LANES)
        total += add_lanes((const Vector *)(values + j));
    for (; j < count; j++) total += values[j * step];
    return (float)total;
}

VECTORIZED static const char *sum(const Array *operands) {
    const Array *out = &operands[0], *values = &operands[1];
    Size count = values->shape[1], width = values->shape[2], step = values->stride[1];
    if (width >= LANES && values->stride[2] == 1 && out->stride[2] == 1) {
        for (Size i = 0; i < out->shape[0]; i++)
            EACH_SPAN(columns, width, WIDTH)
                add_up_rows(float_at(out, i, 0, columns.start),
                            float_at(values, i, 0, columns.start), count, columns.length, step);
    } else if (count < LANES) { /* Across the lines, as each is over before it has begun. */
        for (Size k = 0; k < width; k++)
            for (Size j = 0; j < count; j++)
                for (Size i = 0; i < out->shape[0]; i++)
                    *float_at(out, i, 0, k) =
                        (j ? *float_at(out, i, 0, k) : 0) + *float_at(values, i, j, k);
    } else {
        EACH_LINE(out)
            *float_at(out, i, 0, k) = sum_of_line(float_at(values, i, 0, k), count, step);
    }
    return NULL;
}

/* The place of the first of the largest values, where NaN is the largest of all. */
INLINE Size largest_in_line(const Array *values, Size i, Size k) {
    Size place = 0;
    float best = *float_at(values, i, 0, k);
    for (Size j = 1; j < values->shape[1]; j++) {
        float value = *float_at(values, i, j, k);
        bool better = !(value <= best) & (best == best);
        place += better * (j - place); /* A branch would be mispredicted half the time. */
        best = *float_at(values, i, place, k);
    }
    return place;
}

VECTORIZED static const char *amax(const Array *operands) {
    const Array *out = &operands[0], *values = &operands[1];
    EACH_LINE(out) *float_at(out, i, 0, k) = *float_at(values, i, largest_in_line(values, i, k), k);
    return NULL;
}

VECTORIZED static const char *argmax(const Array *operands) {
    const Array *out = &operands[0], *values = &operands[1];
    EACH_LINE(out) *index_at(out, i, 0, k) = largest_in_line(values, i, k);
    return NULL;
}

VECTORIZED static const char *gather(const Array *operands) {
    const Array *out = &operands[0], *indexes = &operands[1], *values = &operands[2];
    EACH_LINE(indexes) {
        for (Size j = 0; j < indexes->shape[1]; j++) {
            int64_t place = *index_at(indexes, i, j, k);
            if (place < 0 || place >= values->shape[1]) return OUT_OF_RANGE;
            *float_at(out, i, j, k) = *float_at(values, i, place, k);
        }
    }
    return NULL;
}

VECTORIZED static const char *scatter_add(const Array *operands) {
    const Array *sums = &operands[0], *indexes = &operands[1], *values = &operands[2];
    EACH_LINE(indexes) {
        for (Size j = 0; j < indexes->shape[1]; j++) {
            int64_t place = *index_at(indexes, i, j, k);
            if (place < 0 || place >= sums->shape[1]) return OUT_OF_RANGE;
            *float_at(sums, i, place, k) += *float_at(values, i, j, k);
        }
    }
    return NULL;
}

/* The entry of `table` that the `n`th pair of indexes names, counting back from a negative one. */
INLINE float *entry_of(const Array *table, const Array *indexes, Size n) {
    int64_t places[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t place = *index_at(&indexes[axis], 0, 0, n), length = table->shape[1 + axis];
        if (place < -length || place >= length) return NULL;
        places[axis] = place < 0 ? place + length : place;
    }
    return float_at(table, 0, places[0], places[1]);
}

VECTORIZED static const char *pick(const Array *operands) {
    for (Size n = 0; n < operands->shape[2]; n++) {
        const float *entry = entry_of(&operands[3], &operands[1], n);
        if (!entry) return OUT_OF_RANGE;
        *float_at(operands, 0, 0, n) = *entry;
    }
    return NULL;
}

VECTORIZED static const char *put_add(const Array *operands) {
    for (Size n = 0; n < operands[1].shape[2]; n++) {
        float *entry = entry_of(operands, &operands[1], n);
        if (!entry) return OUT_OF_RANGE;
        *entry += *float_at(&operands[3], 0, 0, n);
    }
    return NULL;
}

VECTORIZED static const char *all(const Array *operands) {
    const Array *out = &operands[0], *values = &operands[1];
    EACH_LINE(out) {
        const uint8_t *line = (uint8_t *)values->data + offset(values, i, 0, k);
        bool every = true;
        for (Size j = 0; j < values->shape[1]; j++) every &= line[j * values->stride[1]] != 0;
        ((uint8_t *)out->data)[offset(out, i, 0, k)] = every;
    }
    return NULL;
}

/* Fails unless two booleans agree, and so ends a series of calls. */
static const char *require(const Array *operands) {
    bool agree = !*(uint8_t *)operands[0].data == !*(uint8_t *)operands[1].data;
    return agree ? NULL : "a check has turned out otherwise than when it was recorded";
}

const Kernel axis_kernels[] = {
    {"sum", "f:i1k < f:ijk", sum},
    {"amax", "f:i1k < f:ijk", amax},
    {"argmax", "i:i1k < f:ijk", argmax},
    {"all", "b:i1k < b:ijk", all},
    {"require", "< b:111 b:111", require},
    {"pick", "f:11n < i:11n i:11n f:1jk", pick},
    {"put_add", "f:1jk < i:11n i:11n f:11n", put_add, ALONE},
    {"gather", "f:ink < i:ink f:ijk", gather},
    {"scatter_add", "f:ijk < i:ink f:ink", scatter_add, ALONE},
    {0},
};
