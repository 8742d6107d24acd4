// An empty module. Importing it loads the library, which registers the operator.
#include <Python.h>

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0};

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
