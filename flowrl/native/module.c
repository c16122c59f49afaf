/* The kernels as Python sees them: `bind` checks arrays and holds on to them, and `run` computes. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <string.h>

#include "kernels.h"

static const char CALL[] = "flowrl.native.Call";
/* Less work is over sooner than another thread could take the GIL and hand it back. */
static const double WORK_WORTH_THE_GIL = 1 << 20;

typedef struct {
    const Kernel *kernel;
    int count;
    double work; /* The product of the lengths of all its axes. */
    Array operands[MAX_OPERANDS];
    Py_buffer buffers[MAX_OPERANDS];
} Call;

static const Kernel *find_kernel(const char *name) {
    const Kernel *lists[] = {product_kernels, axis_kernels, adam_kernels, pointwise_kernels, NULL};
    for (const Kernel **list = lists; *list; list++)
        for (const Kernel *kernel = *list; kernel->name; kernel++)
            if (*name == *kernel->name && !strcmp(name, kernel->name)) return kernel;
    PyErr_Format(PyExc_ValueError, "There is no kernel named '%s'.", name);
    return NULL;
}

static Type type_of(const Py_buffer *buffer) {
    switch (buffer->format[0] && !buffer->format[1] ? buffer->format[0] : 0) {
        case 'f': return FLOAT;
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
    *array = (Array){.data = buffer->buf, .type = type_of(buffer)};
    if (buffer->ndim > AXES || !buffer->len || !memchr(word, array->type, letters - word))
        return false;
    for (int axis = 0, own = buffer->ndim - AXES; axis < AXES; axis++, own++) {
        Size length = own < 0 ? 1 : buffer->shape[own];
        Size stride = length == 1 ? 0 : buffer->strides[own];
        char letter = letters[axis];
        bool may_broadcast = letter >= 'A' && letter <= 'Z';
        Size fixed = letter - '0';
        Size *wanted = letter <= '9' ? &fixed : &lengths[letter - (may_broadcast ? 'A' : 'a')];
        if (!*wanted) *wanted = length;
        if ((length != *wanted && !(may_broadcast && length == 1)) || stride % buffer->itemsize)
            return false;
        array->shape[axis] = *wanted;
        array->stride[axis] = stride / buffer->itemsize;
    }
    return true;
}

static bool take_operands(Call *call, PyObject *const *arrays, Py_ssize_t count) {
    Size lengths[26] = {0};
    int flags = PyBUF_RECORDS;
    const char *word = call->kernel->signature;
    while (word && call->count < count) {
        if (*word == '<') flags = PyBUF_RECORDS_RO, word += 2;
        int n = call->count;
        if (PyObject_GetBuffer(arrays[n], &call->buffers[n], flags)) return false;
        call->count++;
        if (!fit(&call->operands[n], &call->buffers[n], word, lengths)) break;
        word = strchr(word, ' ');
        if (word) word++;
    }
    if (word || call->count < count) {
        PyErr_Format(PyExc_ValueError, "These arrays do not fit %s(%s).", call->kernel->name,
                     call->kernel->signature);
        return false;
    }
    call->work = 1;
    for (int letter = 0; letter < 26; letter++) call->work *= lengths[letter] ? lengths[letter] : 1;
    return true;
}

static void free_call(PyObject *capsule) {
    Call *call = PyCapsule_GetPointer(capsule, CALL);
    for (int n = 0; n < call->count; n++) PyBuffer_Release(&call->buffers[n]);
    PyMem_Free(call);
}

static PyObject *bind_call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!count) return PyErr_Format(PyExc_TypeError, "bind() takes a kernel's name.");
    const char *name = PyUnicode_AsUTF8AndSize(args[0], NULL);
    const Kernel *kernel = name ? find_kernel(name) : NULL;
    if (!kernel) return NULL;
    Call *call = PyMem_Malloc(sizeof(Call));
    if (!call) return PyErr_NoMemory();
    call->kernel = kernel, call->count = 0;
    PyObject *capsule = PyCapsule_New(call, CALL, free_call);
    if (!capsule)
        PyMem_Free(call);
    else if (!take_operands(call, args + 1, count - 1))
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *run_calls(PyObject *module, PyObject *sequence) {
    PyObject *capsules = PySequence_Tuple(sequence); /* Which no other thread can change. */
    if (!capsules) return NULL;
    const char *fault = NULL;
    for (Py_ssize_t n = 0, count = PyTuple_Size(capsules); n < count && !fault; n++) {
        const Call *call = PyCapsule_GetPointer(PyTuple_GetItem(capsules, n), CALL);
        if (!call) {
            Py_DECREF(capsules);
            return NULL;
        }
        PyThreadState *state = call->work >= WORK_WORTH_THE_GIL ? PyEval_SaveThread() : NULL;
        fault = call->kernel->run(call->operands);
        if (state) PyEval_RestoreThread(state);
    }
    Py_DECREF(capsules);
    if (fault) return PyErr_Format(PyExc_ValueError, "%s", fault);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"bind", (PyCFunction)(void (*)(void))bind_call, METH_FASTCALL, NULL},
    {"run", run_calls, METH_O, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernels", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernels(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return PyErr_Format(PyExc_ImportError, "this processor lacks AVX2 or FMA");
#endif
    return PyModuleDef_Init(&definition);
}
