/* Preloaded, this gives PoCL's devices the identities that a GPU's driver would report. Debian
 * 12's PoCL 3.1 has neither cl_khr_device_uuid nor cl_khr_pci_bus_info. All else goes to PoCL.
 *
 * FAKE_CL_EXTENSIONS replaces the list of extensions. Device N of a platform, from 0, has the UUID
 * 00010203-0405-0607-0809-0a0b0c0d0eaN and the address 0000:aN:00.0. Each kernel that is run adds
 * "kernel on device N" to stderr, so that a test need not take the program's word for it. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

enum { MOST_DEVICES = 16 };

static unsigned position(cl_device_id device) {
    cl_platform_id platform;
    cl_device_id all[MOST_DEVICES];
    cl_uint count;
    if (REAL(clGetDeviceInfo)(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL) ||
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, all, &count))
        abort();
    for (unsigned i = 0; i < count && i < MOST_DEVICES; i++)
        if (all[i] == device) return i;
    abort();
}

static cl_int answer(const void *value, size_t size, size_t room, void *out, size_t *size_out) {
    if (out && room < size) return CL_INVALID_VALUE;
    if (out) memcpy(out, value, size);
    if (size_out) *size_out = size;
    return CL_SUCCESS;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void *out,
                       size_t *size_out) {
    const char *extensions = getenv("FAKE_CL_EXTENSIONS");
    if (what == CL_DEVICE_EXTENSIONS && extensions)
        return answer(extensions, strlen(extensions) + 1, room, out, size_out);
    if (what == CL_DEVICE_UUID_KHR) {
        cl_uchar uuid[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 0xa0 + position(device)};
        return answer(uuid, sizeof uuid, room, out, size_out);
    }
    if (what == CL_DEVICE_PCI_BUS_INFO_KHR) {
        cl_device_pci_bus_info_khr pci = {.pci_bus = 0xa0 + position(device)};
        return answer(&pci, sizeof pci, room, out, size_out);
    }
    return REAL(clGetDeviceInfo)(device, what, room, out, size_out);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                              const size_t *offset, const size_t *global, const size_t *local,
                              cl_uint wait_count, const cl_event *waits, cl_event *event) {
    cl_device_id device;
    if (clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof device, &device, NULL)) abort();
    fprintf(stderr, "kernel on device %u\n", position(device));
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, global, local,
                                        wait_count, waits, event);
}
