"""Import a wheel's packages and modules, and load its libraries: `REQUEST_FILE ANSWER_FILE`."""

import ctypes
import importlib
import json
import os
import runpy
import sys

if __name__ == "__main__":
    del sys.path[0]
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    # A user's program may import the package before anything else.
    for name in request["packages"]:
        print("import", name, flush=True)
        importlib.import_module(name)
    # A bare extension is used together with its framework.
    if request["framework"]:
        importlib.import_module(request["framework"])
    probe = runpy.run_path(request["probe"]) if request["probe"] else {}
    answer = {"cxx11_abi": probe["cxx11_abi"]()} if "cxx11_abi" in probe else {}
    for name in request["modules"]:
        print("import", name, flush=True)
        importlib.import_module(name)
    for path in request["libraries"]:
        print("load", path, flush=True)
        if "load_library" in probe:
            probe["load_library"](path)
        ctypes.CDLL(path, os.RTLD_NOW)
    answer["loaded"] = []
    if sys.platform == "linux":
        with open("/proc/self/maps", encoding="utf-8", errors="replace") as file:
            answer["loaded"] = sorted({os.path.basename(line.strip()) for line in file})
    with open(sys.argv[2], "w", encoding="utf-8") as file:
        json.dump(answer, file)
