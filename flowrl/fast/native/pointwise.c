/* Functions of each element, named as in torch and true to it on NaN and infinity.
 *
 * Each is one loop over floats that lie in a row. Other operands pass through a small buffer. A
 * chain of them takes each chunk through all its functions while the first cache holds it. */
#include <math.h>

#include "kernels.h"

enum { CHUNK = 512, MAX_INPUTS = 3, LAST = AXES - 1 };

typedef void Loop(float *out, const float *const *inputs, Size count);

INLINE float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float power_of_two(int32_t exponent) { return from_bits((uint32_t)(exponent + 127) << 23); }

/* Finds n and r with x = n ln 2 + r and |r| <= ln 2 / 2. Returns e^r - 1, by its Taylor series. */
INLINE float reduced_expm1(float x, int32_t *n) {
    const float ln2_head = 45426.0f / 65536.0f, ln2_tail = (float)(M_LN2 - 45426.0 / 65536.0);
    float whole = rintf(x * (float)M_LOG2E);
    float r = (x - whole * ln2_head) - whole * ln2_tail;
    float tail = 1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f + r * (1 / 5040.0f)));
    *n = (int32_t)(whole == whole ? whole : 0);
    return r + r * r * (0.5f + r * (1 / 6.0f + r * tail));
}

INLINE float maximum_of(float a, float b) { return a != a ? a : a > b ? a : b; }
INLINE float minimum_of(float a, float b) { return a != a ? a : a < b ? a : b; }

/* Written with the two above, it has branches, and gcc does not vectorize it. */
INLINE float clamp_of(float x, float low, float high) {
    float raised = x > low ? x : low, within = raised < high ? raised : high;
    return from_bits(bits_of(within) | -(uint32_t)((x != x) | (low != low)));
}

