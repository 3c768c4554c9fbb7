"""What port makes of C, C++ and CUDA."""

import re

import pytest

from tests.support.old_code import ATEN, FFI_SCRIPT, by_hand, ported, rewritten

ALLOCATOR = "c10::cuda::CUDACachingAllocator"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('AT_CHECK(a, "AT_CHECK");  // AT_CHECK', 'TORCH_CHECK(a, "AT_CHECK");  // AT_CHECK'),
        ("#define C(x) \\\n  AT_CHECK(x, #x) /* THCudaCheck */",
         "#define C(x) \\\n  TORCH_CHECK(x, #x) /* THCudaCheck */"),
        ("f(1'000, '\"', t.data<float>());", "f(1'000, '\"', t.data_ptr<float>());"),
        ("t->template data< c10::complex<T> >();", "t->template data_ptr< c10::complex<T> >();"),
        ("THCudaCheck (e); THCCeilDiv<long>(a, b);", "C10_CUDA_CHECK (e); at::ceil_div<long>(a, b);"),
        ("THCudaMalloc(s, f(a, b));", f"{ALLOCATOR}::raw_alloc(f(a, b));"),
        ("THCudaFree(s, /* why */ p);", f"{ALLOCATOR}::raw_delete( /* why */ p);"),
        ("e = THCudaMalloc(s, &p, n);", f"e = (*(&p) = {ALLOCATOR}::raw_alloc(n), cudaSuccess);"),
        ("return THCudaFree(s, p);", f"return ({ALLOCATOR}::raw_delete(p), cudaSuccess);"),
        ("at::zeros(v[0].type(), {a, b});", "at::zeros({a, b}, v[0].options());"),
        ("at::ones(torch::CUDA(at::kLong),  s);", "at::ones(s, at::device(at::kCUDA).dtype(at::kLong));"),
        ('CHECK_EQ(a, b) << "why"; DCHECK_LT(a, b);', 'TORCH_CHECK_EQ(a, b) << "why"; TORCH_DCHECK_LT(a, b);'),
        ("AT_DISPATCH_ALL_TYPES_AND_HALF(x.type(), n, f);",
         "AT_DISPATCH_ALL_TYPES_AND(at::kHalf, x.scalar_type(), n, f);"),
        ('THError("plain");', 'TORCH_CHECK(false, "plain");'),
        ('THArgCheck(a < b, 2, "%d", a);', 'TORCH_CHECK(a < b, legacy_torch::format("%d", a));'),
        ('AT_DISPATCH_ALL_TYPES_AND(kHalf, (v[0].type()), "", [&] { g(u.type(), 1); });',
         'AT_DISPATCH_ALL_TYPES_AND(kHalf, (v[0].scalar_type()), "", [&] { g(u.type(), 1); });'),
        ("void f(THCState *s); void g() { THCState* s = 0; f(s); }",
         "void f(void *s); void g() { void *s = nullptr; f(s); }"),
        ("extern THCState *state;\nint i = f(state);", "static void *state = nullptr;\nint i = f(state);"),
        ("void f() {\n  auto s = at::globalContext().lazyInitCUDA();\n  THCState_getCurrentStream(s);\n}",
         "void f() {\n  at::cuda::getCurrentCUDAStream();\n}"),
    ],
)  # fmt: skip
def test_an_old_call(tmp_path, old, new):
    assert rewritten(tmp_path, "a.cu", f"{ATEN}{old}\n").endswith(f"{ATEN}{new}\n")


