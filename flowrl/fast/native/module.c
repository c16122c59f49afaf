/* The kernels as Python sees them: `bind` checks arrays and holds them, and `run` computes. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "kernels.h"

static const char CALL[] = "flowrl.fast.native.Call";

/* Its operands and its buffers follow it in the same block of memory. */
typedef struct {
    Call call;
    Py_buffer *buffers; /* Which keep its arrays alive, and in place. */
    PyObject *links;    /* Or for a chain, the calls that do. */
    int held;
} Bound;

static const Kernel *find_kernel(const char *name) {
    const Kernel *lists[] = {
        product_kernels, axis_kernels, adam_kernels, pointwise_kernels, norm_kernels,
        fragment_kernels, NULL,
    };
    for (const Kernel **list = lists; *list; list++)
        for (const Kernel *kernel = *list; kernel->name; kernel++)
            if (*name == *kernel->name && !strcmp(name, kernel->name)) return kernel;
    PyErr_Format(PyExc_ValueError, "There is no kernel named '%s'.", name);
    return NULL;
}

static Type type_of(const Py_buffer *buffer) {
    switch (buffer->format[0] && !buffer->format[1] ? buffer->format[0] : 0) {
        case 'f': return FLOAT;
        case 'd': return DOUBLE;
        case '?': return BOOL;
        case 'B': return BYTE;
        case 'l':
        case 'q': return buffer->itemsize == sizeof(int64_t) ? INDEX : 0;
        default: return 0;
    }
}

/* Describes `buffer` as `array`, if it fits a word of a signature. `lengths` are by letter. */
static bool fit(Array *array, const Py_buffer *buffer, const char *word, Size *lengths) {
    const char *letters = strchr(word, ':') + 1;
    *array = (Array){.data = buffer->buf, .type = type_of(buffer), .item_size = buffer->itemsize};
    if (buffer->ndim > AXES || !buffer->len || !memchr(word, array->type, letters - word))
        return false;
    for (int axis = 0, own = buffer->ndim - AXES; axis < AXES; axis++, own++) {
        Size length = own < 0 ? 1 : buffer->shape[own];
        Size stride = length == 1 ? 0 : buffer->strides[own];
        bool may_broadcast = letters[axis] >= 'A' && letters[axis] <= 'Z';
        char letter = array->letters[axis] = letters[axis] + (may_broadcast ? 'a' - 'A' : 0);
        if (letter >= 'a' && !lengths[letter - 'a']) lengths[letter - 'a'] = length;
        Size wanted = letter >= 'a' ? lengths[letter - 'a'] : letter - '0';
        if (length != wanted && !(may_broadcast && length == 1)) return false;
        if (stride % buffer->itemsize) return false;
        array->shape[axis] = wanted;
        array->stride[axis] = stride / buffer->itemsize;
    }
    return true;
}

static bool take_operands(Bound *bound, PyObject *const *arrays, Py_ssize_t count) {
    Call *call = &bound->call;
    Size lengths[26] = {0};
    int flags = PyBUF_RECORDS;
    const char *word = call->kernel->signature;
    for (int n = 0; word && n < count; n++) {
        if (*word == '<') flags = PyBUF_RECORDS_RO, word += 2;
        if (PyObject_GetBuffer(arrays[n], &bound->buffers[n], flags)) return false;
        bound->held++;
        if (!fit(&call->operands[n], &bound->buffers[n], word, lengths)) break;
        word = strchr(word, ' ');
        if (word) word++;
    }
    call->count = bound->held;
    if (!word && call->count == count) return call->is_large = is_large(call), true;
    PyErr_Format(PyExc_ValueError, "These arrays do not fit %s(%s).", call->kernel->name,
                 call->kernel->signature);
    return false;
}

static void free_bound(PyObject *capsule) {
    Bound *bound = PyCapsule_GetPointer(capsule, CALL);
    for (int n = 0; n < bound->held; n++) PyBuffer_Release(&bound->buffers[n]);
    Py_XDECREF(bound->links);
    PyMem_Free(bound);
}

static PyObject *new_call(Py_ssize_t operands, Py_ssize_t buffers, Bound **bound) {
    size_t size = sizeof(Bound) + operands * sizeof(Array) + buffers * sizeof(Py_buffer);
    if (!(*bound = PyMem_Calloc(1, size))) return PyErr_NoMemory();
    (*bound)->call.operands = (Array *)(*bound + 1);
    (*bound)->buffers = (Py_buffer *)((*bound)->call.operands + operands);
    PyObject *capsule = PyCapsule_New(*bound, CALL, free_bound);
    if (!capsule) PyMem_Free(*bound);
    return capsule;
}

