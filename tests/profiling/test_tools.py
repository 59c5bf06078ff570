"""Traces made elsewhere, Nsight Compute's reports, and doctor."""

import os
import sqlite3
import sys
from contextlib import closing

import pytest
from helpers import porttui
from max.driver import accelerator_count

from porttui.profiling import nsight
from porttui.profiling.trace import read_trace

TABLES = """
CREATE TABLE StringIds (id, value);
CREATE TABLE NVTX_EVENTS (start, end, text, textId, globalTid, eventType);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, globalTid, correlationId);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, correlationId);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, globalPid, correlationId);
"""
A, B = 1 << 24, 2 << 24
# Both processes use correlation 1. Kernel 3 is launched outside any range, and kernel 4 has no launch record.
ROWS = f"""
INSERT INTO StringIds VALUES (1, 'inner'), (2, 'SECRET=canary');
INSERT INTO NVTX_EVENTS VALUES (0, 100, 'outer', NULL, {A}, 59), (10, 20, NULL, 1, {A}, 59),
    (0, 100, 'other', NULL, {B}, 59), (300, NULL, 'cut off', NULL, {A}, 59);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (15, {A}, 1), (50, {A}, 2), (200, {A}, 3),
    (15, {B}, 1), (60, {A}, 5);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (500, 501, {A}, 1), (510, 520, {A}, 2), (600, 700, {A}, 3),
    (1000, 2000, {A}, 4), (0, 10000, {B}, 1);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (70, 77, {A}, 5);
"""


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_gpu_work_belongs_to_the_ranges_that_launched_it(tmp_path):
    trace = database(tmp_path / "a ?#%.sqlite", TABLES + ROWS)
    reports = [f"r.{ending}" for ending in ("csv", "md", "html", "json", "perfetto.json")]
    result = porttui(tmp_path, "profile", "--open", trace, *(f"--save={r}" for r in reports), "--json").json
    times = {row["op"]: (round(row["kernel_ms"] * 1e6), round(row["copy_ms"] * 1e6)) for row in result["ops"]}
    assert times == {"other": (10000, 0), "outer": (11, 7), "inner": (1, 0)}
    assert [result["gpu"][key] for key in ("kernels", "total_ns", "attributed_ns")] == [5, 11111, 10011]
    assert "partial" in result["remarks"][0]
    for text in ((tmp_path / report).read_text() for report in reports):
        assert "outer" in text and "canary" not in text
    (tmp_path / "port.toml").write_text("An export is read without it.")
    assert "unattributed" in porttui(tmp_path, "profile", "--open", trace).stdout


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("empty.sqlite", b"", "is empty"),
        ("text.sqlite", b"not a database" * 100, "not a whole nsys export"),
        ("foreign.sqlite", "CREATE TABLE people (name);", "not an nsys export"),
        ("quiet.sqlite", TABLES, "no finished NVTX range"),
        ("cut.sqlite", TABLES + ROWS, "not a whole nsys export"),
        ("text.nsys-rep", b"not a report" * 100, "nsys cannot read"),
        ("text.ncu-rep", b"not a report" * 100, "ncu cannot read"),
    ],
)
def test_a_bad_trace_is_an_error_and_not_zero_time(tmp_path, name, content, complaint):
    path = tmp_path / name
    path.write_bytes(content) if isinstance(content, bytes) else database(path, content)
    if name.startswith("cut"):
        os.truncate(path, path.stat().st_size // 2)
    message = porttui(tmp_path, "profile", "--open", name, "--json", code=2).json["error"]["message"]
    assert complaint in message and name in message


def test_ncu_reader_on_its_own_samples(tmp_path):
    samples = nsight.find("ncu").resolve().parent / "extras/samples/instructionMix"
    fast, slow = (
        porttui(tmp_path, "profile", "--open", samples / f"sobel{kind}.ncu-rep", "--json").json
        for kind in ("Float", "Double")
    )
    [kernel] = fast["kernels"]
    assert "Sobel<float>" in kernel["kernel"] and "bound by compute" in fast["summary"]
    figures = [kernel[key] for key in ("duration_ns", "compute_throughput", "memory_throughput", "occupancy")]
    assert figures == pytest.approx([31872, 77.67, 46.36, 83.84], abs=0.01)
    assert slow["kernels"][0]["duration_ns"] > 10 * kernel["duration_ns"]


def test_doctor_tries_each_tool(tmp_path):
    checks = {check["name"]: check for check in porttui(tmp_path, "doctor", "--json").json["checks"]}
    assert all(checks[name]["ok"] for name in ("MAX", "PyTorch", "C compiler", "Mojo", "nsys", "ncu"))
    assert "records NVTX ranges" in checks["nsys"]["detail"]
    gpu, has_one = checks["GPU"], accelerator_count() > 0
    assert (gpu["ok"], bool(gpu["hint"]), gpu["required"]) == (has_one, not has_one, False)
    assert ("MAX finds none" in gpu["detail"]) == (accelerator_count() == 0)


@pytest.mark.parametrize(("version", "by_package"), [("2026.1.0.9", True), ("2022.4.2.50", False)])
def test_pythons_ranges_come_from_the_nvtx_package_unless_nsys_drops_them(tmp_path, version, by_package):
    nsys = nsight.find("nsys")
    report = nsight.record(nsys, [sys.executable, "-P", "-m", "porttui.profiling.checkup", version], tmp_path)
    with closing(sqlite3.connect(exported := nsight.export(nsys, report, tmp_path))) as trace:
        # Only the package registers its strings.
        [(registered,)] = trace.execute("SELECT count(*) FROM NVTX_EVENTS WHERE textId IS NOT NULL")
    assert [found.name for found in read_trace(exported).ranges] == ["probe"] * 3
    assert registered == 3 * by_package


def test_doctor_says_what_is_missing(tmp_path):
    env = {**os.environ, "CC": "no-such-cc", "PORTTUI_NSYS": sys.executable, "PORTTUI_NCU": "no-such-ncu"}
    printed = porttui(tmp_path, "doctor", env=env, code=3).stdout
    for words in ("no-such-cc", "apt install gcc", "does not answer as an Nsight tool", "no-such-ncu"):
        assert words in printed
