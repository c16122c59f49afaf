/* A step of Adam or AdamW in one pass over a parameter, and the gradient's length for clipping. */
#include <math.h>

#include "kernels.h"

/* The order of the last operand. The weights are multiplied by KEEP, which is AdamW's decay, and
 * DECAY times the weights is added to the gradient, which is Adam's. */
enum { SCALE, LR, FORGET_MEAN, FORGET_SQUARE, EPSILON, KEEP, DECAY };

/* The moments of a weight that gets no gradient decay into denormal numbers and stay there, which
 * slows arithmetic many times over. So those on their way are now and then set to zero, unless
 * epsilon is so small that they count. */
enum { FLUSH_INTERVAL = 128 };
static const float LEAST_MEAN = 1e-25f, LEAST_SQUARE = 1e-32f, LEAST_EPSILON = 1e-10f;

VECTORIZED static const char *adam(const Array *operands) {
    for (int n = 0; n < 6; n++)
        if (!is_contiguous(&operands[n])) return "adam takes no strides";
    float *weights = operands[0].data, *mean = operands[1].data, *square = operands[2].data;
    float *gradient = operands[4].data;
    const float *settings = operands[5].data;
    double steps = ++*(float *)operands[3].data;
    float scale = settings[SCALE], keep = settings[KEEP], decay = settings[DECAY];
    float forget_mean = settings[FORGET_MEAN], forget_square = settings[FORGET_SQUARE];
    double unbiased = sqrt(1 - pow(1.0 - forget_square, steps));
    float step_size = settings[LR] * unbiased / (1 - pow(1.0 - forget_mean, steps));
    float epsilon = settings[EPSILON] * unbiased;
    Size count = operands[0].shape[2];
    INDEPENDENT for (Size i = 0; i < count; i++) {
        float grad = (gradient[i] *= scale) + decay * weights[i];
        mean[i] += forget_mean * (grad - mean[i]);
        square[i] += forget_square * (grad * grad - square[i]);
        weights[i] = keep * weights[i] - step_size * mean[i] / (sqrtf(square[i]) + epsilon);
    }
    if ((int64_t)steps % FLUSH_INTERVAL || settings[EPSILON] < LEAST_EPSILON) return NULL;
    for (Size i = 0; i < count; i++) {
        if (fabsf(mean[i]) < LEAST_MEAN) mean[i] = 0;
        if (square[i] < LEAST_SQUARE) square[i] = 0;
    }
    return NULL;
}

VECTORIZED static const char *add_squares(const Array *operands) {
    if (!is_contiguous(&operands[1])) return "add_squares takes no strides";
    const float *values = operands[1].data;
    Size count = operands[1].shape[2], i = 0;
    Vector sums[4] = {{0}};
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        for (int n = 0; n < 4; n++) {
            Vector part = *(const Vector *)(values + i + n * LANES);
            sums[n] += part * part;
        }
    }
    Vector all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    float total = add_lanes(&all);
    for (; i < count; i++) total += values[i] * values[i];
    *(float *)operands[0].data += total;
    return NULL;
}

/* Sets each part's scale as `clip_scales` does, from its squared norm and the limit. It fails, and
 * so ends a series of calls, unless the loss and the norms are finite and `stop` is not above 0. */
VECTORIZED static const char *clip(const Array *operands) {
    const Array *scales = &operands[0];
    double limit = *(double *)operands[2].data, total = *(float *)operands[3].data;
    for (Size part = 0; part < scales->shape[1]; part++) {
        double norm = sqrt(*float_at(&operands[1], 0, 0, part));
        for (Size group = 0; group < scales->shape[2]; group++)
            *float_at(scales, 0, part, group) = (float)fmin(limit / (norm + 1e-6), 1);
        total += norm;
    }
    return isfinite(total) && !(*(float *)operands[4].data > 0) ? NULL : "this step is not taken";
}

const Kernel adam_kernels[] = {
    {"adam", "f:11n f:11n f:11n f:111 f:11n < f:117", adam, ALONE},
    {"add_squares", "f:111 < f:11n", add_squares, ALONE},
    {"clip", "f:1pg < f:11p d:111 f:111 f:111", clip, ALONE},
    {0},
};