static PyObject *bind_call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!count) return PyErr_Format(PyExc_TypeError, "bind() takes a kernel's name.");
    const char *name = PyUnicode_AsUTF8AndSize(args[0], NULL);
    const Kernel *kernel = name ? find_kernel(name) : NULL;
    Bound *bound = NULL;
    PyObject *capsule = kernel ? new_call(count - 1, count - 1, &bound) : NULL;
    if (!capsule) return NULL;
    bound->call.kernel = kernel;
    if (!take_operands(bound, args + 1, count - 1)) Py_CLEAR(capsule);
    return capsule;
}

static PyObject *chain_calls(PyObject *module, PyObject *tuple) {
    const Call *links[MAX_OPERANDS];
    Py_ssize_t count = PyTuple_Size(tuple), operands = 0;
    for (Py_ssize_t n = 0; n < count && operands <= MAX_OPERANDS; n++) {
        const Bound *link = PyCapsule_GetPointer(PyTuple_GetItem(tuple, n), CALL);
        if (!link) return NULL;
        if ((operands += link->call.count) <= MAX_OPERANDS) links[n] = &link->call;
    }
    if (count < 1 || operands > MAX_OPERANDS)
        return PyErr_Format(PyExc_ValueError, "A chain has 1 to %d operands.", MAX_OPERANDS);
    Bound *bound = NULL;
    PyObject *capsule = new_call(operands, 0, &bound);
    if (!capsule) return NULL;
    bound->links = Py_NewRef(tuple);
    const char *fault = join_calls(&bound->call, links, (int)count);
    if (!fault) return bound->call.is_large = is_large(&bound->call), capsule;
    Py_DECREF(capsule);
    return PyErr_Format(PyExc_ValueError, "%s", fault);
}

static bool make_bound(PyObject *capsule, int threads) {
    const Bound *bound = PyCapsule_GetPointer(capsule, CALL);
    if (!bound) return false;
    /* A small call is over sooner than another thread could take the GIL and hand it back. */
    PyThreadState *state = bound->call.is_large ? PyEval_SaveThread() : NULL;
    const char *fault = make_call(&bound->call, threads);
    if (state) PyEval_RestoreThread(state);
    if (fault) PyErr_SetString(PyExc_ValueError, fault);
    return !fault;
}

static bool make_each(PyObject *tuple, Py_ssize_t first, int threads) {
    for (Py_ssize_t n = first, count = PyTuple_Size(tuple); n < count; n++) {
        PyObject *item = PyTuple_GetItem(tuple, n);
        if (PyCapsule_CheckExact(item)) {
            if (!make_bound(item, threads)) return false;
        } else if (PyTuple_CheckExact(item) && PyTuple_Size(item)) {
            int truth = PyObject_IsTrue(PyTuple_GetItem(item, 0));
            if (truth < 0 || (truth && !make_each(item, 1, threads))) return false;
        } else {
            PyObject *result = PyObject_CallNoArgs(item);
            if (!result) return false;
            Py_DECREF(result);
        }
    }
    return true;
}

static PyObject *run_calls(PyObject *module, PyObject *args) {
    PyObject *calls;
    int threads = 1;
    Py_ssize_t times = 1;
    if (!PyArg_ParseTuple(args, "O|in:run", &calls, &threads, &times)) return NULL;
    if (!(calls = PySequence_Tuple(calls))) return NULL; /* Which no other thread can change. */
    bool made = true;
    for (Py_ssize_t n = 0; made && n < times; n++)
        made = !(n && PyErr_CheckSignals()) && make_each(calls, 0, threads);
    Py_DECREF(calls);
    return made ? Py_NewRef(Py_None) : NULL;
}

PyObject *step_envs(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *watch_places(PyObject *module, PyObject *args);
PyObject *unchanged(PyObject *module, PyObject *pair);

static PyMethodDef functions[] = {
    {"bind", (PyCFunction)(void (*)(void))bind_call, METH_FASTCALL, NULL},
    {"chain", chain_calls, METH_O, NULL},
    {"step_envs", (PyCFunction)(void (*)(void))step_envs, METH_FASTCALL, NULL},
    {"run", run_calls, METH_VARARGS, NULL},
    {"watch", watch_places, METH_VARARGS, NULL},
    {"unchanged", unchanged, METH_O, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernels",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__kernels(void) {
#ifdef NEEDS_AVX2
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return PyErr_Format(PyExc_ImportError, "this processor lacks AVX2 or FMA");
#endif
    return PyModuleDef_Init(&definition);
}
