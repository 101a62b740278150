"""Outputs that a release has written are read, made alike, and replaced by today's program."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import overhand, parts

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
# The commands that wrote each folder there, from `rows.csv`.
JOBS = {
    "shuffled": ["shuffle", "--on", "id", "--partitions", 3],
    "sorted": ["sort", "--by", "city,id:desc", "--partitions", 2, "--format", "arrow"],
}


def rows_by_part(folder):
    def read(part):
        return (
            pq.read_table(part) if part.suffix == ".parquet" else pa.ipc.open_file(part).read_all()
        )

    return [read(part).to_pylist() for part in parts(folder)]


@pytest.mark.parametrize("name", JOBS)
def test_an_output_is_read_whole(tmp_path, name):
    for source, output in [(RELEASED / name, "of-output"), (RELEASED / "rows.csv", "of-input")]:
        assert overhand("sort", source, "--by", "id", "--output", tmp_path / output)["rows"] == 40
    assert rows_by_part(tmp_path / "of-output") == rows_by_part(tmp_path / "of-input")


@pytest.mark.parametrize("name", JOBS)
def test_an_output_is_replaced_by_one_with_the_same_rows_in_each_part(tmp_path, name):
    output = shutil.copytree(RELEASED / name, tmp_path / name)
    old_folder = output.stat().st_ino
    command, *flags = JOBS[name]
    overhand(command, RELEASED / "rows.csv", *flags, "--output", output, "--overwrite")
    assert output.stat().st_ino != old_folder
    assert rows_by_part(output) == rows_by_part(RELEASED / name)
