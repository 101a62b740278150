"""CSV, TSV and JSON Lines, as people save them, give the clean file's result or name the cause."""

import bz2
import csv
import datetime as dt
import gzip
import io
import json
import lzma
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import attempt, overhand, parts

NAMES = ["id", "name", "amount", "day", "zip", "note"]
ROWS = [
    [1, "Zoë", 1234.5, dt.date(2024, 1, 31), "01234", 'a, "b"; c|d'],
    [2, "Bob", -3.25, dt.date(2024, 2, 3), "99999", None],
    [3, "Émile €", None, dt.date(2023, 12, 1), "00501", "two\nlines"],
]
CLEAN = pa.table(list(zip(*ROWS, strict=True)), names=NAMES)


def text(delimiter=",", ending="\n", number=str, day=str, above=(), names=NAMES, **options):
    out = io.StringIO()
    rows = [[k, n, a and number(a), day(d), z, note] for k, n, a, d, z, note in ROWS]
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\r\n", **options)
    writer.writerows([*above, *([names] if names else []), *rows])
    return out.getvalue().replace("\r\n", ending)


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def shuffled(tmp_path, *args, key="id"):
    out = tmp_path / "out"
    overhand("shuffle", *args, "--on", key, "--partitions", 1, "-o", out, "--overwrite")
    return pq.read_table(parts(out)[0]).replace_schema_metadata()


def save(tmp_path, content, name="in.csv"):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


