"""A guess that may be wrong names its flag, --strict refuses it, and bad rows are never lost."""

import datetime as dt
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import attempt, overhand
from test_text import save, shuffled

TOWNS = {
    "cp1251": ["Нижний Новгород", "Санкт-Петербург"],
    "shift_jis": ["東京都の表参道", "さいたま市"],
    "gbk": ["北京市海淀区", "上海市浦东新区"],
    "euc-kr": ["서울특별시", "부산광역시"],
    "cp1252": ["Besançon", "Düsseldorf"],
}
DOUBTS = [
    *[
        (f"id,v\n1,{a}\n2,{b}\n".encode(encoding), "--encoding", [a, b])
        for encoding, (a, b) in TOWNS.items()
    ],
    ('id,v\n1,7\n2,"3,10"\n3,"3,1"\n', "--decimal", ["7", "3,10", "3,1"]),
    ('id,v\n1,"3,10"\n2,"12,25"\n', "--decimal", [3.1, 12.25]),
    ("id\tv\n1\t3,5\n", "--decimal", [3.5]),
    ("id,v\n1,1.9\n2,1.10\n", "--types", [1.9, 1.1]),
    ('id,v\n1,4\n2,"101,102,103"\n', "--types", [4, 101_102_103]),
    ("id,v\n1,2024.1.2\n", "--types", [dt.date(2024, 1, 2)]),
    ("id,v\nann,1\nTotal,1\n", "--skip-footer 1", [1, 1]),
    ("id,v\nann,1\nSum:,1\n\nMade in May,\n,\n", "--skip-footer 3", [1, 1, None]),
    ("Towns,,\nid,v,w\nann,a,b\nbob,c,d\ncy,e,f\n", "--skip-rows 1 or 0", ["a", "c", "e"]),
    ("id\tv\n1\t7\tx\n2\t8\ty\n", "--row-names", ["x", "y"]),
    ("id,v\n1,1\n2,2\n3,3\nall,6\nmean,2\n", "--skip-footer 2", [1, 2, 3, 6, 2]),
    ("id,v\na,x\n# then, later\nb,y\n", "--comment", ["x", " later", "y"]),
    ("id,v\n,kg\n1,5\n", "--skip-rows", ["kg", "5"]),
]


@pytest.mark.parametrize("content, flag, due", DOUBTS, ids=range(len(DOUBTS)))
def test_a_doubt_names_its_flag_and_is_an_error_when_strict(tmp_path, content, flag, due):
    job = ["shuffle", save(tmp_path, content), "--on", "id", "-o", tmp_path / "out"]
    strict = attempt(*job, "--strict")
    assert strict.returncode == 1 and flag in strict.stderr and not (tmp_path / "out").exists()
    said = attempt(*job).stderr.splitlines()
    assert any(line.startswith("warning") and flag in line for line in said), said
    assert pq.read_table(tmp_path / "out")["v"].to_pylist() == due


@pytest.mark.parametrize("other", ["notes.pdf", "_old.csv", "_old.jsonl"])
def test_a_skipped_file_is_an_error_when_strict(tmp_path, other):
    for name in ["a.csv", "_SUCCESS", "README.md"]:
        save(tmp_path, "id\n1\n", f"in/{name}")
    job = ["shuffle", tmp_path / "in", "--on", "id", "--explain"]
    overhand(*job, "--strict")
    save(tmp_path, "id\n1\n", f"in/{other}")
    assert [attempt(*job, *flags).returncode for flags in [[], ["--strict"]]] == [0, 1]


def test_an_empty_line_of_a_single_column_may_be_a_null(tmp_path):
    path = save(tmp_path, "id\n5\n\n6\n")
    said = attempt("shuffle", path, "--on", "id", "--explain").stderr
    assert "warning" in said and "--keep-empty-rows" in said
    assert shuffled(tmp_path, path, "--keep-empty-rows")["id"].to_pylist() == [5, None, 6]


def test_a_guess_sees_an_encoding_that_shows_only_late_in_a_file(tmp_path):
    rows = "".join(f"{row},{'x' * 40}\n" for row in range(100_000))
    path = save(tmp_path, f"id,v\n{rows}-1,Нижний Новгород\n".encode("cp1251"))
    assert shuffled(tmp_path, path)["v"][-1].as_py() == "Нижний Новгород"


