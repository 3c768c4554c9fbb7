"""Markdown and HTML: what they hold, what they hide, and that a log stays text in them."""

import gzip
import re
import sys
from html import unescape

import pytest
from markdown_it import MarkdownIt

import cudawhy
from cudawhy.cli.output import rendered
from tests.support.reports import HF, LABEL, command


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_a_report_hides_them_unless_asked(tmp_path, form):
    log = tmp_path / "a.log"
    log.write_text(f"HF_TOKEN={HF}\n" + LABEL.replace("../aten", f"{HF} /home/annlee/aten"))
    hidden, kept = (command(log, "--format", form, *more) for more in ([], ["--no-redact"]))
    assert "annlee" not in hidden and HF not in hidden and "/home/USER/aten" in hidden and "are hidden" in hidden
    assert "annlee" in kept and HF in kept and "are hidden" not in kept
    assert "annlee" in command(log) and "annlee" in command(log, "--format", "json")


def test_markdown_has_the_cause_the_lines_and_the_environment():
    text = rendered(cudawhy.explain(LABEL, gpu="T4", torch="2.8.0+cu128"), "markdown")
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert "<h3>label-out-of-range (certain)" in page and "t &lt; n_classes" in page
    assert "<td>card</td>\n<td>T4</td>" in page and "<td>CUDA 12.8</td>" in page
    assert re.search("<code>cudawhy run .*train.py</code>", page)


def test_a_log_stays_text_in_markdown():
    attack = "``` <img src=x> [a](http://b) `x`` ![i](j) @all"
    finding = cudawhy.Finding(
        cudawhy.Cause.OUT_OF_MEMORY,
        cudawhy.Confidence.LIKELY,
        attack,
        evidence=(cudawhy.Evidence(attack, 1, attack, attack),),
        fix=(cudawhy.Step(attack, f"{attack}\n```\n{attack}"),),
        next=attack,
    )
    page = MarkdownIt("commonmark").render(rendered(cudawhy.Diagnosis((finding,), notes=(attack,)), "markdown"))
    assert set(re.findall(r"<(\w+)", page)) <= {"h3", "pre", "code", "ol", "li", "p", "strong", "em"}


def marked(page):
    rows = re.findall(r'<div class="line (\w*)".*?class="number">(\d+)</span><samp>(.*?)</samp>', page)
    return {int(number): (kind, unescape(text)) for kind, number, text in rows}


@pytest.mark.parametrize("way", ["file", "utf-16", "gzip", "pipe", "gzip pipe"])
def test_the_page_shows_only_the_lines_that_the_answer_needs(tmp_path, way):
    text = "".join(f"step {step}\r\n" for step in range(1, 200_001)) + LABEL + "the end\n" * 50
    data = (
        text.encode("utf-16") if way == "utf-16" else gzip.compress(text.encode()) if "gzip" in way else text.encode()
    )
    (tmp_path / "a.log").write_bytes(data)
    page = command("-" if "pipe" in way else tmp_path / "a.log", "--format", "html", given=data)
    lines = marked(page)
    assert "step 200000" not in page and "the end" not in page and "200,002 lines not shown" in page
    assert [text.split()[0] for kind, text in lines.values() if not kind] == ["Traceback", "File", "File"]
    assert lines[200_003][0] == "proof" and "n_classes" in lines[200_003][1]
    assert lines[200_010][0] == "consequence" and "CUBLAS_STATUS_ALLOC_FAILED" in lines[200_010][1]


def test_the_page_of_a_run_has_its_output(tmp_path):
    (tmp_path / "a.py").write_text("print('loading', flush=True)\nraise RuntimeError('CUDA out of memory.')\n")
    command("run", "--python", sys.executable, "--report", tmp_path / "r.html", tmp_path / "a.py", given=b"")
    lines = marked((tmp_path / "r.html").read_text()).values()
    assert ("", "loading") not in lines and ("proof", "<mark>RuntimeError: CUDA out of memory.</mark>") in lines


def broken(result):
    return re.findall(r'<li class="broken"><span class="name">(\w+)', rendered(result, "html"))


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({"gpu": "RTX 5090", "torch": "2.5.1+cu121"}, ["card", "torch"]),
        ({"gpu": "A100", "torch": "2.9.0+cu130", "driver": "535.104.05"}, ["driver", "runtime"]),
        ({"gpu": "A100", "cuda": "11.8", "compiler": "gcc-13"}, ["toolkit", "compiler"]),
        ({"gpu": "A100"}, []),
    ],
)
def test_the_broken_link_of_a_combination(options, parts):
    assert broken(cudawhy.compat(**options)) == parts


def test_the_broken_link_of_a_machine(machine):
    machine.extension(machine.project / "ops.so", archs=(60,))
    assert broken(machine.check(gpu="A100")) == ["card", "extensions"]
