"""The tables of builds and toolkits, and how pip gets each build."""

from collections import Counter

import pytest

from cudawhy.tables.builds import arm_builds, builds, conda_builds, oldest_gcc, plain_default
from cudawhy.tables.indexes import install_source, pip_requirements
from cudawhy.tables.rows import rows, version
from cudawhy.tables.toolkits import first_toolkit_for, last_toolkit_for, oldest_driver, toolkits, visual_studio_year
from tests.support.wheels import EVERY_BUILD, WHL, build_named

WHEELS = [*builds(), *arm_builds()]


def test_no_build_has_two_rows():
    counts = Counter((str(build), build.system, build.channel) for build in EVERY_BUILD)
    assert [build for build, count in counts.items() if count > 1] == []


def test_each_table_keeps_to_its_kind():
    assert {(build.system, build.channel) for build in builds()} == {("linux", ""), ("windows", "")}
    assert {(build.system, build.channel) for build in arm_builds()} == {("linux-arm", "")}
    assert {(build.channel, build.default) for build in conda_builds()} == {("pytorch", False), ("conda-forge", False)}


def test_every_build_has_only_code_that_its_toolkit_makes():
    for build in EVERY_BUILD:
        assert list(build.archs) == sorted(set(build.archs)), build
        assert set(build.ptx) <= set(build.archs) <= set(toolkits()[build.cuda].archs), build
        assert build.pythons[0] <= build.pythons[1], build


def test_the_default_builds_are_what_a_plain_install_gives():
    assert {version(row["torch"]) for row in rows("torch_releases")} == {build.torch for build in EVERY_BUILD}
    plain = {(b.torch, b.system, plain_default(b.torch, b.system)) for b in WHEELS}
    marked = {(b.torch, b.system, b.tag) for b in WHEELS if b.default}
    assert {entry for entry in plain if entry[2] not in ("", "cpu")} == marked


@pytest.mark.parametrize(
    ("torch", "system", "tag"),
    [
        ("2.8.0", "linux", "cu128"),
        ("2.8.0", "windows", "cpu"),
        ("2.10.0", "linux-arm", "cpu"),
        ("2.11.0", "linux-arm", "cu130"),
        ("1.9.1", "linux-arm", ""),
        ("1.6.0", "windows", ""),
        ("1.8.2", "linux", ""),
        ("0.4.1", "linux", ""),
        ("9.0.0", "linux", ""),
    ],
)
def test_plain_default(torch, system, tag):
    assert plain_default(version(torch), system) == tag


@pytest.mark.parametrize(
    ("torch", "gcc"),
    [("0.4.1", ""), ("1.0.0", "4.9"), ("2.1.2", "7"), ("2.2.0", "9"), ("2.14.1", "11"), ("9.0.0", "")],
)
def test_oldest_gcc(torch, gcc):
    assert oldest_gcc(version(torch)) == version(gcc)


def test_conda_packages_have_other_code_than_wheels():
    assert build_named("1.12.1+cu113").ptx == ()
    assert build_named("1.12.1+cu113", channel="pytorch").ptx == ((3, 7),)
    assert build_named("2.10.0+cu129").archs[0] == (7, 0)
    assert build_named("2.10.0+cu129", channel="conda-forge").archs[0] == (5, 0)


@pytest.mark.parametrize(
    ("card", "first", "last"),
    [
        ("2.1", "7.0", "8.0"),
        ("3.0", "7.0", "10.2"),
        ("3.7", "7.0", "11.8"),
        ("6.1", "8.0", "12.9"),
        ("10.1", "12.8", "12.9"),
    ],
)
def test_toolkits_of_dropped_cards(card, first, last):
    assert (first_toolkit_for(version(card)), last_toolkit_for(version(card))) == (version(first), version(last))


@pytest.mark.parametrize(
    ("card", "first"), [("8.7", "11.4"), ("8.9", "11.8"), ("10.3", "12.9"), ("11.0", "13.0"), ("10.7", "13.4")]
)
def test_a_toolkit_does_not_target_every_card_within_its_range(card, first):
    assert first_toolkit_for(version(card)) == version(first)
    assert last_toolkit_for(version(card)) == max(toolkits())


def test_no_toolkit_targets_a_card_that_does_not_exist():
    assert (first_toolkit_for((9, 5)), last_toolkit_for((9, 5))) == (None, None)