@pytest.mark.parametrize(
    "text",
    [
        'auto s = R"x(AT_CHECK(" )" THCState )x";',
        "// a comment that goes on \\\nAT_CHECK(x);",
        "#if 0\n#ifdef A\n#endif\nTHCudaTensor_zero(state, t);\n#endif",
        "bool b = p.data < q && r > (s);",
        "MY_AT_CHECK(x); int THREADS, THRESHOLD; x.type().is_cuda();",
        "#define AT_CHECK TORCH_CHECK\nvoid f() { AT_CHECK(x); }",
        "#ifndef TORCH_CHECK\n#define TORCH_CHECK AT_CHECK\n#endif",
        "template <class T> T THCCeilDiv(T a, T b) { return a; }\nint i = THCCeilDiv(1, 2);",
        "struct Blob { template <class T> T* data() { return 0; } };\nauto p = Blob().data<float>();",
        "#define CHECK_EQ(a, b) assert(a == b)\nvoid f() { CHECK_EQ(1, 1); CHECK_CUDA(x); CHECK(y); }",
        "#include <glog/logging.h>\nvoid f() { CHECK_GT(1, 0); }",
        "#ifdef CHECK_EQ\nvoid f() { CHECK_EQ(1, 1); }\n#endif",
        "void f(std::complex<float> z, Solver s) { z.real(); s.solve(z); mine::gesv(z); gesv(z); }",
        "template <class T> struct TensorInfo {};\nTensorInfo<int> a; void reduceBlock(int); int b = reduceBlock(1);",
        "using namespace at::cuda::detail;\nTensorInfo<float, int> a;",
        "#include <ATen/native/Pow.h>\nauto y = at::native::pow_(a, b);",
        "auto a = at::zeros({n}, at::CUDA(at::kByte)).uniform_(); auto b = layer.type().c_str();",
        "using std::string;\nstring name;",
        "#include <fstream>\nstd::ofstream log; auto n = at::get_num_threads();",
        "#if CUDA_VERSION < 9000\nint a = __shfl(x, 0);\n#else\nint a = __shfl_sync(m, x, 0);\n#endif",
    ],
)
def test_what_only_looks_old_is_left(tmp_path, text):
    result = ported(tmp_path, {"a.cu": f"{ATEN}{text}\n"})
    assert (result.changes, result.findings) == ((), ())


def test_code_of_another_framework_is_left(tmp_path):
    assert ported(tmp_path, {"a.cc": "#include <caffe2/core/tensor.h>\nauto p = t.data<float>();\n"}).changes == ()


def test_a_new_header_goes_under_the_guard_of_the_old_one(tmp_path):
    header = f"{ATEN}#ifdef WITH_CUDA\n#include <THC/THC.h>\n#endif\n"
    ported(tmp_path, {"include/a.h": header, "src/a.cpp": '#include "a.h"\nvoid f() { THCudaCheck(e); }\n'})
    includes = "#include <c10/cuda/CUDAException.h>\n#include <ATen/cuda/CUDAContext.h>\n"
    assert (tmp_path / "include/a.h").read_text() == f"{ATEN}#ifdef WITH_CUDA\n{includes}#endif\n"


@pytest.mark.parametrize(
    ("old", "headers"),
    [
        ("#include <ATen/ATen.h>\nint n = at::get_num_threads();", ["ATen/Parallel.h", "ATen/ATen.h"]),
        ("#include <THC/THC.h>\nat::Tensor t;", ["ATen/ATen.h", "ATen/cuda/CUDAContext.h"]),
        (f"{ATEN}AT_CHECK(x); std::ofstream log;", ["fstream", "torch/extension.h"]),
        ("#include <THC/THC.h>\ncurandState s;", ["curand_kernel.h", "ATen/cuda/CUDAContext.h"]),
        (f"{ATEN}#include <ATen/cuda/CUDAGuard.h>", ["torch/extension.h", "c10/cuda/CUDAGuard.h"]),
    ],
)
def test_a_name_that_came_in_by_the_way_gets_its_header(tmp_path, old, headers):
    assert re.findall("#include <(.*)>", rewritten(tmp_path, "a.cu", f"{old}\n")) == headers


def test_the_headline_does_not_say_that_it_builds(tmp_path):
    assert ported(tmp_path, {"a.cu": f"{ATEN}AT_CHECK(x);"}).summary.startswith("rewritten, not yet built or run")


