/* A stand-in for libcuda that runs nothing. It keeps the arguments of the last launch. */
#include <stdint.h>
#include <string.h>

int argument_sizes[64]; /* set by the test; ends with a 0 */
uint64_t arguments[64];
unsigned programs, launches;

int cuLaunchKernelEx(const unsigned *grid, void *function, void **given, void **extra) {
    for (int at = 0; argument_sizes[at]; at++) {
        arguments[at] = 0;
        memcpy(&arguments[at], given[at], argument_sizes[at]);
    }
    programs = grid[0];
    launches++;
    return 0;
}

int cuPointerGetAttribute(uint64_t *on_device, int attribute, uint64_t pointer) { return *on_device = pointer, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = 232448, 0; }
int cuFuncGetAttribute(int *value, int attribute, void *function) { return *value = attribute ? 0 : 1024, 0; }

#define GIVES_HANDLE(name) int name(void **handle) { return *handle = &launches, 0; }
GIVES_HANDLE(cuCtxGetCurrent)
GIVES_HANDLE(cuModuleLoadData)
GIVES_HANDLE(cuModuleGetFunction)

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuCtxGetDevice)
SUCCEEDS(cuCtxGetLimit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDeviceGetCount)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuDriverGetVersion)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuGetErrorString)
SUCCEEDS(cuInit)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamIsCapturing)