@pytest.mark.parametrize(
    ("cuda", "system", "driver"),
    [
        ("10.2", "linux", "440.33"),
        ("11.0", "linux", "450.36.06"),
        ("11.8", "linux", "450.80.02"),
        ("11.8", "windows", "452.39"),
        ("12.0", "windows", "527.41"),
        ("12.4.1", "windows", "528.33"),
        ("12.8", "linux-arm", "525.60.13"),
        ("12.7", "linux", "525.60.13"),
        ("13.2", "linux", "580"),
        ("10.3", "linux", ""),
        ("14.0", "linux", ""),
    ],
)
def test_oldest_driver(cuda, system, driver):
    assert oldest_driver(version(cuda), system) == (version(driver) or None)


def test_every_toolkit_is_consistent():
    for kit in toolkits().values():
        assert list(kit.archs) == sorted(set(kit.archs)), kit
        assert all(kit.oldest_driver[system] <= kit.driver[system] for system in kit.driver), kit
        assert all(oldest[:1] <= newest[:1] for oldest, newest in kit.compilers.values() if newest), kit
        assert not kit.newest_msc_ver or visual_studio_year(kit.newest_msc_ver) == kit.compilers["msvc"][1], kit


def test_compiler_ranges():
    assert toolkits()[9, 0].compilers["gcc"] == ((), (6,))
    assert toolkits()[12, 8].compilers == {"gcc": ((6,), (14,)), "clang": ((7,), (19,)), "msvc": ((2017,), (2022,))}
    assert visual_studio_year(1940) == (2022,)
    assert toolkits()[12, 3].newest_msc_ver < 1940 < toolkits()[12, 4].newest_msc_ver


@pytest.mark.parametrize(
    ("name", "system", "arguments"),
    [
        ("2.8.0+cu128", "linux", "torch==2.8.0 torchvision==0.23.0 torchaudio==2.8.0"),
        ("2.8.0+cu128", "windows", f"torch==2.8.0 torchvision==0.23.0 torchaudio==2.8.0 --index-url {WHL}/cu128"),
        (
            "1.12.1+cu113",
            "linux",
            f"torch==1.12.1+cu113 torchvision==0.13.1+cu113 torchaudio==0.12.1 --extra-index-url {WHL}/cu113",
        ),
        (
            "1.8.2+cu111",
            "linux",
            f"torch==1.8.2 torchvision==0.9.2 torchaudio==0.8.2 --extra-index-url {WHL}/lts/1.8/cu111",
        ),
        (
            "1.7.1+cu110",
            "linux",
            f"torch==1.7.1+cu110 torchvision==0.8.2+cu110 torchaudio==0.7.2 --find-links {WHL}/torch_stable.html",
        ),
        ("1.4.0+cu101", "windows", f"torch==1.4.0 torchvision==0.5.0 --find-links {WHL}/cu101/torch_stable.html"),
        (
            "1.1.0+cu100",
            "windows",
            f"{WHL}/cu100/torch-1.1.0-cp37-cp37m-win_amd64.whl {WHL}/cu100/torchvision-0.3.0-cp37-cp37m-win_amd64.whl",
        ),
        ("1.0.1+cu100", "linux", f"{WHL}/cu100/torch-1.0.1.post2-cp37-cp37m-linux_x86_64.whl torchvision==0.2.2"),
    ],
)
def test_pip_arguments(name, system, arguments):
    build = build_named(name, system)
    source = install_source(build)
    option = [source.option, source.url] if source.option else []
    assert [*pip_requirements(build).values(), *option] == arguments.split()


def test_a_wheels_address_names_the_python():
    source = install_source(build_named("0.3.0+cu80"), (2, 7, 18))
    assert source.is_wheel
    assert source.url == f"{WHL}/cu80/torch-0.3.0.post4-cp27-cp27mu-linux_x86_64.whl"


def test_builds_that_pip_cannot_be_sent_to():
    lacking = [(str(build), build.system) for build in WHEELS if install_source(build) is None]
    names = ["1.7.0+cu102", "1.7.1+cu102", "1.8.0+cu102", "1.10.0+cu111", "1.10.1+cu111", "1.10.2+cu111"]
    assert lacking == [(name, "windows") for name in names]
    assert not any(install_source(build) or pip_requirements(build) for build in conda_builds())