@pytest.mark.parametrize(
    "keys, warns",
    [
        (["€ 8", "€ 70", "€ 600"], True),
        (["5%", "12%"], True),
        ([str(10**30), "9"], True),
        (["11/30/22", "1/5/23"], True),
        (["02.01.24", "03.01.23"], True),
        (["9:15", "10:00"], True),
        (["09:15", "10:00"], False),
        (["007", "120", "033"], False),
        (["b", "A10", "A9"], False),
    ],
)
def test_a_key_that_looks_numeric_and_is_sorted_as_text_gets_a_warning(tmp_path, keys, warns):
    pq.write_table(pa.table({"k": keys}), tmp_path / "in.parquet")
    for path in [tmp_path / "in.parquet", save(tmp_path, "k\n" + "\n".join(keys))]:
        job = ["sort", path, "--by", "k", "--explain"]
        assert ("sorted as text" in attempt(*job).stderr) == warns
        overhand(*job, "--types", "k:string", "--strict")


@pytest.mark.parametrize("row", ["{}", '{{"k": {}}}'])
def test_unsigned_64_bit_text_sorts_as_numbers(tmp_path, row):
    keys = [2**63, 100, 2**64 - 2, 20]
    path = save(tmp_path, "\n".join(["k"] * (row == "{}") + [row.format(key) for key in keys]))
    overhand("sort", path, "--by", "k", "-o", tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["k"].to_pylist() == sorted(keys)


@pytest.mark.parametrize("value", ["1.10", "1e3", "2024.1.2", "1,000,000", "5 May 2024", "50%+%20"])
def test_a_folders_value_stays_text_unless_a_program_would_spell_it_so(tmp_path, value):
    save(tmp_path, "id\n1\n", f"in/v={value}/a.csv")
    assert shuffled(tmp_path, tmp_path / "in")["v"].to_pylist() == [value]


def saved_rows(summary):
    with open(summary["bad_rows_file"]) as lines:
        return list(map(json.loads, lines))


@pytest.mark.parametrize(
    "encoding, pack", [("utf-8", bytes), ("cp1252", bytes), ("gbk", gzip.compress)]
)
def test_bad_rows_are_counted_and_saved_with_their_lines(tmp_path, encoding, pack):
    faults = ["1", "1,é,3,4", '1,"é"x,3', "1,é,many"]
    lines, bad, good = ["Report", "id,note,n"], {}, []
    for row in range(120_000):
        if row % 9973 == 0 or row == 119_999:
            lines.append(faults[len(bad) % len(faults)])
            bad[len(lines)] = lines[-1]
        else:
            lines += [f'{row},"é{"." * 300 * (encoding == "utf-8")}', f'é",{row % 9}']
            good.append(row)
    path = save(tmp_path, pack("\r\n".join(lines).encode(encoding)))
    job = ["shuffle", path, "--on", "id", "--encoding", encoding, "--types", "n:int8"]
    job += ["--partitions", 1, "-o", tmp_path / "out"]
    assert "--bad-rows skip" in attempt(*job).stderr
    summary = overhand(*job, "--bad-rows", "skip")
    assert (summary["rows"], summary["bad_rows"]) == (len(good), len(bad))
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == good
    saved = saved_rows(summary)
    assert {row["line"]: row["text"] for row in saved} == bad
    assert {row["file"] for row in saved} == {str(path)} and "1 of 3" in saved[0]["error"]


def test_bad_rows_leave_no_trace_in_the_types_and_no_stale_file(tmp_path):
    rows = '{"id": 1, "v": "é"}\n{"id": "x", "w": 1, "id": 2}\n{"id": 3,\n'.encode()
    left = save(
        tmp_path, rows + b'{"id": 4, "v": "\xff"}\n{"id": 5, "v": "\xc3\xa9"}', "left.jsonl"
    )
    right = save(tmp_path, 'id,r\n1,a\n"5,b\n5,c\n', "right.csv")
    job = ["merge", left, right, "--on", "id", "-o", tmp_path / "out", "--overwrite"]
    assert attempt(*job, "--left-bad-rows", "skip").returncode == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["left.jsonl", "right.csv"]
    assert "4 bad rows, saved in" in attempt(*job, "--bad-rows", "skip").stdout
    assert [row["line"] for row in saved_rows(overhand(*job, "--bad-rows", "skip"))] == [2, 3, 4, 3]
    due = {"id": [1, 5], "v": ["é", "é"], "r": ["a", "c"]}
    assert pq.read_table(tmp_path / "out").to_pydict() == due
    left.write_text('{"id": 1}')
    right.write_text("id\n1\n")
    assert overhand(*job, "--bad-rows", "skip")["bad_rows"] == 0
    assert not (tmp_path / "out.bad-rows.jsonl").exists()
