#pragma once
#include <torch/extension.h>

#define CHECK_FLAT(x) AT_CHECK(x.dim() == 1, #x, " must be flat; AT_CHECK says so")
#define FOR_FLOATS(TYPE, ...) AT_DISPATCH_FLOATING_TYPES(TYPE, "for_floats", __VA_ARGS__)

at::Tensor bin_sums_cuda(at::Tensor values, at::Tensor bins, int64_t count);
at::Tensor product_cuda(at::Tensor left, at::Tensor right);