INLINE float exp_of(float x) {
    int32_t n;
    float rest = reduced_expm1(x < -104 ? -104 : x > 89 ? 89 : x, &n);
    /* In two factors, as 2^n alone may be out of range where the result is not. */
    return (rest + 1) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

/* By e^2|x| - 1 = 2^n (2^r - 1) + (2^n - 1). Adding `ROUNDER` leaves n + 127 in the low bits. */
INLINE float tanh_of(float x) {
    const float ROUNDER = 0x1.8p23f + 127, L = (float)M_LN2;
    float size = fabsf(x), power = 2 * (float)M_LOG2E * (10 < size ? 10 : size);
    float rounded = power + ROUNDER, r = power - (rounded - ROUNDER), square = r * r;
    float high = (L * L * L * L / 24 + r * (L * L * L * L * L / 120 * 1.00256f)) +
                 square * (L * L * L * L * L * L / 720);
    float rest = r * L + square * ((L * L / 2 + r * (L * L * L / 6)) + square * high);
    float scale = from_bits(bits_of(rounded) << 23), grown = scale * rest + (scale - 1);
    return copysignf(grown / (grown + 2), x);
}

/* The standard normal distribution function, to 2e-7 (Abramowitz and Stegun, 7.1.26). Near 0 that
 * is an absolute error, as torch's is. */
INLINE float normal_below(float x) {
    float t = 1 / (1 + 0.3275911f * (float)M_SQRT1_2 * fabsf(x));
    float series = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    float factor = 0.5f * t * (0.254829592f + t * (-0.284496736f + t * series));
    float tail = factor * exp_of(-0.5f * x * x);
    return x < 0 ? tail : 1 - tail;
}

INLINE float normal_density(float x) { return 0.3989422804f * exp_of(-0.5f * x * x); }
INLINE float sigmoid_of(float x) { return 1 / (1 + exp_of(-x)); }

INLINE float expm1_of_negative(float x) {
    int32_t n;
    float rest = reduced_expm1(x < -20 ? -20 : x > 0 ? 0 : x, &n);
    return power_of_two(n) * rest + (power_of_two(n) - 1);
}

/* It has the sign of the divisor, as in Python. */
INLINE float remainder_of(float a, float b) {
    float rest = fmodf(a, b);
    return rest != 0 && (b < 0) != (rest < 0) ? rest + b : rest;
}

/* From the nearer end, so that both ends are exact. */
INLINE float lerp_of(float start, float end, float weight) {
    bool is_early = fabsf(weight) < 0.5f;
    return (is_early ? start : end) + (is_early ? weight : weight - 1) * (end - start);
}

/* The name, the number of inputs, and the result for the inputs a, b and c. */
#define FUNCTIONS(X) \
    X(copy, 1, a) \
    X(neg, 1, -a) \
    X(abs, 1, fabsf(a)) \
    X(floor, 1, floorf(a)) \
    X(ceil, 1, ceilf(a)) \
    X(sqrt, 1, sqrtf(a)) \
    X(reciprocal, 1, 1 / a) \
    X(exp, 1, exp_of(a)) \
    X(log, 1, logf(a)) \
    X(log1p, 1, log1pf(a)) \
    X(sign, 1, (float)(a > 0) - (float)(a < 0)) \
    X(tanh, 1, tanh_of(a)) \
    X(sigmoid, 1, sigmoid_of(a)) \
    X(sin, 1, sinf(a)) \
    X(cos, 1, cosf(a)) \
    X(gelu, 1, a * normal_below(a)) \
    X(silu, 1, a * sigmoid_of(a)) \
    X(elu, 1, a > 0 ? a : expm1_of_negative(a)) \
    X(relu, 1, 0 > a ? 0 : a) \
    X(logical_not, 1, a == 0) \
    X(add, 2, a + b) \
    X(sub, 2, a - b) \
    X(mul, 2, a * b) \
    X(div, 2, a / b) \
    X(maximum, 2, maximum_of(a, b)) \
    X(minimum, 2, minimum_of(a, b)) \
    X(eq, 2, a == b) \
    X(ne, 2, a != b) \
    X(lt, 2, a < b) \
    X(le, 2, a <= b) \
    X(gt, 2, a > b) \
    X(ge, 2, a >= b) \
    X(logical_and, 2, (a != 0) & (b != 0)) \
    X(logical_or, 2, (a != 0) | (b != 0)) \
    X(remainder, 2, remainder_of(a, b)) \
    X(leaky_relu, 2, a > 0 ? a : a * b) \
    X(gelu_backward, 2, a * (normal_below(b) + b * normal_density(b))) \
    X(silu_backward, 2, a * sigmoid_of(b) * (1 + b * (1 - sigmoid_of(b)))) \
    X(elu_backward, 2, b <= 0 ? a * exp_of(b) : a) \
    X(leaky_relu_backward, 3, b > 0 ? a : a * c) \
    X(tanh_backward, 2, a * (1 - b * b)) \
    X(sigmoid_backward, 2, a * (1 - b) * b) \
    X(threshold_backward, 3, b <= c ? 0 : a) \
    X(clamp, 3, clamp_of(a, b, c)) \
    X(lerp, 3, lerp_of(a, b, c)) \
    X(addcmul, 3, a + b * c) \
    X(where, 3, a != 0 ? b : c)

INLINE bool is_row_of_floats(const Array *array) {
    return array->type == FLOAT && array->stride[LAST] == 1;
}

INLINE const float *load(const Array *array, Size start, Size count, float *buffer) {
    if (is_row_of_floats(array)) return (const float *)array->data + start;
    Size step = array->stride[LAST];
#define CONVERT(type) \
    for (Size i = 0; i < count; i++) \
        buffer[i] = (float)((const type *)array->data)[start + i * step]
    if (array->type == INDEX) {
        CONVERT(int64_t);
    } else if (array->type != FLOAT && step == 1) {
        for (Size i = 0; i < count; i++) buffer[i] = ((const uint8_t *)array->data)[start + i];
    } else if (array->type != FLOAT) {
        CONVERT(uint8_t);
    } else if (step) {
        CONVERT(float);
    } else {
        float value = ((const float *)array->data)[start];
        for (Size i = 0; i < count; i++) buffer[i] = value;
    }
    return buffer;
}

INLINE void store(const Array *array, Size start, Size count, const float *values) {
    Size step = array->stride[LAST];
    if (array->type == FLOAT)
        for (Size i = 0; i < count; i++) ((float *)array->data)[start + i * step] = values[i];
    else if (step == 1)
        for (uint8_t *to = (uint8_t *)array->data + start; count--;) *to++ = *values++ != 0;
    else
        for (Size i = 0; i < count; i++)
            ((uint8_t *)array->data)[start + i * step] = values[i] != 0;
}

/* Makes the last axis long, by merging others into it, or else by swapping it for a longer one. */
INLINE void lengthen_rows(Array *arrays, int count) {
    for (int axis = LAST - 1; axis >= 0; axis--) {
        bool adjoins = true;
        for (Array *a = arrays; a < arrays + count; a++)
            adjoins &= a->stride[axis] == a->stride[LAST] * a->shape[LAST];
        Size length = arrays->shape[LAST], other = arrays->shape[axis];
        for (Array *a = arrays; a < arrays + count; a++) {
            if (adjoins)
                a->shape[LAST] = length * other, a->shape[axis] = 1;
            else if (length < 2 * LANES && other > length)
                *a = swap_axes(*a, axis, LAST);
        }
    }
}

/* Four vectors at a time, as one function is a long series of steps that wait for each other. */
#define DEFINE(name, arity, expression) \
    VECTORIZED static void name##_loop(float *out, const float *const *inputs, Size count) { \
        const float *as = inputs[0], *bs = inputs[1 % arity], *cs = inputs[2 % arity]; \
        _Pragma("omp simd simdlen(32)") for (Size i = 0; i < count; i++) { \
            __attribute__((unused)) float a = as[i], b = bs[i], c = cs[i]; \
            out[i] = expression; \
        } \
    }
