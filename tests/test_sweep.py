"""The sweep command. test_fan_out.py interrupts it, and runs it on a cluster."""

import csv
import json
import shlex
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness import kernel_source

from ptxsim.cli import main

LAUNCH = "--grid 1 --block 1 --arg out=u32:zeros:2"
LOAD = "ld.global.u32 %r0, [%out]; st.global.u32 [%out+4], %r0;"
READS = "dram__bytes_read.sum"


@pytest.fixture(autouse=True)
def _in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def sweep(options, body=LOAD, file="k.ptx"):
    Path(file).write_text(kernel_source(body, ["out"]))
    words = ["sweep", "--jobs=1", *shlex.split(f"{LAUNCH} {options}"), "--", file]
    return CliRunner().invoke(main, words, catch_exceptions=False)


def saved():
    with open("out.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_each_point_is_what_run_gives():
    fixed = "--gpu t4 --set l1.latency=50 --seed 3"
    result = sweep(f"{fixed} --vary dram.latency=900,100 --vary 'l1.load=keep, evict' --csv out.csv --json")
    rows, points = json.loads(result.stdout), list(product((900, 100), ("keep", "evict")))
    assert result.exit_code == 0
    for (latency, policy), row, line in zip(points, rows, saved(), strict=True):
        words = f"run k.ptx {LAUNCH} {fixed} --set dram.latency={latency} --set l1.load={policy} --json"
        report = json.loads(CliRunner().invoke(main, words.split()).stdout)
        assert row["settings"] == {"dram.latency": latency, "l1.load": policy}
        assert (row["cycles"], row["metrics"]) == (report["cycles"], report["metrics"])
        assert (line["dram.latency"], line["l1.load"], int(line["cycles"])) == (
            str(latency),
            policy,
            row["cycles"],
        )
        assert {name: float(line[name]) for name in row["metrics"]} == row["metrics"]
    assert rows[0]["cycles"] > rows[2]["cycles"]


def test_the_table_shows_metrics_and_a_changed_output():
    body = "mov.u32 %r0, %nsmid; and.b32 %r0, %r0, 1; st.global.u32 [%out], %r0;"
    _, heading, *rows, note = sweep(f"--vary sm.count=4,5,6 --metric {READS}", body).stdout.splitlines()
    assert heading.split() == ["sm.count", "cycles", READS, "output"]
    assert [row.split()[::3] for row in rows] == [["4", "1"], ["5", "2"], ["6", "1"]]
    assert "change the output" in note
    assert "output" not in sweep("--vary sm.count=4,5").stdout


def test_a_setting_may_be_a_list_a_fraction_or_a_switch():
    options = "--vary 'shared.splits=[0, 8192], [65536]' --vary dram.gb_per_s=0.5 --vary tensor.exact=false"
    assert sweep(f"{options} --csv out.csv").exit_code == 0
    assert [list(row.values())[:3] for row in saved()] == [
        ["[0, 8192]", "0.5", "false"],
        ["[65536]", "0.5", "false"],
    ]


def test_a_point_that_fails_costs_no_other():
    result = sweep(
        "--vary sm.count=4,5 --csv out.csv", "mov.u32 %r0, %nsmid; setp.eq.u32 %p0, %r0, 4; @%p0 trap;"
    )
    assert result.exit_code == 1
    assert [(row["findings"], row["cycles"].isdigit()) for row in saved()] == [("trap", False), ("", True)]


@pytest.mark.parametrize("start", "=+-@")
def test_a_message_in_the_csv_is_no_formula(start):
    file = f'{start}1,"x".ptx'
    result = sweep("--vary architecture=70,90 --csv out.csv", "redux.sync.add.u32 %r0, %b, 1;", file)
    refused, accepted = saved()
    assert (result.exit_code, accepted["error"]) == (2, "")
    assert refused["error"].startswith(f"'{file}:")


def test_the_plot_has_a_line_for_each_later_value(monkeypatch):
    figure = pytest.importorskip("matplotlib.figure").Figure
    drawn, save = [], figure.savefig
    monkeypatch.setattr(figure, "savefig", lambda *a, **k: drawn.append(a[0]) or save(*a, **k))
    options = f"--vary dram.latency=900,10 --vary l2.latency=10,500 --metric {READS} --plot out.png --json"
    cycles = [row["cycles"] for row in json.loads(sweep(options).stdout)]
    assert {line.get_label(): line.get_xydata().tolist() for line in drawn[0].axes[0].lines} == {
        "l2.latency = 10": [[10, cycles[2]], [900, cycles[0]]],
        "l2.latency = 500": [[10, cycles[3]], [900, cycles[1]]],
    }
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    sweep("--vary l1.load=keep,evict --plot out.svg")
    assert [label.get_text() for label in drawn[1].axes[0].get_xticklabels()] == ["keep", "evict"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary l1.sise=1", "did you mean l1.size"),
        ("--vary l1.size", "KEY=V1,V2"),
        ("--vary l1.size=1024,,2048", "must be a whole number"),
        ("--vary l1.size=1024 --set l1.size=1", "given twice"),
        ("--vary l1.size=1024 --plot out.bmp", ".png"),
        ("--vary l1.size=1024 --plot absent/out.png", "no folder"),
        ("--vary l1.size=1024,2048 --block 2000", "1024"),
        ("--vary l1.size=1024,2048 --shared 999999", "shared memory"),
        ("--vary l1.size=1024 --scheduler ''", "needs an address"),
        (
            " ".join(f"--vary {k}.latency={','.join(map(str, range(30)))}" for k in ("l1", "l2", "dram")),
            "10,000",
        ),
    ],
)
def test_bad_input_leaves_an_earlier_csv(options, message):
    Path("out.csv").write_text("earlier")
    result = sweep(f"{options} --csv out.csv")
    assert (result.exit_code, result.stdout, Path("out.csv").read_text()) == (2, "", "earlier")
    assert message in result.stderr


def test_a_misspelt_metric_loses_nothing():
    result = sweep("--vary sm.count=4,5 --metric dram__bytes_read --csv out.csv")
    assert (result.exit_code, len(saved())) == (2, 2)
    assert f"did you mean {READS}" in result.stderr


def test_the_csv_may_not_replace_the_kernel():
    result = sweep("--vary l1.size=1024 --csv k.ptx")
    assert result.exit_code == 2
    assert "also an input" in result.stderr
    assert LOAD in Path("k.ptx").read_text()
