/* Included in every module of the macOS wheel. From version 19, Clang calls this
 * function after each loop with a dynamic schedule. It is empty in the runtimes that
 * have it, and libomp 11, which the wheel bundles, does not. */
__attribute__((visibility("hidden"))) void
__kmpc_dispatch_deinit(void *location, int thread) {}
