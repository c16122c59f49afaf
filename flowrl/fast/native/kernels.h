/* What the kernels share. They know nothing of Python, and see only operands that fit them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The module refuses to load on an x86 processor that lacks AVX2 or FMA. FLOWRL_PORTABLE builds
 * what other processors get, and FLOWRL_ALWAYS_WIDE runs AVX-512's product without AVX-512. */
#if defined(__x86_64__) && !defined(FLOWRL_PORTABLE)
#define NEEDS_AVX2
#endif

#if defined(WIDE) && !defined(FLOWRL_ALWAYS_WIDE)
#define VECTORIZED __attribute__((target("avx512f,fma")))
#elif defined(NEEDS_AVX2)
#define VECTORIZED __attribute__((target("avx2,fma")))
#else
#define VECTORIZED
#endif
#define INLINE VECTORIZED static inline __attribute__((always_inline))

/* Before a loop whose output may be one of its inputs, but never overlaps one in part. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif
#define UNROLLED _Pragma("GCC unroll 8")

enum { AXES = 3, MAX_OPERANDS = 64 };
#ifdef WIDE
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif

typedef ptrdiff_t Size;
typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef float Eight __attribute__((vector_size(8 * sizeof(float)), aligned(4), may_alias));
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
typedef int32_t Picks __attribute__((vector_size(sizeof(Eight))));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Picks){__VA_ARGS__})
#endif

typedef enum { FLOAT = 'f', DOUBLE = 'd', INDEX = 'i', BOOL = 'b', BYTE = 'u' } Type;

/* Axes of length 1 are added in front. Strides count elements, and are 0 where it is broadcast. */
typedef struct {
    void *data;
    char type, item_size, letters[AXES];
    uint8_t function; /* In a chain: which one writes it, and whether that is the last. */
    bool is_last;
    Size shape[AXES], stride[AXES];
} Array;

/* A signature has a word for each operand: the types that it may have, a colon, and a letter for
 * each axis. Axes with one letter have one length, a digit is a length, and a capital may be
 * broadcast. Operands before the '<' are written. `run` returns NULL, or what was wrong with the
 * values. */
typedef struct {
    const char *name;
    const char *signature;
    const char *(*run)(const Array *operands);
    char shared_by; /* The axis that threads divide, or ALONE. By default any of the output's. */
} Kernel;

enum { ALONE = '-' };

typedef struct {
    const Kernel *kernel;
    int count;
    bool is_large;
    Array *operands;
} Call;

/* Each list ends with a kernel that has no name. */
extern const Kernel product_kernels[], pointwise_kernels[], axis_kernels[], adam_kernels[];
extern const Kernel norm_kernels[], fragment_kernels[];

const char *join_calls(Call *chain, const Call *const *links, int count);
double now(void);
bool is_large(const Call *call);
const char *make_call(const Call *call, int threads);

static inline Size lesser(Size a, Size b) { return a < b ? a : b; }

typedef struct {
    Size start, length;
} Span;

/* Cuts `total` into spans of `most`, and a shorter one. */
#define EACH_SPAN(span, total, most) \
    for (Span span = {0}; (span.length = lesser(most, total - span.start)) > 0; span.start += most)

INLINE Size offset(const Array *array, Size i, Size j, Size k) {
    return i * array->stride[0] + j * array->stride[1] + k * array->stride[2];
}

INLINE float *float_at(const Array *array, Size i, Size j, Size k) {
    return (float *)array->data + offset(array, i, j, k);
}

INLINE int64_t *index_at(const Array *array, Size i, Size j, Size k) {
    return (int64_t *)array->data + offset(array, i, j, k);
}

INLINE bool is_contiguous(const Array *array) {
    Size step = 1;
    for (int axis = AXES - 1; axis >= 0; step *= array->shape[axis--])
        if (array->shape[axis] > 1 && array->stride[axis] != step) return false;
    return true;
}

INLINE Array swap_axes(Array array, int one, int other) {
    Array swapped = array;
    swapped.shape[one] = array.shape[other], swapped.shape[other] = array.shape[one];
    swapped.stride[one] = array.stride[other], swapped.stride[other] = array.stride[one];
    return swapped;
}

INLINE float add_lanes(const Vector *sums) {
    Vector v = *sums;
    return ((v[0] + v[4]) + (v[1] + v[5])) + ((v[2] + v[6]) + (v[3] + v[7]));
}
