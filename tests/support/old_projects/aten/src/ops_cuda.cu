#include <ATen/ATen.h>
#include <THC/THC.h>
#include <THC/THCAtomics.cuh>
#include <THC/THCDeviceUtils.cuh>

template <typename T> __global__ void add_to_bins(const T *values, const int64_t *bins, T *sums, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) atomicAdd(sums + bins[i], values[i]);
}

static void *scratch_of(THCState *state, size_t bytes) { return THCudaMalloc(state, THCRoundUp(bytes, size_t(64))); }

at::Tensor bin_sums_cuda(at::Tensor values, at::Tensor bins, int64_t count) {
  THCState *state = at::globalContext().lazyInitCUDA();
  auto sums = at::zeros({count}, values.options());
  void *early, *late = scratch_of(state, 8);
  THCudaCheck(THCudaMalloc(state, (void **)&early, 8));
  const int n = values.numel();
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(values.type(), "bin_sums", ([&] {
    add_to_bins<scalar_t><<<THCCeilDiv(n, 256), 256, 0, THCState_getCurrentStream(state)>>>(
        values.data<scalar_t>(), bins.data<int64_t>(), sums.data<scalar_t>(), n);
  }));
  THCudaCheck(THCudaFree(state, early));
  THCudaFree(state, late);
  THCudaCheck(cudaStreamSynchronize(at::globalContext().getCurrentCUDAStream()));
  return sums;
}

at::Tensor product_cuda(at::Tensor left, at::Tensor right) {
  at::globalContext().lazyInitCUDA();
  const long m = left.size(0), k = left.size(1), n = right.size(1);
  auto out = at::empty({m, n}, left.options());
  THCublasCheck(cublasSetPointerMode(THCState_getCurrentBlasHandle(at::globalContext().getTHCState()), CUBLAS_POINTER_MODE_HOST));
  THCudaBlas_Sgemm(at::globalContext().getTHCState(), 'n', 'n', n, m, k, 1.0f, right.data<float>(), n,
                   left.data<float>(), k, 0.0f, out.data<float>(), n);
  return out;
}
