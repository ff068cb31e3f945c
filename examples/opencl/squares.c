/* Runs a tiny kernel on each card that Rota gave this job:
 *
 *   make && rota run --gpus 1 -- ./squares
 *
 * OpenCL has no mask common to its vendors, so a job may see cards that are other people's, and
 * "the first device" is the wrong one to take. ROTA_GPU_UUIDS and ROTA_GPU_PCI_IDS name the job's
 * own, in the same order. Copy find_card() and what it calls into your program. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 256, TEXT = 256 };

/* An identity that the device's driver does not give is empty. */
struct device {
    cl_device_id id;
    char name[TEXT], uuid[TEXT], pci[TEXT];
};

static void check(cl_int status, const char *what) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "squares: could not %s (OpenCL error %d)\n", what, status);
    exit(1);
}

static bool has_extension(cl_device_id id, const char *wanted) {
    size_t size;
    check(clGetDeviceInfo(id, CL_DEVICE_EXTENSIONS, 0, NULL, &size), "list extensions");
    char *all = malloc(size);
    check(all ? clGetDeviceInfo(id, CL_DEVICE_EXTENSIONS, size, all, NULL) : CL_OUT_OF_HOST_MEMORY,
          "list extensions");
    bool found = false;
    for (char *rest, *word = strtok_r(all, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        found |= strcmp(word, wanted) == 0;
    free(all);
    return found;
}

static struct device describe(cl_device_id id) {
    struct device device = {.id = id};
    check(clGetDeviceInfo(id, CL_DEVICE_NAME, TEXT, device.name, NULL), "read a device's name");

    cl_uchar uuid[CL_UUID_SIZE_KHR];
    if (has_extension(id, "cl_khr_device_uuid") &&
        clGetDeviceInfo(id, CL_DEVICE_UUID_KHR, sizeof uuid, uuid, NULL) == CL_SUCCESS) {
        char *end = device.uuid;
        for (size_t i = 0; i < sizeof uuid; i++)
            end += sprintf(end, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", uuid[i]);
    }

    cl_device_pci_bus_info_khr pci;
    if (has_extension(id, "cl_khr_pci_bus_info") &&
        clGetDeviceInfo(id, CL_DEVICE_PCI_BUS_INFO_KHR, sizeof pci, &pci, NULL) == CL_SUCCESS)
        snprintf(device.pci, TEXT, "%04x:%02x:%02x.%x", pci.pci_domain, pci.pci_bus,
                 pci.pci_device, pci.pci_function);
    return device;
}

static size_t list_devices(struct device devices[MOST_DEVICES]) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count;
    if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) return 0;
    size_t count = 0;
    for (cl_uint p = 0; p < platform_count && p < MOST_PLATFORMS; p++) {
        cl_device_id ids[MOST_DEVICES];
        cl_uint found;
        /* This fails for a vendor whose cards are all hidden from the job. */
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST_DEVICES, ids, &found)) continue;
        for (cl_uint d = 0; d < found && count < MOST_DEVICES; d++)
            devices[count++] = describe(ids[d]);
    }
    return count;
}

/* The device that is the card with this UUID or, failing that, this address; NULL if none is. */
static const struct device *find_card(const struct device *devices, size_t count, const char *uuid,
                                      const char *pci) {
    bool is_slice = strncmp(uuid, "MIG-", 4) == 0;
    if (is_slice || strncmp(uuid, "GPU-", 4) == 0) uuid += 4;
    for (size_t i = 0; *uuid && i < count; i++)
        if (strcasecmp(devices[i].uuid, uuid) == 0) return &devices[i];
    /* All the MIG slices of a card have its address. */
    for (size_t i = 0; *pci && !is_slice && i < count; i++)
        if (strcasecmp(devices[i].pci, pci) == 0) return &devices[i];
    return NULL;
}

static void run_kernel(cl_device_id id) {
    const char *source = "kernel void square(global int *n) { int i = get_global_id(0); n[i] = i * i; }";
    cl_int squares[64] = {0}, status;
    size_t count = sizeof squares / sizeof *squares;

    cl_context context = clCreateContext(NULL, 1, &id, NULL, NULL, &status);
    check(status, "make a context");
    cl_command_queue queue = clCreateCommandQueue(context, id, 0, &status);
    check(status, "make a queue");
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    check(status, "load the kernel");
    check(clBuildProgram(program, 1, &id, NULL, NULL, NULL), "build the kernel");
    cl_kernel kernel = clCreateKernel(program, "square", &status);
    check(status, "find the kernel");
    cl_mem buffer = clCreateBuffer(context, CL_MEM_WRITE_ONLY, sizeof squares, NULL, &status);
    check(status, "make a buffer");
    check(clSetKernelArg(kernel, 0, sizeof buffer, &buffer), "pass the buffer");
    check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &count, NULL, 0, NULL, NULL),
          "run the kernel");
    check(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof squares, squares, 0, NULL, NULL),
          "read the result");
    for (cl_int i = 0; i < (cl_int)count; i++)
        if (squares[i] != i * i) {
            fprintf(stderr, "squares: the device says that %d squared is %d\n", i, squares[i]);
            exit(1);
        }

    clReleaseMemObject(buffer);
    clReleaseKernel(kernel);
    clReleaseProgram(program);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}

/* Moves the first item of a list with commas into `item`, which is empty after the list's end. */
static void take(const char **list, char item[TEXT]) {
    size_t length = strcspn(*list, ",");
    snprintf(item, TEXT, "%.*s", (int)length, *list);
    *list += length + ((*list)[length] == ',');
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static const char *shown(const char *identity) { return *identity ? identity : "not given"; }

static void print(FILE *to, const char *before, const struct device *device) {
    fprintf(to, "%s%s (UUID %s, address %s)\n", before, device->name, shown(device->uuid),
            shown(device->pci));
}

int main(void) {
    const char *uuids = variable("ROTA_GPU_UUIDS"), *addresses = variable("ROTA_GPU_PCI_IDS");
    if (!*uuids && !*addresses) {
        fputs("squares: Rota gave this process no card; try: rota run --gpus 1 -- ./squares\n", stderr);
        return 1;
    }
    static struct device devices[MOST_DEVICES];
    size_t count = list_devices(devices);

    while (*uuids || *addresses) {
        char uuid[TEXT], pci[TEXT];
        take(&uuids, uuid);
        take(&addresses, pci);
        const struct device *device = find_card(devices, count, uuid, pci);
        if (!device) {
            fprintf(stderr, "squares: no OpenCL device is this job's card (UUID %s, address %s)\n",
                    shown(uuid), shown(pci));
            for (size_t i = 0; i < count; i++) print(stderr, "  not ", &devices[i]);
            fputs("The card needs an OpenCL driver with cl_khr_device_uuid or cl_khr_pci_bus_info.\n",
                  stderr);
            return 1;
        }
        run_kernel(device->id);
        print(stdout, "Ran on ", device);
    }
    return 0;
}
