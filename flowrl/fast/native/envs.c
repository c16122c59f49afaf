/* One step of each of a list of Gymnasium envs, with what they give put in arrays. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stdbool.h>
#include <string.h>

/* The arguments. `NAMES` is ("step", "dtype"). `ACTIONS()` gives one for each env. `ODD(slot,
 * result)` stores any result but an array of `DTYPE` with a float, `RESET(slot)` begins the next
 * episode in `OBS`, and `LOOK` is None or is shown the first env's info. The list `INFOS` gets
 * each env's info, unless its result is odd. */
enum { NEW_OBS, OBS, REWARDS, ENDS, ARRAYS, NAMES = ARRAYS };
enum { DTYPE = NAMES + 1, ENVS, ACTIONS, ODD, RESET, LOOK, INFOS, COUNT };

/* Copies `obs` to its row, if it is an array of just that type and shape. */
static bool store_obs(PyObject *const *args, const Py_buffer *rows,
                      Py_ssize_t slot, PyObject *obs) {
    if (Py_TYPE(obs) != Py_TYPE(args[NEW_OBS])) return false;
    PyObject *own = PyObject_GetAttr(obs, PyTuple_GetItem(args[NAMES], 1));
    Py_XDECREF(own);
    Py_buffer row;
    if (own != args[DTYPE] || PyObject_GetBuffer(obs, &row, PyBUF_ND)) return PyErr_Clear(), false;
    bool fits = row.ndim == rows->ndim - 1 && row.itemsize == rows->itemsize;
    for (int axis = 0; fits && axis < row.ndim; axis++)
        fits = row.shape[axis] == rows->shape[axis + 1];
    if (fits) memmove((char *)rows->buf + slot * row.len, row.buf, (size_t)row.len);
    PyBuffer_Release(&row);
    return fits;
}

static bool made(PyObject *result) {
    Py_XDECREF(result);
    return result;
}

static bool store_result(PyObject *const *args, const Py_buffer *arrays,
                         Py_ssize_t slot, PyObject *result) {
    if (!PyTuple_CheckExact(result) || PyTuple_Size(result) != 5 ||
        !PyFloat_Check(PyTuple_GetItem(result, 1)) ||
        !store_obs(args, &arrays[NEW_OBS], slot, PyTuple_GetItem(result, 0)))
        return made(PyObject_CallFunction(args[ODD], "nO", slot, result));
    ((double *)arrays[REWARDS].buf)[slot] = PyFloat_AsDouble(PyTuple_GetItem(result, 1));
    for (int kind = 0; kind < 2; kind++) {
        int truth = PyObject_IsTrue(PyTuple_GetItem(result, 2 + kind));
        if (truth < 0) return false;
        ((char *)arrays[ENDS].buf)[kind * arrays[NEW_OBS].shape[0] + slot] = (char)truth;
    }
    PyObject *info = PyTuple_GetItem(result, 4);
    if (PyList_SetItem(args[INFOS], slot, Py_NewRef(info))) return false;
    if (slot || args[LOOK] == Py_None || (PyDict_CheckExact(info) && !PyDict_Size(info)))
        return true;
    return made(PyObject_CallFunctionObjArgs(args[LOOK], info, NULL));
}

static bool step_each(PyObject *const *args, const Py_buffer *arrays,
                      PyObject *actions) {
    Py_ssize_t count = arrays[NEW_OBS].shape[0];
    for (Py_ssize_t slot = 0; slot < count; slot++) {
        PyObject *env = Py_XNewRef(PyList_GetItem(args[ENVS], slot));
        PyObject *action = env ? PyIter_Next(actions) : NULL;
        PyObject *name = PyTuple_GetItem(args[NAMES], 0);
        PyObject *result = action ? PyObject_CallMethodObjArgs(env, name, action, NULL) : NULL;
        bool stored = result && store_result(args, arrays, slot, result);
        Py_XDECREF(env);
        Py_XDECREF(action);
        Py_XDECREF(result);
        if (!stored) return false;
    }
    memmove(arrays[OBS].buf, arrays[NEW_OBS].buf, (size_t)arrays[OBS].len);
    const char *ends = arrays[ENDS].buf;
    for (Py_ssize_t slot = 0; slot < count; slot++)
        if ((ends[slot] || ends[count + slot]) &&
            !made(PyObject_CallFunction(args[RESET], "n", slot)))
            return false;
    return true;
}

static bool arrays_fit(const Py_buffer *arrays) {
    Py_ssize_t count = arrays[NEW_OBS].ndim ? arrays[NEW_OBS].shape[0] : 0;
    return count && arrays[OBS].len == arrays[NEW_OBS].len && arrays[ENDS].len == 2 * count &&
           arrays[REWARDS].len == count * (Py_ssize_t)sizeof(double);
}

PyObject *step_envs(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    Py_buffer arrays[ARRAYS];
    int held = 0, flags = PyBUF_ND | PyBUF_WRITABLE;
    bool is_whole = count == COUNT && PyTuple_Check(args[NAMES]) && PyTuple_Size(args[NAMES]) == 2;
    while (is_whole && held < ARRAYS && !PyObject_GetBuffer(args[held], &arrays[held], flags))
        held++;
    bool stepped = false;
    if (held == ARRAYS && arrays_fit(arrays)) {
        PyObject *given = PyObject_CallNoArgs(args[ACTIONS]);
        PyObject *actions = given ? PyObject_GetIter(given) : NULL;
        stepped = actions && step_each(args, arrays, actions);
        Py_XDECREF(given);
        Py_XDECREF(actions);
    }
    while (held) PyBuffer_Release(&arrays[--held]);
    if (!stepped && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "These do not fit step_envs.");
    return stepped ? Py_NewRef(Py_None) : NULL;
}
