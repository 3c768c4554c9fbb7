__global__ void scale(float factor, const float *from, float *to, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = factor * from[i] * from[i];
}

extern "C" void launch_scale(float factor, const float *from, float *to, int count, cudaStream_t stream) {
  scale<<<(count + 255) / 256, 256, 0, stream>>>(factor, from, to, count);
  cudaThreadSynchronize();
}
