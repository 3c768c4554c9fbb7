from pathlib import Path

import pytest

import cudawhy
from cudawhy.engine.registry import CAUSES
from cudawhy.model.steps import Platform
from cudawhy.tables.builds import builds
from cudawhy.tables.cards import card_named
from cudawhy.tables.codes import error_codes, xid_codes
from cudawhy.tables.compatibility import best_build, code_runs, driver_serves, machine_code_runs
from cudawhy.tables.rows import rows, version

TABLES = sorted({file.stem for file in (Path(cudawhy.__file__).parent / "tables" / "data").glob("*.tsv")} - {"sources"})


@pytest.mark.parametrize("table", TABLES)
def test_every_row_names_its_sources(table):
    known = {row["key"] for row in rows("sources")}
    assert [row for row in rows(table) if not row["source"] or not set(row["source"].split(" ")) <= known] == []


@pytest.mark.parametrize("cause", cudawhy.Cause)
def test_every_cause_has_a_fix_on_every_platform(cause):
    assert [p for p in Platform if not any(not advice.on or p in advice.on for advice in CAUSES[cause].fix)] == []


def test_every_error_code_gets_a_cause_or_its_meaning():
    silent = []
    for name, code in error_codes().items():
        diagnosis = cudawhy.explain(f"RuntimeError: call failed with {name}\n")
        assert code.meaning and code.next
        if not diagnosis.findings and not any(code.meaning in (item.remark or "") for item in diagnosis.unexplained):
            silent.append(name)
    assert silent == ["cudaErrorCudartUnloading", "ncclInProgress"]  # what a clean exit and a pending call return


def test_every_runtime_message_is_recognised():
    messages = [code.message for code in error_codes().values() if code.library == "cuda"]
    diagnoses = {message: cudawhy.explain(f"RuntimeError: CUDA error: {message}\n") for message in messages}
    assert [message for message, d in diagnoses.items() if not d.findings and not d.unexplained[0].remark] == []


def test_every_xid_is_explained_somewhere():
    for (kind, number), code in xid_codes().items():
        diagnosis = cudawhy.explain(f"{'SXid' if kind == 'sxid' else 'NVRM: Xid'} (PCI:0000:01:00): {number}, x\n")
        assert code.next
        assert code.meaning in str(diagnosis).replace("\\'", "'"), (kind, number)


@pytest.mark.parametrize(
    ("name", "capabilities"),
    [
        ("k80", [(3, 7)]),
        ("RTX2080 Super", [(7, 5)]),
        ("NVIDIA GeForce RTX 4060 Laptop GPU", [(8, 9)]),
        ("1080ti", [(6, 1)]),
        ("Quadro RTX 6000", [(7, 5)]),
        ("RTX 6000 Ada", [(8, 9)]),
        ("RTX 6000 Pro", [(12, 0)]),
        ("TITAN X", [(5, 2), (6, 1)]),
        ("GeForce GTX 108...", [(6, 1)]),
        ("NVIDIA GeForce ...", None),
        ("Radeon RX 7900", None),
    ],
)
def test_card_names_as_people_type_them(name, capabilities):
    card = card_named(name)
    assert (card and list(card.capabilities)) == capabilities


@pytest.mark.parametrize(
    ("archs", "ptx", "card", "runs"),
    [
        ([(8, 6)], [], (8, 9), True),
        ([(8, 6)], [], (8, 0), False),
        ([(10, 0)], [], (12, 0), False),
        ([(8, 0)], [], (8, 7), False),
        ([(7, 0)], [(7, 0)], (9, 0), True),
        ([(6, 0)], [(6, 0)], (3, 7), False),
    ],
)
def test_which_code_runs(archs, ptx, card, runs):
    assert code_runs(archs, ptx, card) is runs


@pytest.mark.parametrize(
    ("driver", "cuda", "serves"),
    [
        ("440.100", "10.2", True),
        ("418.39", "10.2", False),
        ("460.32", "11.8", True),
        ("470", "12.1", False),
        ("525", "12.8", True),
        ("580", "99.0", None),
    ],
)
def test_which_driver_serves(driver, cuda, serves):
    assert driver_serves(version(driver), version(cuda), "linux") is serves


@pytest.mark.parametrize("system", ["linux", "windows"])
def test_every_recommendation_passes_the_rules(system):
    for card in {arch for build in builds() if build.torch > (0, 3, 0) for arch in build.archs}:
        assert best_build([card], system)
        for driver in ((418, 96), (470, 82), (535, 104), (580, 95)):
            if build := best_build([card], system, driver):
                assert machine_code_runs(build.archs, card)
                assert driver_serves(driver, build.cuda, system)
