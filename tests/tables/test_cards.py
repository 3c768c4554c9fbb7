import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudawhy.tables.card_drivers import arm_only, first_driver, jetpack_of, last_driver
from cudawhy.tables.card_lookup import card_exactly
from cudawhy.tables.card_suggestions import nearest_cards
from cudawhy.tables.cards import Card, generation_of
from cudawhy.tables.chips import EITHER, Chip, chip_capabilities, chips_of
from cudawhy.tables.rows import rows, version

NAMES = {row["name"]: tuple(map(version, row["capabilities"].split())) for row in rows("cards")}
LSPCI = "01:00.0 VGA compatible controller: NVIDIA Corporation "


def card(text):
    found = card_exactly(text)
    assert found, text
    return found


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("k80", "K80"),
        ("RTX2080 Super", "GeForce RTX 2080 SUPER"),
        ("2080ti", "GeForce RTX 2080 Ti"),
        ("4090", "GeForce RTX 4090"),
        ("4070S", "GeForce RTX 4070 SUPER"),
        ("gtx 1060 6gb", "GeForce GTX 1060 6GB"),
        ("h100 sxm", "H100 SXM"),
        ("V100-SXM2", "V100"),
        ("Tesla A100", "A100"),
        ("nvidia-tesla-t4", "Tesla T4"),
        ("GPU T4 x2", "T4"),
        ("8x H100", "H100"),
        ("A10-2B", "A10"),
        ("Quadro RTX A4000", "RTX A4000"),
        ("Quadro RTX 6000", "Quadro RTX 6000"),
        ("Quadro 6000", "Quadro 6000"),
        ("RTX 6000 Pro", "RTX PRO 6000"),
        ("RTX 6000 Blackwell", "RTX PRO 6000"),
        ("RTX Pro 6000 Blackwell Max-Q", "RTX PRO 6000 Max-Q"),
        ("GTX Titan Xp", "TITAN Xp"),
        ("RTX Titan", "TITAN RTX"),
        ("GT 940MX", "GeForce 940MX"),
        ("RTX 3060 laptop", "GeForce RTX 3060 Laptop GPU"),
        ("RTX 3060 Max-Q", "GeForce RTX 3060 Laptop GPU"),
        ("RTX 3060 Mobile / Max-Q", "GeForce RTX 3060 Laptop GPU"),
        ("GTX 1060 notebook", "GeForce GTX 1060"),
        ("GTX 960 laptop", "GeForce GTX 960M"),
        ("Jetson Orin Nano Super Developer Kit", "Jetson Orin Nano"),
        ("AGX Orin 64GB", "Jetson AGX Orin"),
        ("NVIDIA Tegra X1 (nvgpu)", "Tegra X1"),
        ("DGX Spark", "DGX Spark"),
        ("GB200 NVL72", "GB200"),
        ("\uff32\uff34\uff38\u3000\uff14\uff10\uff19\uff10", "GeForce RTX 4090"),
        ("NVIDIA(R) GeForce RTX™ 3080", "GeForce RTX 3080"),
        ("ASUS ROG Strix GeForce RTX 4090 OC Edition 24GB", "GeForce RTX 4090"),
        ("RTX 3080 Founders Edition", "GeForce RTX 3080"),
        ("GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-5c89852c-d268-c3f3-1b07-005d5ae1dc3f)", "A100-SXM4-40GB"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "A100-SXM4-40GB"),
        ("GeForce GTX 108...", "GeForce GTX 108..."),
        (LSPCI + "GA106M [GeForce RTX 3060 Mobile / Max-Q] (rev a1)", "GeForce RTX 3060 Laptop GPU"),
        (LSPCI + "Device 2b85 (rev a1)", "GeForce RTX 5090"),
        (LSPCI + "AD102 [GeForce RTX 4090] [10de:2684] (rev a1)", "GeForce RTX 4090"),
        (LSPCI + "GK107 [GeForce GT 1030] (rev a1)", "GK107 card"),
        ("10de:2684", "GeForce RTX 4090"),
        ("[10DE:2684]", "GeForce RTX 4090"),
        ("0x268410DE", "GeForce RTX 4090"),
        (r"PCI\VEN_10DE&DEV_2684&SUBSYS_889D1043", "GeForce RTX 4090"),
        ("0x2684", "GeForce RTX 4090"),
        ("2684", "GeForce RTX 4090"),
        ("1080", "GeForce GTX 1080"),
        ("0x1080", "GeForce GTX 580"),
        ("10de:1e30", "Quadro RTX 6000 / Quadro RTX 8000"),
        ("sm_86", "sm_86 card"),
        ("8.6", "sm_86 card"),
        ("sm_120a", "sm_120 card"),
        ("ga102", "GA102 card"),
    ],
)
def test_a_card_is_found_however_it_is_written(text, name):
    assert card(text).name == name


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", "RTX", "GeForce", "Tesla", "titan", "nano", "6000", "NVIDIA GeForce ...", "NVIDIA Graphics Device"),
        *("RTX 4090 Ti", "RTX 5090 Ultra", "RTX 6090", "GTX 4090", "RTX 1080", "RTX 4090 Ampere", "RTX 3090 laptop"),
        *("A10 0", "Jetson T400", "Radeon RX 7900", "RTX 4090 or so", "RTX 4090 Ti...", "8.5", "sm_99", "GA999"),
        *("1081", "2330", "10de:ffff", "1002:2684", "10de:2684 10de:1b80", LSPCI + "GH100 [H100 NVSwitch]"),
        "GPU 0: Tesla T4 (UUID: GPU-1)\nGPU 1: Tesla K80 (UUID: GPU-2)",
        pytest.param("RTX 4090" + " OC" * 100_000, id="huge"),
    ],
)
def test_nothing_is_guessed(text):
    assert card_exactly(text) is None


