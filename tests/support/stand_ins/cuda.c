/* Compiled against NVIDIA's own cuda.h. It reads CUDA_VISIBLE_DEVICES as the programming guide says. */
#include <cuda.h>

#include "settings.h"

static int visible[64], count = -1;

static int named(const char *entry, const int *working, int total) {
    char *end, uuid[64];
    long index = strtol(entry, &end, 10);
    if (end != entry) return index >= 0 && index < total ? working[index] : -1;
    for (int i = 0; i < total && !strncmp(entry, "GPU-", 4); i++) {
        int gpu = working[i];
        snprintf(uuid, sizeof uuid, UUID_FORMAT, gpu, gpu, gpu, gpu);
        if (!strncmp(uuid, entry, strlen(entry))) return gpu;
    }
    return -1;
}

CUresult cuInit(unsigned int flags) {
    int working[64], total = 0;
    misbehave(-1, __func__);
    if (flags || number(-1, "CUDA_STATUS", 0)) return number(-1, "CUDA_STATUS", CUDA_ERROR_INVALID_VALUE);
    for (int gpu = 0; gpu < number(-1, "COUNT", 1); gpu++)
        if (!number(gpu, "STATUS", 0) && !number(gpu, "NOT_IN_CUDA", 0) && number(gpu, "MIG", -1)) working[total++] = gpu;
    count = 0;
    if (!getenv("CUDA_VISIBLE_DEVICES")) {
        memcpy(visible, working, sizeof working), count = total;
    } else {
        for (char *entry = strtok(strdup(getenv("CUDA_VISIBLE_DEVICES")), ","); entry; entry = strtok(NULL, ",")) {
            int gpu = named(entry, working, total);
            if (gpu < 0) break;
            for (int i = 0; i < count; i++)
                if (visible[i] == gpu) return CUDA_ERROR_INVALID_DEVICE;
            visible[count++] = gpu;
        }
    }
    return count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    *driverVersion = number(-1, "CUDA", 13000);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *found) {
    *found = count;
    return count < 0 ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return ordinal < count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    snprintf(name, len, "%s", NAME(visible[dev]));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev) {
    snprintf(pciBusId, len, "0000:%02X:00.0", BUS(visible[dev]));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *pi = ARCH(visible[dev]) / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *pi = ARCH(visible[dev]) % 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: *pi = number(visible[dev], "MODE", CU_COMPUTEMODE_DEFAULT); break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
