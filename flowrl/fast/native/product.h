/* A matrix product, whose matrices may be gathered from an array, as a convolution's are. */
#pragma once

#include "kernels.h"

/* Where each row, or each column, begins: at `places` if there are any, or else `step` apart. */
typedef struct {
    Size length, step;
    const int64_t *places;
} Axis;

typedef struct {
    float *data;
    Axis rows, columns;
} Matrix;

/* A pointwise function that the sums pass through. The backward ones read `other` too. */
typedef enum { PLAIN, RELU, RELU_BACKWARD, TANH_BACKWARD } Ending;

/* out = ending(bias + left · right) */
typedef struct {
    Matrix out, bias, left, right, other;
    Ending ending;
} Product;

void by_narrow_tiles(const Product *product);
void by_wide_tiles(const Product *product);

INLINE Size place(Axis axis, Size n) { return axis.places ? axis.places[n] : n * axis.step; }

INLINE float *at(const Matrix *matrix, Size row, Size column) {
    return matrix->data + place(matrix->rows, row) + place(matrix->columns, column);
}

INLINE float ended(Ending ending, float sum, const Matrix *other, Size row, Size column) {
    if (ending < RELU_BACKWARD) return ending == RELU && 0 > sum ? 0 : sum;
    float value = *at(other, row, column);
    return ending == TANH_BACKWARD ? sum * (1 - value * value) : value <= 0 ? 0 : sum;
}
