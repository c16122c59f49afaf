/* Sharing a large call among threads.
 *
 * A thread gets the same rows of each array, so a network's activations stay in one core's cache.
 * The caller takes back any part that no helper has begun, so a busy machine costs it little. A
 * helper ends when it has had no work for a while, and nothing is left to shut down. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "kernels.h"

enum { MAX_THREADS = 16, LARGE = 1 << 15, SHORTEST_PART = 32 };
static const double PATIENCE_S = 0.002;

typedef enum { NO_HELPER, IDLE, OFFERED, TAKEN } State;

typedef struct {
    _Alignas(128) _Atomic State state;
    const Call *call;
    int callers_cpu;
    char letter;
    int part, parts;
    const char *fault;
} Desk;

static Desk desks[MAX_THREADS];
static atomic_flag desks_in_use = ATOMIC_FLAG_INIT;

static bool moves(Desk *desk, State from, State to) {
    State expected = from;
    return desk->state == from && atomic_compare_exchange_strong(&desk->state, &expected, to);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* `call`, with every axis that has this letter cut down to one of `parts`. */
static const char *make_part(const Call *call, char letter, int part, int parts) {
    Array cut[MAX_OPERANDS];
    memcpy(cut, call->operands, (size_t)call->count * sizeof(Array));
    for (Array *array = cut; array < cut + call->count; array++) {
        for (int axis = 0; axis < AXES; axis++) {
            if (array->letters[axis] != letter) continue;
            Size start = array->shape[axis] * part / parts;
            array->shape[axis] = array->shape[axis] * (part + 1) / parts - start;
            array->data = (char *)array->data + start * array->stride[axis] * array->item_size;
        }
    }
    return call->kernel->run(cut);
}

static const char *make(const Desk *desk) {
    return make_part(desk->call, desk->letter, desk->part, desk->parts);
}

/* Linux starts a thread beside its maker, and takes up to a second to move one that yields. */
static void leave_cpu(int cpu) {
#ifdef __linux__
    cpu_set_t allowed, others;
    if (sched_getcpu() != cpu || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

static void *help(void *own) {
    Desk *desk = own;
    leave_cpu(desk->callers_cpu);
    double last_busy = now();
    while (true) {
        if (moves(desk, OFFERED, TAKEN)) {
            desk->fault = make(desk);
            desk->state = IDLE;
            last_busy = now();
        } else if (now() - last_busy > PATIENCE_S && moves(desk, IDLE, NO_HELPER)) {
            return NULL;
        } else {
            sched_yield();
        }
    }
}

/* If no helper comes, as in the child of a fork, the caller just goes on taking its parts back. */
static void offer(Desk *desk, const Call *call, char letter, int part, int parts) {
    desk->call = call, desk->letter = letter, desk->part = part, desk->parts = parts;
    if (atomic_exchange(&desk->state, OFFERED) != NO_HELPER) return;
#ifdef __linux__
    desk->callers_cpu = sched_getcpu();
#endif
    sigset_t all, own;
    pthread_t helper;
    sigfillset(&all); /* Signals must go to a thread that can act on them. */
    pthread_sigmask(SIG_SETMASK, &all, &own);
    if (!pthread_create(&helper, NULL, help, desk)) pthread_detach(helper);
    pthread_sigmask(SIG_SETMASK, &own, NULL);
    sched_yield(); /* So that it can leave. */
}

static const char *collect(Desk *desk) {
    if (moves(desk, OFFERED, IDLE)) return make(desk);
    while (desk->state == TAKEN) sched_yield();
    return desk->fault;
}

bool is_large(const Call *call) {
    for (const Array *array = call->operands; array < call->operands + call->count; array++)
        if (array->shape[0] * array->shape[1] * array->shape[2] >= LARGE) return true;
    return false;
}

/* The most parts that it can be cut into, and along which axis. */
static Size most_parts(const Call *call, char *letter) {
    const Array *out = call->operands;
    if ((*letter = call->kernel->shared_by))
        for (const Array *array = out; array < out + call->count; array++)
            for (int axis = 0; axis < AXES; axis++)
                if (array->letters[axis] == *letter) return array->shape[axis];
    if (*letter) return 1;
    int axis = 0;
    while (axis < AXES - 1 && out->shape[axis] < 2 * SHORTEST_PART) axis++;
    *letter = out->letters[axis];
    return out->shape[axis] / SHORTEST_PART;
}

const char *make_call(const Call *call, int threads) {
    char letter = ALONE;
    Size most = threads > 1 && call->is_large ? most_parts(call, &letter) : 1;
    int parts = (int)lesser(lesser(threads, MAX_THREADS), most);
    if (parts < 2) return call->kernel->run(call->operands);

    /* The parts are the same whoever does them, so the result is too. */
    int offered = atomic_flag_test_and_set(&desks_in_use) ? 0 : parts - 1;
    const char *fault = NULL;
    for (int n = 0; n < parts; n++) {
        if (n < offered)
            offer(&desks[n], call, letter, n, parts);
        else
            fault = make_part(call, letter, n, parts) ?: fault;
    }
    for (int n = 0; n < offered; n++) fault = collect(&desks[n]) ?: fault;
    if (offered) atomic_flag_clear(&desks_in_use);
    return fault;
}
