/* Layer normalisation of the rows of a matrix. The numbers in each row must adjoin. */
#include <math.h>

#include "kernels.h"

static const char APART[] = "the numbers of a row do not adjoin";

/* `total` becomes the sum of `term` for k below `width`, by lanes so that it is vectorized. */
#define ADD_UP(total, width, term) \
    do { \
        float lanes[LANES] = {0}; \
        Size start = 0; \
        for (; start + LANES <= (width); start += LANES) \
            for (Size k = start; k < start + LANES; k++) lanes[k - start] += (term); \
        total = add_lanes((const Vector *)lanes); \
        for (Size k = start; k < (width); k++) total += (term); \
    } while (0)

INLINE bool rows_adjoin(const Array *operands, int count) {
    for (const Array *array = operands; array < operands + count; array++)
        if (array->shape[2] > 1 && array->stride[2] != 1) return false;
    return true;
}

INLINE float *row_of(const Array *matrix, Size row) { return float_at(matrix, 0, row, 0); }

/* The result, and each row's mean and inverse standard deviation; from x, weight, bias and eps. */
VECTORIZED static const char *layer_norm(const Array *operands) {
    if (!rows_adjoin(operands, 6)) return APART;
    const float *weight = operands[4].data, *bias = operands[5].data;
    Size width = operands->shape[2];
    for (Size row = 0; row < operands->shape[1]; row++) {
        const float *x = row_of(&operands[3], row);
        float *out = row_of(operands, row), sum, squares;
        ADD_UP(sum, width, x[k] - x[0]); /* From x[0], as a large mean would drown the rest. */
        float mean = x[0] + sum / (float)width;
        ADD_UP(squares, width, (x[k] - mean) * (x[k] - mean));
        float scale = 1 / sqrtf(squares / (float)width + *(const float *)operands[6].data);
        INDEPENDENT for (Size k = 0; k < width; k++)
            out[k] = (x[k] - mean) * scale * weight[k] + bias[k];
        *row_of(&operands[1], row) = mean, *row_of(&operands[2], row) = scale;
    }
    return NULL;
}

/* The gradient of x; from that of the result, x, the means, the scales and the weight. */
VECTORIZED static const char *layer_norm_backward(const Array *operands) {
    if (!rows_adjoin(operands, 6)) return APART;
    const float *weight = operands[5].data;
    Size width = operands->shape[2];
    for (Size row = 0; row < operands->shape[1]; row++) {
        const float *grad = row_of(&operands[1], row), *x = row_of(&operands[2], row);
        float mean = *row_of(&operands[3], row), scale = *row_of(&operands[4], row);
        float *out = row_of(operands, row), pull, lean;
        ADD_UP(pull, width, grad[k] * weight[k]);
        ADD_UP(lean, width, grad[k] * weight[k] * (x[k] - mean));
        pull /= (float)width, lean *= scale * scale / (float)width;
        INDEPENDENT for (Size k = 0; k < width; k++)
            out[k] = scale * (grad[k] * weight[k] - pull - lean * (x[k] - mean));
    }
    return NULL;
}

/* The gradient of the weight; from that of the result, x, the means and the scales. */
VECTORIZED static const char *layer_norm_weight_backward(const Array *operands) {
    if (!rows_adjoin(operands, 3)) return APART;
    float *out = operands->data;
    Size width = operands->shape[2];
    memset(out, 0, (size_t)width * sizeof *out);
    for (Size row = 0; row < operands[1].shape[1]; row++) {
        const float *grad = row_of(&operands[1], row), *x = row_of(&operands[2], row);
        float mean = *row_of(&operands[3], row), scale = *row_of(&operands[4], row);
        INDEPENDENT for (Size k = 0; k < width; k++) out[k] += grad[k] * (x[k] - mean) * scale;
    }
    return NULL;
}

const Kernel norm_kernels[] = {
    {"layer_norm", "f:1ij f:1i1 f:1i1 < f:1ij f:11j f:11j f:111", layer_norm, 'i'},
    {"layer_norm_backward", "f:1ij < f:1ij f:1ij f:1i1 f:1i1 f:11j", layer_norm_backward, 'i'},
    {"layer_norm_weight_backward", "f:11j < f:1ij f:1ij f:1i1 f:1i1", layer_norm_weight_backward,
     ALONE},
    {0},
};
