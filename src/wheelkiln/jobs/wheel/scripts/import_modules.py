"""Import a wheel's extension modules and load its libraries: `REQUEST_FILE ANSWER_FILE`."""

import ctypes
import importlib
import json
import os
import sys

if __name__ == "__main__":
    del sys.path[0]
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    answer = {}
    # As in any program that uses an extension, the framework comes first and loads its libraries.
    if request["framework"] == "torch":
        answer["cxx11_abi"] = importlib.import_module("torch").compiled_with_cxx11_abi()
    elif request["framework"]:
        tensorflow = importlib.import_module("tensorflow")
        answer["cxx11_abi"] = bool(tensorflow.sysconfig.CXX11_ABI_FLAG)
    for name in request["modules"]:
        print("import", name, flush=True)
        importlib.import_module(name)
    for path in request["libraries"]:
        print("load", path, flush=True)
        if request["framework"] == "tensorflow":
            # It also registers the library's ops, and so finds those that clash or are malformed.
            tensorflow.load_op_library(path)
        ctypes.CDLL(path, os.RTLD_NOW)
    with open(sys.argv[2], "w", encoding="utf-8") as file:
        json.dump(answer, file)
