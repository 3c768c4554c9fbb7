"""A card's name that several chips share gets an answer for each."""

from dataclasses import replace
from itertools import islice, product

from cudawhy.commands.compat.answer import answer
from cudawhy.engine.question import Question
from cudawhy.model.compatibility import Compatibility, Table
from cudawhy.model.diagnosis import Confidence
from cudawhy.model.report_context import ReportContext
from cudawhy.model.steps import Inspect, Step
from cudawhy.repair.shell_commands import worded_steps
from cudawhy.repair.smallest_change import Edits
from cudawhy.tables.cards import Card
from cudawhy.tables.chips import chips_of
from cudawhy.tables.rows import sm

_MAX_READINGS = 64
_MAX_IDS = 4


def in_brief(result: Compatibility) -> str:
    return str(result.findings[0].cause) if result.findings else "works" if result.works else "unknown"


def answer_for_each_chip(question: Question, edits: Edits | None = None) -> Compatibility:
    cards = question.setup.cards
    shared = [card for card in cards if len(card.capabilities) > 1]
    together = answer(question, edits)
    if not shared:
        return together
    choices = [[Card(card.name, (chip,)) for chip in card.capabilities] for card in cards]
    readings = {one: answer(question.with_cards(one), edits) for one in islice(product(*choices), _MAX_READINGS)}
    rows = tuple(
        (
            "; ".join(_chip(one, card) for one, card in zip(reading, cards, strict=True) if card in shared),
            in_brief(result),
            result.recommended.torch if result.recommended else "none",
        )
        for reading, result in readings.items()
    )
    names = " and ".join(card.name for card in shared)
    table = Table(f"Chips of the {names}", ("Chip (PCI ids)", "Answer", "Best build"), rows)
    verdicts = {result.works for result in readings.values()}
    ask = _ask_for_the_id(question)
    if verdicts == {together.works} and len({bool(result.recommended) for result in readings.values()}) == 1:
        return replace(together, tables=(table, *together.tables))
    if verdicts == {False}:  # with different ways out; the most hopeful one leads
        hopeful = list(readings.values())[-1]
        findings = (
            replace(one, confidence=Confidence.LIKELY, next=f"{ask.text} {ask.command}") for one in hopeful.findings
        )
        return replace(hopeful, findings=tuple(findings), recommended=together.recommended, tables=(table,))
    parts = tuple(replace(part, at_fault=False) for part in together.report_context.environment)
    summary = f"the answer depends on the chip, since several were sold as the {names}"
    unsettled = Compatibility(works=verdicts == {True} or None, summary=summary, steps=(ask,), tables=(table,))
    return replace(
        unsettled, recommended=together.recommended, nearest=together.nearest, report_context=ReportContext(parts)
    )


def _chip(reading: Card, card: Card) -> str:
    chips = [chip for chip in chips_of(card) if chip.capability == reading.capabilities[0]]
    ids = [pci_id for chip in chips for pci_id in chip.pci_ids]
    shown = ", ".join(ids[:_MAX_IDS]) + (", ..." if len(ids) > _MAX_IDS else "")
    names = "/".join(dict.fromkeys(chip.name for chip in chips if chip.name))
    return " ".join(filter(None, [sm(reading.capabilities[0]), names, shown and f"({shown})"]))


def _ask_for_the_id(question: Question) -> Step:
    windows = question.setup.system == "windows"
    command = "nvidia-smi --query-gpu=pci.device_id --format=csv" if windows else "lspci -nn -d 10de:"
    return worded_steps(question.setup.shell, [Inspect("Find the card's PCI id, and pass that to --gpu:", command)])[0]
