"""`--report` replaces only an earlier report, and `explain` reads none as a log."""

import pytest

import cudawhy
from cudawhy.cli.main import main
from tests.support.samples import LABEL, OOM, progress, traceback

ENDINGS = ["txt", "json", "md", "html"]
COMMANDS = {
    "a finding": ["explain", "label.log"],
    "an ordinary error": ["explain", "key.log"],
    "nothing": ["explain", "fine.log"],
    "compat": ["compat", "--gpu", "K80", "--torch", "2.1.2"],
    "causes": ["causes", "out-of-memory"],
}


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"label": LABEL, "key": traceback("KeyError: 'x'"), "fine": progress(3)}.items():
        (tmp_path / f"{name}.log").write_text(text)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_report_is_replaced_until_someone_adds_to_it(command, ending, tmp_path, capsys):
    report = tmp_path / f"why.{ending}"
    assert main([*command, "--report", report.name]) in (0, 1)
    assert main(["compat", "--gpu", "L40S", "--report", report.name]) == 0 and "L40S" in report.read_text()
    text = report.read_text()
    for edited in (text + "my notes\n", "### my notes\n" + text, text.replace("L40S", "L40S\nmy notes", 1)):
        report.write_text(edited)
        assert main([*command, "--report", report.name]) == 2
        assert report.read_text() == edited and "not a report" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "torch\n"),
        ("notes.txt", "works: only on the old node\n"),
        ("README.md", "### Results\n"),
        ("issue.md", "My job fails:\n\n### out-of-memory\n\n*Made by cudawhy 0.1.0.*\n"),
        ("config.json", '{"schema": 1, "lr": 3}'),
        ("audit.json", '{"schema": 1, "findings": [], "tool": "other"}'),
        ("index.html", "<!doctype html><title>mine</title></html>"),
    ],
)
@pytest.mark.parametrize("link", [False, True])
def test_a_users_file_is_kept(name, text, link, tmp_path):
    (tmp_path / name).write_text(text)
    (tmp_path / f"link-{name}").symlink_to(name)
    for command in (*COMMANDS.values(), ["check"], ["run", "--report", name, "-c", "0"]):
        assert main([*command, "--report", f"link-{name}" if link else name]) == 2
    assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("redirected", [False, True])
def test_an_earlier_answer_is_no_log(ending, redirected, tmp_path, capsys):
    (folder := tmp_path / "logs").mkdir()
    report, form = folder / f"why.{ending}", {"txt": "text", "md": "markdown"}.get(ending, ending)
    main(["explain", "label.log", "--format", form, "--report", str(report)])
    if redirected:
        report.write_text(capsys.readouterr().out, encoding="utf-16", newline="\r\n")  # as PowerShell does
    (folder / "train.log").write_text(progress(3))
    assert cudawhy.explain(folder).exit_code == 0
    with pytest.raises(cudawhy.InputError, match="an answer of cudawhy's"):
        cudawhy.explain(report)


@pytest.mark.parametrize("form", ["text", "json", "markdown"])
def test_a_job_that_printed_an_answer_still_has_a_log(form, capsys):
    main(["compat", "--gpu", "T4", "--torch", "2.8.0", "--format", form])
    answer = capsys.readouterr().out
    for log in (answer + traceback(OOM), answer + f"  {OOM}\n".lstrip(), traceback(OOM) + "\n" + answer):
        assert cudawhy.explain(log).findings[0].cause == "out-of-memory"