@pytest.mark.parametrize(
    ("text", "capabilities"),
    [
        ("GTX 750", "5.0 5.2"),
        ("GT 730 2GB", "2.1 3.0 3.5"),
        ("Titan X", "5.2 6.1"),
        ("Titan X Maxwell", "5.2"),
        ("GTX Titan X", "5.2"),
        ("RTX 6000", "7.5 8.9 12.0"),
        ("RTX 6000 Turing", "7.5"),
        ("10de:1381", "5.0"),
        (LSPCI + "GM206 [GeForce GTX 750] (rev a1)", "5.2"),
    ],
)
def test_a_shared_name_keeps_every_chip_that_the_text_allows(text, capabilities):
    assert card(text).capabilities == tuple(map(version, capabilities.split()))


def test_every_name_in_the_table_is_found_with_its_chips():
    assert {name: card(name).capabilities for name in NAMES} == NAMES
    assert {name: tuple(sorted({c.capability for c in chips_of(card(name))})) for name in NAMES} == NAMES


def test_every_pci_id_gives_its_own_chip_under_a_name_that_leads_back():
    for row in rows("pci_devices"):
        found = card(f"10de:{row['id']}")
        [chip] = chips_of(found)
        assert chip.name == row["chip"]
        assert f"10de:{row['id']}" in chip.pci_ids
        assert chip.capability in card(found.name).capabilities


def test_the_pci_table_agrees_with_the_names():
    for row in rows("pci_devices"):
        names = set(row["names"].replace(EITHER, "|").split("|")) - {"", f"{row['chip']} card"}
        assert [name for name in names if chip_capabilities()[row["chip"]] not in NAMES[name]] == []


def test_chips_tell_cards_of_one_name_apart():
    assert chips_of(card("GTX 750")) == [Chip("GM107", (5, 0), ("10de:1381",)), Chip("GM206", (5, 2), ("10de:1407",))]
    assert [chip.name for chip in chips_of(card("RTX 6000"))][:2] == ["TU102", "AD102"]
    assert chips_of(card("Jetson Nano")) == [Chip("GM20B", (5, 3), ())]


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("RTX 4090 Ti", "GeForce RTX 4090"),
        ("RTX 5090 Ultra", "GeForce RTX 5090"),
        ("RTX 6090", "GeForce RTX 5090"),
        ("RTX 4900", "GeForce RTX 4090"),
        ("RTX 1080", "GeForce GTX 1080"),
        ("gtx1080it", "GeForce GTX 1080 Ti"),
        ("Tesla V10", "Tesla V100"),
        ("jetson orn nano", "Jetson Orin Nano"),
    ],
)
def test_the_nearest_name_comes_first(text, nearest):
    assert nearest_cards(text)[0] == nearest