FORMS = {
    "clean": text(),
    "semicolons": text(";"),
    "tabs": text("\t"),
    "pipes": text("|"),
    "bom": text().encode("utf-8-sig"),
    "utf-16": text("\t", "\r\n").encode("utf-16"),
    "windows-1252": text(";").encode("cp1252"),
    "crlf": text(ending="\r\n"),
    "cr": text(ending="\r"),
    "no last ending": text().rstrip(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "spark's quotes": text().replace('""', '\\"'),
    "empty rows": text(ending="\n\n,,,,,\n  \n"),
    "titles": text(above=[["Sales, by day"], [], ["Exported", "2024-03-01"]]),
    "titles in cells": text(";", above=[["Sales", *[""] * 5], [""] * 6]),
    "a title with a quote": '"Q1" report\n' + text(),
    "excel's hint": "sep=;\n" + text(";"),
    "spaces around names": text(names=[f" {name} " for name in NAMES]),
    "delimiters at the ends": text(ending=",\n"),
    "decimal commas": text(";", number=german),
    "thousands": text(number="{:,}".format),
    "day first": text(day="{:%d.%m.%Y}".format),
    "month first": text(day="{:%m/%d/%Y}".format),
    "month names": text(day="{:%d %b %Y}".format),
    "a repeated header": text() + ",".join(NAMES),
    "gzip": gzip.compress(text()[:30].encode()) + gzip.compress(text()[30:].encode()),
    "zstd of utf-16": zstd(text().encode("utf-16")),
    "bzip2": bz2.compress(text()[:30].encode()) + bz2.compress(text()[30:].encode()),
    "xz": lzma.compress(text()[:30].encode()) + lzma.compress(text()[30:].encode()),
    "zip from a mac": zipped({"d/": "", "d/in.csv": text(), "__MACOSX/d/._in.csv": "\0"}),
    "zip, stored": zipped({"in.csv": text()}, zipfile.ZIP_STORED),
    "comments above": "# by day\n# a, b, c, d, e, f\n" + text(),
    "many comments above": "# a, b\n" * 300 + text(),
    "a last block of NULs": text(ending="\n" * 300) + "\0" * 500,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(tmp_path, form):
    assert shuffled(tmp_path, save(tmp_path, FORMS[form], "Ventes 销售.CSV")).equals(CLEAN)


def test_forms_may_differ_within_a_folder_and_each_is_shown_once(tmp_path):
    for number, form in enumerate(["clean", "clean", "decimal commas", "gzip"]):
        save(tmp_path, FORMS[form], f"in/{number}.csv")
    for litter in ["_SUCCESS", ".0.csv.crc", "~$0.csv", "README.md", "4.csv"]:
        save(tmp_path, "", f"in/{litter}")
    assert shuffled(tmp_path, tmp_path / "in").equals(pa.concat_tables([CLEAN] * 4))
    said = attempt("shuffle", tmp_path / "in", "--on", "id", "-o", tmp_path / "again").stderr
    assert len(said.splitlines()) == 3 and "and 1 more" in said and "decimal commas" in said


@pytest.mark.parametrize(
    "content, cause, flags",
    [
        (text(names=None), "--no-header", None),
        ("a;b,c\nx;y,z\n", "--delimiter", None),
        ("id\nhi\nwell, fine\nyes, sure\n", "fewer values than those below", None),
        ("id,city\nr1,ann,rome\nr2,bob,oslo\n", "fewer values than those below", None),
        ("id\n1,5\n2,5\n3,7\n", "--delimiter", None),
        ("id,v\n1,1e300\n", "does not fit Float32", ["--types", "v:float32"]),
        (text() + "4,Ann\n", 'row 5, column "amount": it has 2 of 6', None),
        (text() + "4,a,1,,,,x\n", "row 5: it has 7 values", None),
        (text() + '4,"Ann\n', 'row 5, column "name": a quote is never closed', None),
        (text().encode() + b"4,\xe9,,,,\n", "--encoding", None),
        (gzip.compress(text().encode())[:-9], "cannot be read", None),
        (b"PK\3\4" + bytes(50), "workbook", None),
        (zipped({"[Content_Types].xml": "", "xl/a.xml": ""}), "workbook", None),
        (zipped({"a.csv": text(), "b.csv": text()}), "archive of 2 files", None),
        (zipped({"a": text()}, zipfile.ZIP_STORED).replace(b"Bob", b"Rob"), "checksum", None),
        (bz2.compress(text().encode())[:-9], "cannot be read", None),
        (lzma.compress(text().encode())[:-9], "ends too soon", None),
        (text().encode("utf-32"), "UTF-32", None),
        ("id,v\n1,a\npause\n2,b\n", "2 values; if the file is whole", None),
        (text().encode("utf-16-be"), "--encoding utf-16le or utf-16be", None),
        ("id,v\n1,x" + "\0" * 20 + "\n", "NUL (zero) bytes", None),
        ("id,v\n1,表\n".encode("shift_jis") + b"2,\x81\n", "row 3", ["--encoding", "sjis"]),
        ("id,v\n1,x\n# later\n2,y\n", "--comment '#'", None),
        (text() + "\n3 rows\nMade on Monday\n\n", "--skip-footer 2", None),
        ("Who,,Cost\nid,name,net\n1,a,3\n", "--skip-rows 1", None),
        ("Who,Cost,Cost\nid,low,high\n1,2,3\n", "--skip-rows 1", None),
        ('[{"id": 1},\n{"id": 2}', "never closed", None),
        ('{"id": 1}\n// more\n{"id": 2}\n', "--comment '/'", None),
        ('[{"id": 1}, 2]', "row 2", None),
        ('{"id": 1, "v": "\\ude00"}', "half of a surrogate pair", None),
        (bytes(range(256)), "is not text", None),
        ("", "is empty", None),
        ("id\n" + "x" * (65 << 20), "limit of 64 MiB", None),
        ("," * 60_000 + "id\n", "limit of 50000 columns", None),
        ('{"id": 1}\n{"id": 2,}\n', "row 2", None),
        ('{"id": 1, "id": 2}\n', "twice", None),
        ('{"id": 1, "a": ' + "[" * 99 + "]" * 99 + "}", "limit of 32", None),
        (text(), 'row 2, column "name": "Zoë" does not fit Int32', ["--types", "name:int32"]),
        (text(), 'row 3, column "amount"', ["--types", "amount:decimal(9,1)"]),
        ("id,d\n1,01/02/2024\n", "--date-order", ["--types", "d:date"]),
        (text(), 'no column "zap"; the closest are "zip"', ["--columns", "zap"]),
        ("Id,ID\n1,2\n", 'could mean "Id", "ID"', None),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named(tmp_path, content, cause, flags):
    job = ["shuffle", save(tmp_path, content), "--on", "id", "-o", tmp_path / "out"]
    ran = attempt(*job, *(flags or []))
    assert ran.returncode == 1 and cause in ran.stderr and not (tmp_path / "out").exists(), ran


@pytest.mark.parametrize(
    "content, flags, due",
    [
        ("id,v\n1,01/02/2024\n", ["--date-order", "mdy"], [dt.date(2024, 1, 2)]),
        ("id;v\n1;1,234\n", ["--decimal", "comma"], [1.234]),
        ("id,v\n1,NA\n2,5\n", ["--null", "NA"], [None, 5]),
        ("id,v\n1,\\N\n2,\n3,x\n", ["--null", "\\N"], [None, "", "x"]),
        ("id,v\r\r\nann,K1\r\r\nbob,N2\r\r\ncy,9\r\r\n", [], ["K1", "N2", "9"]),
        ("id,v\n\nann,NA\nbob,3\ncy,4\n", [], ["NA", "3", "4"]),
        ("Report,,,\nid,v,2023,2024\nann,x,1,2\nbob,y,3,4\n", [], ["x", "y"]),
        ('id,v,w\n1,51.507,"1,2"\n2,48.857,"3,4"\n', [], [51.507, 48.857]),
        ("id,v\n1,5\n", ["--types", "V:string"], ["5"]),
        ("id,v\n1,007\n2,1.50\n", ["--types", "v:decimal(5,2)"], [Decimal(7), Decimal("1.5")]),
        ("id,v\n1,Рим\n".encode("cp1251"), ["--encoding", "windows-1251"], ["Рим"]),
        ("id,v\n1,表\n".encode("shift_jis"), ["--encoding", "shift_jis"], ["表"]),
        ("id,v\n1,é\n".encode("utf-16-le"), ["--encoding", "utf-16-le"], ["é"]),
        ('# a,"b\nid,v\n1,x\n#,"\n2,"\n#y"\n', ["--comment", "#"], ["x", "\n#y"]),
        ('# made today\n{"id": 1, "v": 2}\n', ["--comment", "#"], [2]),
        ('{"id": 1,\n{"id": 2, "v": 3}\n', ["--bad-rows", "skip"], [3]),
        ("id,v\n1,5\n2,6\n\nSum,11\nEnd\n\n", ["--skip-footer", 2], [5, 6]),
        ("id;v\n1;5\nTotal;5\n;\n;\n", ["--skip-footer", 1, "--strict"], [5]),
        (gzip.compress(b'{"id": 1, "v": 5}\nEnd'), ["--skip-footer", 1], [5]),
        ("id,v\n1,x\n,\n\n2,y\n", ["--keep-empty-rows"], ["x", None, None, "y"]),
        ("id,v\n1,x\r,,bad\n\n", ["--keep-empty-rows", "--bad-rows", "skip"], ["x", None]),
        ("id,v\nr1,1,x\nr2,2,y\n", ["--row-names"], ["x", "y"]),
        ('"id" "v"\n"Fiat 128" 1 "a b"\n"Volvo" 2 "c"\n', [], ["a b", "c"]),
        ("id\tv\n1\t7\tx\n2\t8\ty\n", [], ["x", "y"]),
        ("#,id,v\n1,7,x\n2,8,y\n", [], ["x", "y"]),
        ('id,v\n1,"2,3"\n', ["--decimal", "comma", "--strict"], [2.3]),
        ('id,v\n1,"2,30"\n', ["--decimal", "point", "--strict"], ["2,30"]),
        ("id:v\n1:x\n", ["--delimiter", ":"], ["x"]),
        ("a,b\nid,v\nx,y\n", ["--skip-rows", 1], ["y"]),
        ("id,v\n1,x\n2\n", ["--pad-rows"], ["x", None]),
        ('id\tv\n1\t"Al" Bo\n', ["--quotes", "none", "--input-format", "tsv"], ['"Al" Bo']),
    ],
)
def test_a_flag_settles_it(tmp_path, content, flags, due):
    assert shuffled(tmp_path, save(tmp_path, content), *flags)["v"].to_pylist() == due


def test_a_doubtful_column_stays_text_and_says_why(tmp_path):
    path = save(tmp_path, "id;day;sum;n\n1;01/02/2024;1,234;5\n2;03/04/2024;2,500;n/a\n")
    said = attempt("shuffle", path, "--on", "id", "-o", tmp_path / "out").stderr
    assert all(words in said for words in ["--date-order", "--decimal", '"n/a" in row 3', "--null"])
    assert set(pq.read_table(tmp_path / "out").schema.types[1:]) == {pa.string()}
    found = shuffled(tmp_path, save(tmp_path, text(names=None)), "--no-header", key="column1")
    assert found.rename_columns(NAMES).equals(CLEAN)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_late_text_and_quoted_line_breaks_survive_in_a_large_file(tmp_path, pack):
    rows = 300_000
    codes = [str(row) for row in range(rows - 2)] + ["007", "none"]
    notes = [f'{row},"x"\n{row},y\r\n' * (1 + row % 9) for row in range(rows)]
    out = io.StringIO()
    csv.writer(out).writerows(
        [("id", "code", "note"), *zip(range(rows), codes, notes, strict=True)]
    )
    path = save(tmp_path, pack(out.getvalue().encode(), *([1] if pack is not bytes else [])))
    pieces = overhand("shuffle", path, "--on", "id", "--explain")["inputs"][0]["pieces"]
    assert (pieces > 1) == (pack is bytes)
    due = pa.table({"id": range(rows), "code": codes, "note": notes})
    assert shuffled(tmp_path, path).equals(due)
    ran = attempt("shuffle", path, "--on", "id", "--types", "code:int", "-o", tmp_path / "no")
    assert f'row {rows + 1}, column "code": "none"' in ran.stderr


RECORDS = [
    {"id": 1, "tags": ["é", None], "at": {"x": 1}, "big": 2**70, "mixed": 1, "day": "2024-01-01"},
    {"id": 2, "tags": [], "at": {"y": True, "x": 2.5}, "big": 1, "mixed": {"a": [1]}},
    {"at": None, "id": 3, "mixed": "NaN", "late": float("inf")},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    "name, content",
    [
        ("in.jsonl", LINES),
        ("in", LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("in.json", LINES.encode("utf-16")),
        ("in.NDJSON.gz", gzip.compress(LINES.encode("cp1252"))),
        ("in.zst", zstd(LINES.rstrip().encode())),
        ("array.json", json.dumps(RECORDS)),
        ("array", json.dumps(RECORDS).replace("}, {", "},\r\n\t{").encode("utf-8-sig")),
        ("objects.json", LINES.replace('{"id"', '{\n  "id"').replace(', "big"', ',\n  "big"')),
    ],
    ids=range(8),
)
def test_json_lines_lose_nothing(tmp_path, name, content):
    assert shuffled(tmp_path, save(tmp_path, content, name)).to_pydict() == {
        "id": [1, 2, 3],
        "tags": [["é", None], [], None],
        "at": [{"x": 1.0, "y": None}, {"x": 2.5, "y": True}, None],
        "big": [str(2**70), "1", None],
        "mixed": ["1", '{"a": [1]}', "NaN"],
        "day": ["2024-01-01", None, None],
        "late": [None, None, float("inf")],
    }


def test_strings_that_look_like_pythons_words_are_kept_in_mixed_json(tmp_path):
    values = [0.5, ["NaN", "1E+00099999", "1e99999"], {'a"Infinity': float("-inf")}]
    lines = "".join(json.dumps({"id": 1, "v": value}) + "\n" for value in values)
    assert shuffled(tmp_path, save(tmp_path, lines))["v"].to_pylist() == list(
        map(json.dumps, values)
    )


def test_a_large_json_array_is_read_in_pieces(tmp_path):
    rows = [{"id": row, "note": f'],\\"{{{row}' + "x" * 900} for row in range(40_000)]
    path = save(tmp_path, json.dumps(rows, indent=1), "in.json")
    assert overhand("shuffle", path, "--on", "id", "--explain")["inputs"][0]["pieces"] > 1
    assert shuffled(tmp_path, path).to_pylist() == rows


def test_objects_whose_keys_are_data_become_maps_and_wide_records_stay_structs(tmp_path):
    wide = {f"f{field}": field for field in range(250)}
    for file, ids in enumerate([range(3), range(3, 30_000)]):
        rows = [
            {
                "id": row,
                "by": {f"u{row}": {"n": row}, f"v{row}": None},
                "wide": None if row > 2 else wide,
            }
            for row in ids
        ]
        save(
            tmp_path, gzip.compress("\n".join(map(json.dumps, rows)).encode()), f"in/{file}.json.gz"
        )
    found = shuffled(tmp_path, tmp_path / "in")
    due = [[(f"u{row}", {"n": row}), (f"v{row}", None)] for row in range(30_000)]
    assert found["by"].to_pylist() == due and found["wide"][0].as_py() == wide
    texts = shuffled(tmp_path, tmp_path / "in", "--types", "by:string")["by"]
    assert json.loads(texts[7].as_py()) == dict(due[7])


def test_a_json_note_among_json_lines_is_no_row(tmp_path):
    save(tmp_path, LINES, "in/rows.jsonl")
    save(tmp_path, json.dumps({"id": "export-7"}, indent=2), "in/about.json")
    ran = attempt("shuffle", tmp_path / "in", "--on", "id", "--explain")
    assert ran.returncode == 1 and "about.json is one JSON object" in ran.stderr


def test_parts_of_which_only_the_first_has_a_header(tmp_path):
    for name, content in enumerate(["id;town\nada;Bath\n", "bo;Lund\ncy;Graz\n", "", "di;Cork"]):
        save(tmp_path, content, f"in/{name}.csv")
    ran = attempt("shuffle", tmp_path / "in", "--on", "id", "--explain")
    assert ran.returncode == 1 and "--header-in-first-file" in ran.stderr
    found = shuffled(tmp_path, tmp_path / "in", "--header-in-first-file")
    assert found["town"].to_pylist() == ["Bath", "Lund", "Graz", "Cork"]


def test_each_side_of_a_merge_has_its_own_reading_flags(tmp_path):
    left = save(tmp_path, "id:a\n1:-\n2:07\nSum:7\n", "left.csv")
    right = save(tmp_path, "1,Тверь\n2,?\n".encode("koi8-r"), "right.csv")
    job = ["merge", left, right, "--left-on", "id", "--right-on", "column1", "-o", tmp_path / "out"]
    job += ["--left-delimiter", ":", "--left-skip-footer", 1, "--left-null", "-", "--null", "?"]
    job += ["--right-encoding", "koi8-r", "--right-no-header", "--strict"]
    overhand(*job, "--types", "a:int8", "--right-types", "column1:int16")
    found = pq.read_table(tmp_path / "out")
    assert found.select(["a", "column2"]).to_pydict() == {
        "a": [None, 7],
        "column2": ["Тверь", None],
    }
    assert found.schema.types[1:3] == [pa.int8(), pa.int16()]