FUNCTIONS(DEFINE)

#define NUMBER(name, arity, expression) name##_number,
#define DESCRIBE(name, arity, expression) {name##_loop, arity},
enum { FUNCTIONS(NUMBER) FUNCTION_COUNT };
static const struct {
    Loop *loop;
    int arity;
} functions[] = {FUNCTIONS(DESCRIBE)};

/* Each function's output is followed by its inputs, and all have one shape. */
VECTORIZED static const char *sweep(const Array *chain) {
    _Alignas(64) float buffers[MAX_INPUTS][CHUNK], results[CHUNK];
    const float *rows[MAX_INPUTS];
    for (Size i = 0; i < chain->shape[0]; i++) {
        for (Size j = 0; j < chain->shape[1]; j++) {
            EACH_SPAN(chunk, chain->shape[LAST], CHUNK) {
                Size k = chunk.start, count = chunk.length;
                for (const Array *out = chain;; out += 1 + functions[out->function].arity) {
                    const Array *in = out + 1;
                    for (int n = 0; n < functions[out->function].arity; n++)
                        rows[n] = load(&in[n], offset(&in[n], i, j, k), count, buffers[n]);
                    float *to = is_row_of_floats(out) ? float_at(out, i, j, k) : results;
                    functions[out->function].loop(to, rows, count);
                    if (to == results) store(out, offset(out, i, j, k), count, results);
                    if (out->is_last) break;
                }
            }
        }
    }
    return NULL;
}

VECTORIZED static const char *sweep_one(const Array *operands, int function) {
    Array arrays[1 + MAX_INPUTS];
    int count = 1 + functions[function].arity;
    memcpy(arrays, operands, (size_t)count * sizeof(Array));
    arrays->function = (uint8_t)function, arrays->is_last = true;
    lengthen_rows(arrays, count);
    return sweep(arrays);
}

#define ALONE_KERNEL(name, arity, expression) \
    static const char *name##_kernel(const Array *a) { return sweep_one(a, name##_number); }
FUNCTIONS(ALONE_KERNEL)

#define INPUTS_1 " fbui:IJK"
#define INPUTS_2 INPUTS_1 INPUTS_1
#define INPUTS_3 INPUTS_2 INPUTS_1
#define LIST(name, arity, expression) {#name, "fb:ijk <" INPUTS_##arity, name##_kernel},
const Kernel pointwise_kernels[] = {FUNCTIONS(LIST){0}};

VECTORIZED const char *join_calls(Call *chain, const Call *const *links, int count) {
    static const Kernel chained = {"chain", "", sweep};
    chain->kernel = &chained;
    for (int n = 0; n < count; n++) {
        int function = 0;
        while (function < FUNCTION_COUNT && links[n]->kernel != &pointwise_kernels[function])
            function++;
        if (function == FUNCTION_COUNT ||
            memcmp(links[n]->operands->shape, links[0]->operands->shape, AXES * sizeof(Size)))
            return "A chain is of pointwise calls of one shape.";
        Array *out = chain->operands + chain->count;
        memcpy(out, links[n]->operands, (size_t)links[n]->count * sizeof(Array));
        out->function = (uint8_t)function, out->is_last = n == count - 1;
        chain->count += links[n]->count;
    }
    lengthen_rows(chain->operands, chain->count);
    return NULL;
}