def test_an_own_atomic_add_gives_way_on_new_cards(tmp_path):
    function = "__device__ double atomicAdd(double* a, double v) {\n  return v;\n}"
    guarded = rewritten(tmp_path, "a.cu", f"{function}\n")
    assert guarded == f"#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600\n{function}\n#endif\n"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("THCudaTensor_zero(state, t);", "at::Tensor"),
        ("THCNumerics<T>::add(a, b);", "plain operators"),
        ("auto t = x.type().tensor({1});", "options()"),
        ("auto t = at::full(x.type(), {1}, 2);", "options()"),
        ("auto t = at::CUDA(at::kFloat);", "options()"),
        ("int f(at::Tensor x) { return x.type().elementSizeInBytes(); }", "options()"),
        ("f(a, at::CUDA(at::kFloat).zeros({1}));", "options()"),
        ("auto y = at::gesv(b, a);", "today's operator"),
        ("auto y = torch::rfft(x, 2);", "today's operator"),
        ("using namespace at; auto y = btrifact(a);", "today's operator"),
        ("void f(const at::Tensor &x) { x.contiguous().symeig(); }", "today's operator"),
        ("auto v = ScalarConvert<int, T>::to(0);", "copy it"),
        ("AT_PRIVATE_CASE_TYPE(at::kFloat, float, f)", "copy it"),
        ("#include <ATen/LegacyTHFunctionsCUDA.h>", "Remove the #include"),
        ("#include <caffe2/operators/conv_op.h>", "Remove the #include"),
        ("v += __shfl_down(v, 1);", "_sync"),
        ("texture<float, 2, cudaReadModeElementType> image;", "cudaCreateTextureObject"),
    ],
)
def test_what_has_no_safe_translation_is_listed(tmp_path, line, advice):
    result = ported(tmp_path, {"a.cu": f"{ATEN}\n{line}\n"})
    assert by_hand(result) == [("a.cu", 3)] and advice in result.findings[0].fix[0].text
    assert result.changes == () and result.exit_code == 1


def test_a_listed_line_is_numbered_as_the_file_then_stands(tmp_path):
    result = ported(tmp_path, {"a.cu": f"{ATEN}THCudaCheck(e);\nTHCudaTensor_zero(state, t);\n"})
    assert by_hand(result) == [("a.cu", 4)]
    assert (tmp_path / "a.cu").read_text().splitlines()[3] == result.findings[0].evidence[0].text


def test_th_that_the_header_lacks_is_listed(tmp_path):
    source = "#include <TH/TH.h>\nvoid f(THFloatTensor *t) {\n THFloatTensor_zero(t);\n THFloatTensor_gesvd(t);\n"
    source += " TH_TENSOR_APPLY(float, t, ;)\n}\n#define F(name) THFloatTensor_##name\n"
    header = "void f(THFloatTensor *t, const char *name);\nint g(float *raw);\n"
    result = ported(tmp_path, {"build.py": FFI_SCRIPT, "e.c": source, "e.h": header})
    assert by_hand(result) == [("e.c", 4), ("e.c", 5), ("e.h", 2)]


def test_c_over_th_with_no_build_script_is_not_touched(tmp_path):
    result = ported(tmp_path, {"e.c": "#include <TH/TH.h>\n"})
    assert result.changes == () and "build.py" in result.findings[0].fix[0].text


def test_both_generations_in_one_project(tmp_path):
    kernel = "#include <THC/THC.h>\n"
    setup = "from torch.utils.cpp_extension import load\n"
    ported(tmp_path, {"setup.py": setup, "new/k.cu": kernel, "old/build.py": FFI_SCRIPT, "old/src/k.cu": kernel})
    assert (tmp_path / "new/k.cu").read_text() == "#include <ATen/cuda/CUDAContext.h>\n"
    assert (tmp_path / "old/src/k.cu").read_text() == '#include "../legacy_torch/thc.h"\n'
