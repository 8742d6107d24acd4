#include <Python.h>

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "sample"};

PyMODINIT_FUNC PyInit_sample() { return PyModule_Create(&module); }
