#include <THC/THC.h>

extern THCState *state;
void launch_scale(float factor, const float *from, float *to, int count, cudaStream_t stream);

int scale_forward_cuda(float factor, THCudaTensor *input, THCudaTensor *output)
{
    THCAssertSameGPU(THCudaTensor_checkGPU(state, 2, input, output));
    input = THCudaTensor_newContiguous(state, input);
    THCudaTensor_resizeAs(state, output, input);
    void *scratch;
    THCudaCheck(THCudaMalloc(state, &scratch, 64));
    launch_scale(factor, THCudaTensor_data(state, input), THCudaTensor_data(state, output),
                 THCudaTensor_nElement(state, input), THCState_getCurrentStream(state));
    THCudaCheck(THCudaFree(state, scratch));
    THCudaCheck(cudaGetLastError());
    THCudaTensor_free(state, input);
    return 1;
}
