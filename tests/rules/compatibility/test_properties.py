"""What must hold for any question at all."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudawhy import InputError, compat
from cudawhy.cli.output import rendered
from cudawhy.tables.builds import builds
from cudawhy.tables.card_lookup import card_exactly
from cudawhy.tables.rows import dotted, rows
from cudawhy.tables.toolkits import toolkits
from cudawhy.tables.typical_cards import TYPICAL_CARDS
from tests.support.properties import examples

EVERY_CARD = [row["name"] for row in rows("cards")]
ONE_CHIP = [names[0] for names in TYPICAL_CARDS.values()]
# 0.3.0 is never offered, so what is recommended beside it is not what a toolchain is chosen for.
OFFERED = [build for build in builds() if build.torch > (0, 3, 0)]
RELEASES = sorted({dotted(build.torch) for build in OFFERED})
BUILDS = sorted(set(map(str, OFFERED)))


def sometimes(values):
    return st.none() | st.sampled_from(values)


QUESTIONS = st.fixed_dictionaries(
    {
        "gpu": st.lists(st.sampled_from(ONE_CHIP) | st.sampled_from(EVERY_CARD), max_size=2),
        "torch": sometimes(RELEASES + BUILDS + ["2.4.0+cpu", "2.9.0.dev20250801+cu128", "7.0"]),
        "driver": sometimes(["390.157", "418.96", "450.51", "470.82", "525.147", "535", "570.86", "580.95", "595.45"]),
        "python": sometimes(["2.7", "3.6", "3.8", "3.10", "3.12", "3.14"]),
        "os": st.sampled_from(["linux", "linux", "windows", "windows", "wsl", "linux-arm"]),
        "cuda": st.none() | sometimes([dotted(cuda) for cuda in toolkits()]),
        "compiler": st.none() | sometimes(["gcc-5", "gcc-9", "gcc-13", "gcc-16", "clang-15", "msvc-2019", "msvc-2026"]),
        "installer": sometimes(["uv", "conda"]),
        "shell": sometimes(["notebook", "powershell"]),
    }
)


def machine(question):
    return {key: question[key] for key in ("gpu", "driver", "os")}


@examples(1500)
@given(QUESTIONS)
def test_every_recommendation_passes_compat_itself(question):
    result = compat(**question)
    assert (result.works is False) == bool(result.findings)
    assert all(finding.fix for finding in result.findings)
    assert not re.search(r"\{\w+\}|None", rendered(result, "text"))
    if result.recommended:
        again = compat(**machine(question), torch=result.recommended.torch)
        assert not again.findings
        assert again.works or not (question["gpu"] or question["driver"])
        assert again.recommended.torch == result.recommended.torch


@examples(500)
@given(QUESTIONS)
def test_the_recommendation_keeps_the_python_where_any_build_can(question):
    result = compat(**question)
    if result.recommended and question["gpu"] and compat(**machine(question), python=question["python"]).works:
        assert compat(**machine(question), python=question["python"], torch=result.recommended.torch).works


@examples(1500)
@given(QUESTIONS)
def test_every_toolchain_passes_compat_itself(question):
    result = compat(**question)
    if result.toolchain and result.recommended and not result.toolchain.compiler.endswith("unknown"):
        kind, number = re.match(r"(\D+) .*?([\d.]+)\D*$", result.toolchain.compiler.split(" (")[0]).groups()
        tools = {"cuda": result.toolchain.cuda, "compiler": f"{kind} {number}"}
        again = compat(**machine(question), **tools)
        targets_the_card = [finding for finding in again.findings if "cannot compile for" not in finding.summary]
        assert targets_the_card == []
        # The toolchain is for the user's own build where that is unknown, as on Arm, which a card may imply.
        named = {"os": question["os"], "torch": question["torch"], "python": "3.6"}
        if question["torch"] and None not in (compat(**named).works, compat(**named, gpu=question["gpu"]).works):
            assert not compat(os=question["os"], torch=result.recommended.torch, **tools).findings


@pytest.mark.parametrize("system", ["linux", "windows"])
@pytest.mark.parametrize("driver", [None, "418.96", "470.82", "535", "595.45"])
def test_there_is_a_recommendation_just_where_some_build_works(driver, system):
    offered = (build for build in OFFERED if build.system == system)
    of_each_kind = {(build.tag, build.archs): str(build) for build in offered}.values()
    for gpu in ("GTX 680", "Tesla K40m", "Tesla K80", "GTX 1080", "T4", "RTX 4090", "RTX 5090"):
        some_works = any(compat(gpu=gpu, driver=driver, os=system, torch=torch).works for torch in of_each_kind)
        assert bool(compat(gpu=gpu, driver=driver, os=system).recommended) == some_works, gpu


@examples(500)
@given(QUESTIONS)
def test_the_torch_offered_for_a_toolchain_goes_with_it(question):
    result = compat(**question | {"torch": None})
    if any("goes with it" in step.text for step in result.steps):
        tools = {"cuda": result.toolchain.cuda, "compiler": question["compiler"]}
        assert not compat(**machine(question), **tools, torch=result.recommended.torch).findings


def test_every_card_gets_an_answer():
    unknown = [name for name in EVERY_CARD if not card_exactly(name)]
    assert unknown == []


@given(
    st.sampled_from(["gpu", "torch", "driver", "python", "cuda", "compiler", "os"]),
    st.text() | st.text("0123456789.+-cu "),
)
@examples(1500)
def test_any_value_gives_an_answer_or_a_clear_error(flag, value):
    try:
        assert compat(**{"gpu": "T4", flag: value}).summary
    except InputError as error:
        assert str(error).startswith(f"--{flag} takes ")
