/* What a fragment needs between two steps of its envs. Tapes are [env, step, bytes], and the last
 * operand of a kernel that uses one is the clock: the number of the step. */
#include <math.h>

#include "kernels.h"

static const char LATE[] = "the clock is out of range", APART[] = "a row's bytes do not adjoin";

#define AT(type, array, j, k) ((type *)(array)->data)[offset(array, 0, j, k)]

INLINE double number_at(const Array *array, Size j, Size k) {
    return array->type == FLOAT ? AT(float, array, j, k) : AT(double, array, j, k);
}

INLINE bool is_on_tape(const Array *clock, Size steps) {
    return (uint64_t)*index_at(clock, 0, 0, 0) < (uint64_t)steps;
}

VECTORIZED static const char *move_rows(const Array *tape, const Array *rows, const Array *clock,
                                        bool onto_tape) {
    Size size = tape->shape[2];
    if (!is_on_tape(clock, tape->shape[1])) return LATE;
    if (size > 1 && (tape->stride[2] != 1 || rows->stride[2] != 1)) return APART;
    for (Size env = 0; env < tape->shape[0]; env++) {
        char *kept = (char *)tape->data + offset(tape, env, *index_at(clock, 0, 0, 0), 0);
        char *row = (char *)rows->data + offset(rows, 0, env, 0);
        memmove(onto_tape ? kept : row, onto_tape ? row : kept, (size_t)size);
    }
    return NULL;
}

static const char *store(const Array *a) { return move_rows(&a[0], &a[1], &a[2], true); }
static const char *fetch(const Array *a) { return move_rows(&a[1], &a[0], &a[2], false); }

/* Copies the rows for which the last operand is true. */
VECTORIZED static const char *replace_rows(const Array *operands) {
    const Array *to = &operands[0], *from = &operands[1];
    for (Size env = 0; env < to->shape[1]; env++)
        for (Size k = 0; AT(uint8_t, &operands[2], 0, env) && k < to->shape[2]; k++)
            AT(uint8_t, to, env, k) = AT(uint8_t, from, env, k);
    return NULL;
}

/* The place of the largest score plus noise in each row, as numpy's argmax finds it in float64.
 * Noise that is infinite wins whatever the scores are. */
VECTORIZED static const char *choose(const Array *operands) {
    const Array *scores = &operands[1], *noise = &operands[2];
    for (Size row = 0; row < scores->shape[1]; row++) {
        Size chosen = 0;
        double best = -INFINITY;
        for (Size k = 0; k < scores->shape[2]; k++) {
            double added = AT(double, noise, row, k), value = AT(float, scores, row, k) + added;
            if (added == INFINITY) {
                chosen = k;
                break;
            }
            if (!(value <= best) && best == best) best = value, chosen = k;
        }
        AT(int64_t, operands, 0, row) = chosen + *index_at(&operands[3], 0, 0, 0);
    }
    return NULL;
}

/* Truncations, all ends, and whether there is any; from terminations, lengths and their limit. */
VECTORIZED static const char *time_up(const Array *operands) {
    bool any = false;
    for (Size env = 0; env < operands->shape[2]; env++) {
        bool is_up = AT(int64_t, &operands[4], 0, env) + 1 >= *index_at(&operands[5], 0, 0, 0);
        AT(uint8_t, &operands[0], 0, env) = is_up;
        any |= AT(uint8_t, &operands[1], 0, env) = is_up || AT(uint8_t, &operands[3], 0, env);
    }
    AT(uint8_t, &operands[2], 0, 0) = any;
    return NULL;
}

/* Ends a step: notes its numbers on their tapes, counts it towards the episodes, and moves the
 * clock. The tape of scores holds each episode's return so far. */
enum { CLOCK, ENDS, LENGTHS, RETURNS, T, SCORES, REWARDS, TERMINATEDS, TRUNCATEDS, GIVEN };

VECTORIZED static const char *tally(const Array *a) {
    if (!is_on_tape(&a[CLOCK], a[T].shape[2])) return LATE;
    Size step = (*index_at(&a[CLOCK], 0, 0, 0))++;
    for (Size env = 0; env < a[T].shape[1]; env++) {
        double reward = number_at(&a[GIVEN], 0, env);
        AT(float, &a[REWARDS], env, step) = (float)reward;
        AT(int64_t, &a[T], env, step) = AT(int64_t, &a[LENGTHS], 0, env)++;
        AT(double, &a[SCORES], env, step) = AT(double, &a[RETURNS], 0, env) += reward;
        bool terminated = AT(uint8_t, &a[GIVEN + 1], 0, env);
        bool truncated = AT(uint8_t, &a[GIVEN + 2], 0, env);
        AT(uint8_t, &a[TERMINATEDS], env, step) = terminated;
        AT(uint8_t, &a[TRUNCATEDS], env, step) = truncated;
        if (!terminated && !truncated) continue;
        AT(int64_t, &a[LENGTHS], 0, env) = 0, AT(double, &a[RETURNS], 0, env) = 0;
        ++*index_at(&a[ENDS], 0, 0, 0);
    }
    return NULL;
}

/* Counts a fault if any value is NaN, or larger in size than the bound. */
VECTORIZED static const char *check(const Array *operands) {
    bool within = true;
    double bound = AT(double, &operands[2], 0, 0);
    for (Size k = 0; k < operands[1].shape[2]; k++)
        within &= fabs(number_at(&operands[1], 0, k)) <= bound;
    *index_at(operands, 0, 0, 0) += !within;
    return NULL;
}

/* Every second call leaves the seconds that have passed between the pairs of calls. */
static const char *stopwatch(const Array *operands) {
    *(double *)operands->data = now() - *(double *)operands->data;
    return NULL;
}

const Kernel fragment_kernels[] = {
    {"store", "u:ntk < u:1nk i:111", store, ALONE},
    {"fetch", "u:1nk < u:ntk i:111", fetch, ALONE},
    {"replace_rows", "u:1nk < u:1nk b:11n", replace_rows, ALONE},
    {"choose", "i:11n < f:1nk d:1nk i:111", choose, ALONE},
    {"time_up", "b:11n b:11n b:111 < b:11n i:11n i:111", time_up, ALONE},
    {"tally", "i:111 i:111 i:11n d:11n i:1nt d:1nt f:1nt b:1nt b:1nt < fd:11n b:11n b:11n", tally,
     ALONE},
    {"check", "i:111 < fd:11n d:111", check, ALONE},
    {"stopwatch", "d:111", stopwatch, ALONE},
    {0},
};