def test_cards_come_before_vgpu_profiles():
    assert [name for name in nearest_cards("L40 Q", limit=3) if "-" in name] == []
    assert len(nearest_cards("L40 Q", limit=3)) == 3


@pytest.mark.parametrize("text", ["", "banana", "Radeon RX 7900", "???", pytest.param("a1" * 1_000_000, id="huge")])
def test_nonsense_is_near_nothing(text):
    assert nearest_cards(text) == []


@given(st.lists(st.sampled_from(sorted(NAMES)) | st.text(max_size=8) | st.sampled_from(" /[]-"), max_size=4))
def test_any_text_gives_real_chips_and_real_names(parts):
    found = card_exactly("".join(parts))
    assert found is None or {chip.capability for chip in chips_of(found)} == set(found.capabilities) != set()
    assert set(nearest_cards("".join(parts))) <= set(NAMES)


@pytest.mark.parametrize(
    ("text", "floor", "listed"),
    [
        ("RTX 5090", "570", "570.86.16"),
        ("RTX 4090", "520", "520.56.06"),
        ("RTX 4060 Laptop GPU", "525", "525.89.02"),
        ("sm_89", "520", ""),
        ("B200", "560", "570.86.15"),
        ("RTX 3090", "455", "455.23.04"),
        ("A100", "450", "450.51"),
        ("GTX 1080", "", "367.27"),
        ("Jetson AGX Thor", "", ""),
    ],
)
def test_first_driver(text, floor, listed):
    found = card(text)
    assert first_driver(found, found.capabilities[0], "linux") == (version(floor), version(listed))
    assert first_driver(found, found.capabilities[0], "windows") == (version(floor), ())


def test_each_chip_of_a_shared_name_has_its_own_first_driver():
    found = card("RTX 6000")
    assert [first_driver(found, chip, "linux").floor for chip in found.capabilities] == [(410,), (520,), (570,)]


def test_no_driver_lists_a_card_outside_its_range():
    for row in rows("pci_devices"):
        found = card(f"10de:{row['id']}")
        floor, listed = first_driver(found, found.capabilities[0], "linux")
        assert not listed or floor <= listed <= (last_driver(found, found.capabilities[0], "linux") or 999, 999), row


@pytest.mark.parametrize(
    ("text", "linux", "windows"),
    [
        ("GT 630M", 390, 391),
        ("k80", 470, 475),
        ("GTX 780", 470, 475),
        ("GT 750M", 470, 426),
        ("GTX 680MX", 470, 426),
        ("10de:0fe4", 470, 426),
        ("GRID K2", 367, 475),
        ("GRID K520", 470, 475),
        ("940MX", 580, 582),
        ("V100", 580, 582),
        ("T4", None, None),
        ("Jetson Nano", None, None),
    ],
)
def test_last_driver(text, linux, windows):
    found = card(text)
    assert [last_driver(found, found.capabilities[0], system) for system in ("linux", "windows")] == [linux, windows]


def test_every_retired_generation_has_a_last_windows_driver():
    retired = {found.name for chip in chip_capabilities().values() if (found := generation_of(chip)).last_driver}
    assert {row["generation"] for row in rows("last_drivers") if row["names"] == "."} == retired


def test_a_card_from_a_log_needs_no_row_of_its_own():
    assert first_driver(Card("Graphics Device", ((12, 0),)), (12, 0), "linux") == ((570,), ())
    assert first_driver(Card("Graphics Device", ((13, 0),)), (13, 0), "linux") == ((), ())


@pytest.mark.parametrize(
    ("text", "arm", "jetpack"),
    [
        ("Jetson Nano", True, "4.6"),
        ("Xavier NX", True, "4.6 to 5"),
        ("Orin", True, "5, 6 and 7.2"),
        ("Jetson T5000", True, "7"),
        ("DRIVE AGX Orin", True, ""),
        ("GH200 480GB", True, ""),
        ("10de:2941", True, ""),
        ("GB300", True, ""),
        ("DGX Spark", True, ""),
        ("VR200", True, ""),
        ("H200", False, ""),
        ("B200", False, ""),
        ("GB202", False, ""),
    ],
)
def test_arm_machines(text, arm, jetpack):
    assert (arm_only(card(text)), jetpack_of(card(text))) == (arm, jetpack)
