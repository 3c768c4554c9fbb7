"""explain and check on an extension for an old torch."""

import re

import pytest

import cudawhy
from tests.support.machines import SUFFIX, library, needs_gcc
from tests.support.old_code import lay_out

FFI = """Traceback (most recent call last):
  File "/srv/det/lib/roi_align/build.py", line 3, in <module>
    from torch.utils.ffi import create_extension
ModuleNotFoundError: No module named 'torch.utils.ffi'
"""
THC = "/srv/det/csrc/warp.cu:4:10: fatal error: THC/THC.h: No such file or directory\n"
AT_CHECK = "/srv/det/csrc/warp.cpp:18:3: error: 'AT_CHECK' was not declared in this scope\n"


@pytest.mark.parametrize(
    ("log", "card", "stack"),
    [
        (FFI, "GTX 1080", ("0.4.1+cu92", "9.2", "7")),
        (FFI, "RTX 2080", None),
        (THC, "RTX 3090", ("1.10.2+cu113", "11.3", "10")),
        (THC, "RTX 5090", None),
        (AT_CHECK, "T4", ("1.4.0+cu101", "10.1", "8")),
        (AT_CHECK + THC, "A100", None),
    ],
)
def test_the_old_stack_is_offered_only_where_the_card_runs_it(log, card, stack):
    first, *_, last = cudawhy.explain(log, gpu=card).findings[0].fix
    assert first.command == "cudawhy port . --write"
    if stack is None:
        assert "no way out" in last.text and last.command is None
        return
    assert (
        re.search(r"torch (\S+) in .* Python (\S+), the CUDA (\S+) toolkit and gcc (\d+)", last.text).group(1, 3, 4)
        == stack
    )
    assert cudawhy.compat(gpu=card, torch=stack[0], cuda=stack[1], compiler=f"gcc-{stack[2]}").works
    assert stack[0].partition("+")[0] in last.command


def test_with_no_card_the_old_stack_names_its_cards():
    assert "if your card is from sm_37 to sm_86" in cudawhy.explain(THC).findings[0].fix[-1].text


def test_torchvision_is_named_where_it_has_the_operator():
    assert "torchvision.ops has roi_align," in cudawhy.explain(FFI).findings[0].fix[1].text
    assert "torchvision.ops has" not in str(cudawhy.explain(THC).findings[0].fix)


@needs_gcc
def test_check_sends_a_binary_over_th_to_port(machine):
    lay_out(machine.project, {"nms/build.py": "from torch.utils.ffi import create_extension\n"})
    library(machine.project / "nms/_ext" / f"_nms{SUFFIX}", uses=["THFloatTensor_data"])
    (finding,) = machine.check(gpu="V100").findings
    assert finding.cause == "legacy-extension-api"
    assert finding.fix[0].command == f"cudawhy port {machine.project / 'nms'} --write"
    assert "torchvision.ops has nms" in finding.fix[1].text and "torch 0.4.1" in finding.fix[2].text


@needs_gcc
def test_check_notes_old_source_until_it_is_ported(machine):
    lay_out(machine.project, {"src/k.cu": "// #include <TH/TH.h>\n#include <THC/THC.h>\n"})
    result = machine.check(gpu="A100")
    assert result.findings == () and any("k.cu:2" in note and "cudawhy port" in note for note in result.notes)
    cudawhy.port(machine.project, write=True)
    assert "cudawhy port" not in str(machine.check(gpu="A100").notes)
