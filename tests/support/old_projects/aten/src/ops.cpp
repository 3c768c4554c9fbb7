#include <ops.h>
#include <TH/TH.h>
#include <THC/THC.h>

extern THCState *state;

at::Tensor bin_sums(at::Tensor values, at::Tensor bins, int64_t count) {
  CHECK_FLAT(values);
  THArgCheck(count > 0, 3, "count must be positive, not %ld", count);
#ifdef WITH_CUDA
  if (values.type().is_cuda()) return bin_sums_cuda(values, bins, count);
#endif
  auto sums = at::zeros({count}, values.options());
  AT_DISPATCH_FLOATING_TYPES(values.type(), "bin_sums", [&] {
    for (int64_t i = 0; i < values.numel(); ++i) sums.data<scalar_t>()[bins.data<int64_t>()[i]] += values.data<scalar_t>()[i];
  });
  return sums;
}

double first(at::Tensor values) {
  if (!values.numel()) THError("there is no first of %d", 0);
  const auto& type = values.type();
  double found = 0;
  FOR_FLOATS(type, [&] { found = *values.data<scalar_t>(); });
  return found + values.sum().toCFloat();
}

at::Tensor product(at::Tensor left, at::Tensor right) {
#ifdef WITH_CUDA
  if (left.type().is_cuda()) return product_cuda(left, right);
#endif
  CHECK_EQ(left.size(1), right.size(0));
  const long m = left.size(0), k = left.size(1), n = right.size(1);
  auto out = at::empty({m, n}, left.options());
  THFloatBlas_gemm('n', 'n', n, m, k, 1.0f, right.data<float>(), n, left.data<float>(), k, 0.0f, out.data<float>(), n);
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("bin_sums", &bin_sums);
  m.def("first", &first);
  m.def("product", &product);
}
