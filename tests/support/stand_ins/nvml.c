/* Compiled against NVIDIA's own nvml.h, so that each signature and layout is theirs. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdint.h>

#include "settings.h"

#define SLICE 0x100
#define ENTER                                            \
    int gpu = (int)((uintptr_t)device & 0xff) - 1;       \
    misbehave(gpu, __func__);                            \
    if (!started) return NVML_ERROR_UNINITIALIZED;       \
    if (gpu < 0) return NVML_ERROR_INVALID_ARGUMENT
#define SUPPORTED_IF(condition) if (!(condition)) return NVML_ERROR_NOT_SUPPORTED

static int started;

nvmlReturn_t nvmlInit_v2(void) {
    misbehave(-1, __func__);
    started = !number(-1, "NVML_STATUS", 0);
    return number(-1, "NVML_STATUS", 0);
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int length) {
    snprintf(version, length, "%s", text(-1, "DRIVER", "580.65.06"));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *deviceCount) {
    *deviceCount = number(-1, "COUNT", 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
    *device = (nvmlDevice_t)(uintptr_t)(index + 1);
    return number(index, "STATUS", 0);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int length) {
    ENTER;
    snprintf(name, length, "%s", NAME(gpu));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length) {
    ENTER;
    snprintf(uuid, length, UUID_FORMAT, gpu, gpu, gpu, gpu);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER;
    *pci = (nvmlPciInfo_t){.bus = BUS(gpu), .pciDeviceId = 0x20b210de};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ENTER;
    *major = ARCH(gpu) / 10, *minor = ARCH(gpu) % 10;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER;
    *memory = (nvmlMemory_t){.total = 80ULL << 30, .free = (unsigned long long)number(gpu, "FREE_MB", 80000) << 20};
    return number(gpu, "MEMORY_STATUS", 0);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
    ENTER;
    *utilization = (nvmlUtilization_t){.gpu = number(gpu, "LOAD", 0)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    ENTER;
    *mode = number(gpu, "MODE", NVML_COMPUTEMODE_DEFAULT);
    return NVML_SUCCESS;
}

#ifdef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_v1_t *infos) {
#else
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_t *infos) {
#endif
    ENTER;
    if (*count || infos) abort();
    *count = number(gpu, "PROCESSES", 0);
    return *count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(
    nvmlDevice_t device, nvmlMemoryErrorType_t errorType, nvmlEccCounterType_t counterType, unsigned long long *counts
) {
    ENTER;
    /* Corrected errors, and those of past years, are there on healthy cards too. */
    int wanted = errorType == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counterType == NVML_VOLATILE_ECC;
    *counts = wanted ? number(gpu, "ECC", 0) : 77;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t *isPending) {
    ENTER;
    SUPPORTED_IF(ARCH(gpu) < 80);
    *isPending = number(gpu, "PENDING", 0);
    return NVML_SUCCESS;
}

#ifdef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
#else
nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
#endif
    ENTER;
    *reasons = number(gpu, "SLOWDOWN", nvmlClocksEventReasonGpuIdle | nvmlClocksEventReasonSwPowerCap);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned int link, nvmlEnableState_t *isActive) {
    ENTER;
    if (link >= 12) return NVML_ERROR_INVALID_ARGUMENT;
    *isActive = (int)link < number(gpu, "LINKS", 12);
    return NVML_SUCCESS;
}

#ifndef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetRemappedRows(
    nvmlDevice_t device, unsigned int *corrRows, unsigned int *uncRows, unsigned int *isPending, unsigned int *failed
) {
    ENTER;
    SUPPORTED_IF(ARCH(gpu) >= 80);
    *corrRows = 3, *uncRows = 1, *isPending = number(gpu, "PENDING", 0), *failed = number(gpu, "REMAP_FAILED", 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned int *currentMode, unsigned int *pendingMode) {
    ENTER;
    *currentMode = *pendingMode = number(gpu, "MIG", -1) >= 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned int *count) {
    ENTER;
    *count = 7;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned int index, nvmlDevice_t *migDevice) {
    ENTER;
    if ((int)index >= number(gpu, "MIG", -1)) return NVML_ERROR_NOT_FOUND;
    *migDevice = (nvmlDevice_t)((uintptr_t)device + SLICE * (index + 1));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    ENTER;
    *info = (nvmlGpuFabricInfo_t){
        .status = number(gpu, "FABRIC_STATUS", 0), .cliqueId = 9, .state = number(gpu, "FABRIC", 0)
    };
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int valuesCount, nvmlFieldValue_t *values) {
    ENTER;
    if (valuesCount != 1 || values->fieldId != NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) abort();
    values->value.ullVal = ~0ULL;
    values->value.uiVal = number(gpu, "RECOVERY", NVML_GPU_RECOVERY_ACTION_NONE);
    values->nvmlReturn = NVML_SUCCESS;
    return NVML_SUCCESS;
}
#endif
