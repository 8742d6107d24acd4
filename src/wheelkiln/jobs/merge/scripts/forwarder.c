/* A library that stands at a binary's path in a merged wheel, and loads the chosen build of it.

   Each of its exports is an indirect function, whose address the loader asks for when the symbol is
   looked up. The answer is the address in the chosen build, so that holds for data too.

   `builds.h` defines PACKAGE, SELECTOR, CHOICE_FILE, MOST_FILES, BUILDS and EXPORTS, and for an
   extension module MODULE_INIT. Files are named relative to this library's folder. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "builds.h"

/* A build's last file is the binary itself. The others are libraries that it links. */
static const struct {
    const char *name;
    const char *files[MOST_FILES + 1];
} builds[] = {BUILDS, {0, {0}}};

static void *handle;
static char problem[2048];

static void *open_beside(const char *file) {
    Dl_info self;
    char path[8192];
    dladdr(&handle, &self);
    const char *slash = strrchr(self.dli_fname, '/');
    int folder = slash ? (int)(slash - self.dli_fname) + 1 : 0;
    snprintf(path, sizeof path, "%.*s./%s", folder, self.dli_fname, file);
    void *opened = dlopen(path, RTLD_NOW);
    if (!opened) snprintf(problem, sizeof problem, "%s", dlerror());
    return opened;
}

/* Returns the chosen build's handle, or NULL with the reason in `problem`. */
static void *load(void) {
    if (handle) return handle;
    void *library = open_beside(CHOICE_FILE);
    if (!library) return 0;
    const char *choice = dlsym(library, "choice");
    if (!*choice) {
        snprintf(problem, sizeof problem, "import %s before loading its libraries", SELECTOR);
        return 0;
    }
    snprintf(problem, sizeof problem, "this file is not part of the build %s", choice);
    for (int build = 0; builds[build].name; build++) {
        if (strcmp(builds[build].name, choice)) continue;
        for (const char *const *file = builds[build].files; *file; file++)
            if (!(library = open_beside(*file))) return 0;
        handle = library;
    }
    return handle;
}

/* A library may be loaded only for its constructors, which register its operators. */
__attribute__((constructor)) static void start(void) {
#ifdef MODULE_INIT
    load();
#else
    if (!load()) fprintf(stderr, "%s: %s\n", PACKAGE, problem);
#endif
}

__attribute__((used)) static void *find(const char *symbol) {
    return load() ? dlsym(handle, symbol) : 0;
}

#define EXPORT(number, symbol)                                         \
    static void *resolve_##number(void) { return find(symbol); }       \
    void export_##number(void) __asm__(symbol) __attribute__((ifunc("resolve_" #number)));
EXPORTS

#ifdef MODULE_INIT
/* These are in Python's stable ABI. They are weak, so that other programs can load this too. */
extern void *PyImport_ImportModule(const char *) __attribute__((weak));
extern void PyErr_SetString(void *, const char *) __attribute__((weak));
extern void Py_DecRef(void *) __attribute__((weak));
extern void *PyExc_ImportError __attribute__((weak));

void *initialise_module(void) __asm__(MODULE_INIT);
void *initialise_module(void) {
    /* A module beside the package may be the first that is imported of this wheel. */
    void *selector = PyImport_ImportModule(SELECTOR);
    if (!selector) return 0;
    Py_DecRef(selector);
    void *(*initialise)(void) = (void *(*)(void))find(MODULE_INIT);
    if (!initialise) PyErr_SetString(PyExc_ImportError, problem);
    return initialise ? initialise() : 0;
}
#endif
