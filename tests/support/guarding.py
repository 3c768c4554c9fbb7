"""What the guard's tests share. Importing it skips a test module where torch is absent."""

import pytest

import cudawhy

torch = pytest.importorskip("torch", reason="torch is not installed: see the real-tools extra")

ON_A_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
REAL_PLACES = ["cpu", pytest.param("cuda", marks=ON_A_GPU)]
PLACES = [*REAL_PLACES, "rehearsed"]
GPU_PLACES = PLACES[1:]


def guard_for(place, **options):
    return cudawhy.guard(rehearse=place == "rehearsed", **options)


def device_for(place):
    return "cpu" if place == "cpu" else "cuda"


def stopped(place, program, **options):
    """The exception that a function of the device raises under the guard, and the first finding."""
    guard = guard_for(place, **options)
    with pytest.raises(Exception) as raised, guard:
        program(device_for(place))
    if place == "cuda":
        assert torch.ones(2, device="cuda").sum().item() == 2, "the context is dead"
    assert guard.diagnosis.findings, raised.value
    assert not any("fault in the guard" in note for note in guard.diagnosis.notes)
    return raised.value, guard.diagnosis.findings[0]


def told(finding):
    evidence = [f"{one.text} {one.remark or ''}" for one in finding.evidence]
    return "\n".join([finding.summary, *evidence, *(f"{step.text} {step.command or ''}" for step in finding.fix)])
