"""Call one PEP 517 hook: `HOOK BACKEND ANSWER_FILE OUTPUT_FOLDER [BACKEND_PATH...]`."""

import importlib
import json
import os
import sys
from functools import reduce

if __name__ == "__main__":
    hook, name, answer_file, output_folder, *backend_path = sys.argv[1:]
    sys.path[:1] = map(os.path.abspath, backend_path)
    del sys.argv[1:]
    module, _, attributes = name.partition(":")
    backend = reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    answer: object
    if hook.startswith("build_"):
        answer = os.path.join(output_folder, getattr(backend, hook)(output_folder))
    else:
        answer = getattr(backend, hook, list)()
    with open(answer_file, "w", encoding="utf-8") as file:
        json.dump(answer, file)
