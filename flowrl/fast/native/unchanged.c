/* The check before each replay: that hundreds of places in Python still hold the same objects. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static const char WATCH[] = "flowrl.fast.native.Watch";

typedef enum { ENTRY, FIELD, CONTENTS, BYTES, KINDS } Kind;

typedef struct {
    Kind kind;
    const void *memory; /* A dict's version, or the bytes to compare. */
    uint64_t seen;      /* The version at which the check last held, or the number of bytes. */
    PyObject *owner, *key, *expected; /* NULL is expected where nothing may be found. */
    union {
        descrgetfunc get;
        const char *bytes;
    };
} Check;

typedef struct {
    Py_ssize_t count;
    Check checks[];
} Watch;

/* Before Python 3.13, any change to a dict gives it a new version, which follows its size. */
static const void *version_in(PyObject *owner) {
    bool has_one = Py_Version < 0x030D0000 && PyDict_Check(owner);
    return has_one ? (const char *)owner + sizeof(PyObject) + sizeof(Py_ssize_t) : NULL;
}

static bool has_contents(PyObject *owner, PyObject *expected) {
    Py_ssize_t count = Py_SIZE(expected), place = 0, n = 0;
    if (PyList_Check(owner)) {
        if (Py_SIZE(owner) != count) return false;
        while (n < count && PyList_GetItem(owner, n) == PyTuple_GetItem(expected, n)) n++;
        return n == count;
    }
    if (2 * PyDict_Size(owner) != count) return false;
    for (PyObject *key, *value; n < count && PyDict_Next(owner, &place, &key, &value); n += 2)
        if (key != PyTuple_GetItem(expected, n) || value != PyTuple_GetItem(expected, n + 1))
            return false;
    return true;
}

static bool holds(Check *check) {
    if (check->kind == BYTES) return !memcmp(check->memory, check->bytes, check->seen);
    if (check->kind != FIELD) {
        uint64_t version = check->memory ? *(const uint64_t *)check->memory : 0;
        if (version && version == check->seen) return true;
        bool same = check->kind == CONTENTS
                        ? has_contents(check->owner, check->expected)
                        : PyDict_GetItemWithError(check->owner, check->key) == check->expected;
        check->seen = same ? version : 0;
        return same;
    }
    PyObject *found = check->get(check->key, check->owner, (PyObject *)Py_TYPE(check->owner));
    if (!found) PyErr_Clear();
    Py_XDECREF(found);
    return found == check->expected;
}

static void free_watch(PyObject *capsule) {
    PyMem_Free(PyCapsule_GetPointer(capsule, WATCH));
}

static bool complete(Check *check, PyObject *absent) {
    if (check->kind == BYTES) {
        Py_buffer view; /* The memoryview goes on holding its memory. */
        if (!PyMemoryView_Check(check->owner) || !PyBytes_Check(check->expected) ||
            PyObject_GetBuffer(check->owner, &view, PyBUF_SIMPLE))
            return false;
        check->memory = view.buf, check->seen = (uint64_t)view.len;
        check->bytes = PyBytes_AsString(check->expected);
        PyBuffer_Release(&view);
        return check->seen == (uint64_t)PyBytes_Size(check->expected);
    }
    if (check->expected == absent && check->kind != CONTENTS) check->expected = NULL;
    if (check->kind == FIELD)
        return (check->get = (descrgetfunc)PyType_GetSlot(Py_TYPE(check->key), Py_tp_descr_get));
    check->memory = version_in(check->owner);
    return check->kind == ENTRY || PyTuple_Check(check->expected);
}

PyObject *watch_places(PyObject *module, PyObject *args) {
    PyObject *held[KINDS] = {0}, *absent;
    if (!PyArg_ParseTuple(args, "O!O!O!O|O!:watch", &PyTuple_Type, &held[ENTRY], &PyTuple_Type,
                          &held[FIELD], &PyTuple_Type, &held[CONTENTS], &absent, &PyTuple_Type,
                          &held[BYTES]))
        return NULL;
    Py_ssize_t count = 0;
    for (Kind kind = 0; kind < KINDS && held[kind]; kind++) count += Py_SIZE(held[kind]) / 3;
    Watch *watch = PyMem_Calloc(1, sizeof(Watch) + count * sizeof(Check));
    if (!watch) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(watch, WATCH, free_watch);
    if (!capsule) return PyMem_Free(watch), NULL;
    for (Kind kind = 0; kind < KINDS && held[kind]; kind++) {
        for (Py_ssize_t n = 0; n + 2 < Py_SIZE(held[kind]); n += 3) {
            Check *check = &watch->checks[watch->count++];
            *check = (Check){kind, .owner = PyTuple_GetItem(held[kind], n),
                             .key = PyTuple_GetItem(held[kind], n + 1),
                             .expected = PyTuple_GetItem(held[kind], n + 2)};
            if (complete(check, absent)) continue;
            Py_DECREF(capsule);
            return PyErr_Format(PyExc_ValueError, "A field needs a descriptor, contents a tuple, "
                                                  "and a memoryview as many bytes.");
        }
    }
    /* The arguments keep alive what the checks point to, where the collector can see it. */
    return Py_BuildValue("NO", capsule, args);
}

PyObject *unchanged(PyObject *module, PyObject *pair) {
    PyObject *capsule = PyTuple_GetItem(pair, 0);
    Watch *watch = capsule ? PyCapsule_GetPointer(capsule, WATCH) : NULL;
    if (!watch) return NULL;
    Py_ssize_t n = 0;
    while (n < watch->count && holds(&watch->checks[n])) n++;
    return PyErr_Occurred() ? NULL : PyBool_FromLong(n == watch->count);
}
