"""Large text is read by the workers, and gives what a reading of all of it by the client gives."""

import gzip
import re
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import OVERHAND, attempt, cluster, overhand, parts

ROWS = 36_000
# It lies far from the start, and from the samples at the cuts.
LATE = ROWS * 9 // 10
# So few rows keep an unoptimised build quick.
FILLER = "x" * 1000


def lines(note=FILLER):
    return [f"{row},{row % 97},2024-01-{row % 28 + 1:02},{note}\n" for row in range(ROWS)]


def save(path, rows, encoding="utf-8"):
    path.write_bytes(("id,amount,day,note\n" + "".join(rows)).encode(encoding))
    return path


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), "tcp") as (flags, _):
        yield flags


def shuffle(path, flags, *more):
    """Gives what the client has said, the bytes that it has read, and the table in input order."""
    job = ["shuffle", path, "--on", "id", "--partitions", 2, "-o", path.parent / "out", *more]
    trace = ["strace", "-f", "-qq", "-e", "trace=pread64", "-s", 0, "-o", path.parent / "trace"]
    command = map(str, [*trace, OVERHAND, *job, *flags])
    ran = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr
    reads = re.findall(r"= (\d+)$", (path.parent / "trace").read_text(), re.MULTILINE)
    assert not list(path.parent.glob(".*"))
    table = pa.concat_tables(map(pq.read_table, parts(path.parent / "out"))).sort_by("id")
    assert table["id"].to_pylist() == list(range(ROWS))
    return ran.stderr, sum(map(int, reads)), table


@pytest.mark.parametrize("note", [FILLER, f'"{FILLER[:500]}\r\n7,7,7\n""{FILLER[:500]}"'])
def test_text_that_is_like_its_samples_is_read_once(tmp_path, flags, note):
    path = save(tmp_path / "in.csv", lines(note))
    jobs = len(overhand("status", *flags[:2])["jobs"])
    _, read, table = shuffle(path, flags)
    assert 0 < read < path.stat().st_size / 5
    assert len(overhand("status", *flags[:2])["jobs"]) == jobs + 1
    assert table.schema.types == [pa.int64(), pa.int64(), pa.date32(), pa.string()]


@pytest.mark.parametrize(
    "amount, data_type, value",
    [
        ("2.5", pa.float64(), 2.5),
        ("n/a", pa.string(), "n/a"),
        # It would be read as 7 without any fault.
        ("007", pa.string(), "007"),
        (str(2**63), pa.uint64(), 2**63),
    ],
)
def test_one_late_value_decides_the_type(tmp_path, flags, amount, data_type, value):
    rows = lines()
    rows[LATE] = f"{LATE},{amount},2024-01-01,{FILLER}\n"
    path = save(tmp_path / "in.csv", rows)
    said, read, table = shuffle(path, flags)
    assert "not all like its samples" in said and read < path.stat().st_size / 5
    assert (table["amount"].type, table["amount"][LATE].as_py()) == (data_type, value)
    assert ("--null" in said) == (amount == "n/a")


def test_a_late_fault_is_named_with_its_row(tmp_path, flags):
    rows = lines()
    rows[LATE] = f"{LATE},1\n"
    ran = attempt(
        "shuffle", save(tmp_path / "in.csv", rows), "--on", "id", "-o", tmp_path / "out", *flags
    )
    assert ran.returncode != 0 and f"at row {LATE + 2}" in ran.stderr and "2 of 4" in ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_late_doubt_is_raised_and_strict_leaves_no_output(tmp_path, flags):
    rows = lines()
    rows.insert(LATE, ",,,\n")
    path = save(tmp_path / "in.csv", rows)
    ran = attempt("shuffle", path, "--on", "id", "--strict", "-o", tmp_path / "out", *flags)
    assert ran.returncode != 0 and f"an empty row {LATE + 2}" in ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    assert shuffle(path, flags)[0].count("empty rows skipped: 1 ") == 1


def test_a_late_byte_decides_the_encoding(tmp_path, flags):
    rows = lines()
    rows[LATE] = f"{LATE},1,2024-01-01,crème brûlée à la façon de mémé\n"
    table = shuffle(save(tmp_path / "in.csv", rows, "cp1252"), flags)[2]
    assert table["note"][LATE].as_py() == "crème brûlée à la façon de mémé"


def test_a_cut_inside_a_value_that_looks_like_rows_loses_nothing(tmp_path, flags):
    inner = "1,2,2024-01-01,x\n" * 60
    table = shuffle(save(tmp_path / "in.csv", lines(f'"{inner}"')), flags)[2]
    assert set(table["note"].to_pylist()) == {inner}
    (tmp_path / "long").mkdir()
    rows = lines()
    rows[ROWS // 2] = f'{ROWS // 2},1,2024-01-01,"{inner * 1000}"\n'
    said, _, table = shuffle(save(tmp_path / "long/in.csv", rows), flags)
    assert "scan it first" in said and table["note"][ROWS // 2].as_py() == inner * 1000


def test_workers_scan_what_cannot_be_cut(tmp_path, flags):
    (tmp_path / "in").mkdir()
    rows = lines()
    rows.insert(LATE, "a bad row\n")
    for number in range(6):
        save(tmp_path / f"in/{number}.csv", rows[number * 6001 :][:6001])
    packed = tmp_path / "in/0.csv.gz"
    packed.write_bytes(gzip.compress(packed.with_suffix("").read_bytes(), 0))
    packed.with_suffix("").unlink()
    said, read, table = shuffle(tmp_path / "in", flags, "--bad-rows", "skip")
    assert "bad rows left out: 1;" in said and read < ROWS * len(FILLER) / 5
    assert "a bad row" in (tmp_path / "out.bad-rows.jsonl").read_text()


def test_json_lines_are_scanned_in_stretches_and_sorted(tmp_path, flags):
    rows = [f'{{"id": {ROWS - row}, "note": "{FILLER}"}}\n' for row in range(ROWS)]
    rows[LATE] = f'{{"id": {ROWS - LATE}, "late": [1.5]}}\n'
    (tmp_path / "in.jsonl").write_text("".join(rows))
    overhand("sort", tmp_path / "in.jsonl", "--by", "id", "-o", tmp_path / "out", *flags)
    assert overhand("status", *flags[:2])["jobs"][-1]["phases"][0]["name"] == "scan"
    table = pa.concat_tables(map(pq.read_table, parts(tmp_path / "out")))
    assert table["id"].to_pylist() == list(range(1, ROWS + 1))
    assert table["late"].drop_null().to_pylist() == [[1.5]]
