"""A library or a symbol that is missing, and defects of a release."""

import pytest

from tests.support.samples import LIB, causes, traceback, verdict


@pytest.mark.parametrize(
    ("error", "first"),
    [
        (f"{LIB}/fastop/_C.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", ["extension-abi-mismatch"]),
        (f"{LIB}/torch/lib/libtorch_cuda.so: undefined symbol: ncclGroupSimulateEnd", ["library-conflict"]),
        (f"{LIB}/PIL/_imaging.so: undefined symbol: jpeg_resync_to_restart", []),
        ("libGL.so.1: cannot open shared object file: No such file or directory", []),
        ("libcuda.so.1: cannot open shared object file: No such file or directory", ["driver-missing"]),
        ("libcudart.so.11.0: cannot open shared object file: No such file\ntorch 2.2.0+cu121", ["toolkit-mismatch"]),
        ("dlopen(/x/_C.so, 2): Symbol not found: __ZN2at4_ops5zeros4callEv", ["extension-abi-mismatch"]),
    ],
)
def test_whose_library_or_symbol_is_missing(error, first):
    assert causes(traceback(f"ImportError: {error}"))[:1] == first


@pytest.mark.parametrize(
    ("code", "first"), [(126, "library-missing"), (127, "library-conflict"), (1455, "host-out-of-memory")]
)
def test_windows_loader_errors_in_any_language(code, first):
    log = (
        f"OSError: [WinError {code}] Fehler beim Laden. Error loading "
        '"D:\\v\\Lib\\site-packages\\torch\\lib\\cublas64_12.dll" or one'
    )
    assert causes(log)[0] == first


def test_a_known_defect_needs_its_versions():
    log = "RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR"
    assert verdict(log, gpu="L4", torch="1.13.1+cu117") == "library-bug likely"
    assert verdict(log, gpu="L4", torch="2.4.0+cu121") == "library-bug possible"
