from concurrent.futures import ThreadPoolExecutor

import pytest

from gpusim import InputError
from gpusim.support.files import parse_json, read_text, read_toml, text, write_atomically
from gpusim.support.files.numbers import whole_number
from gpusim.support.files.tables import read_rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_the_same_in_any_usual_encoding(tmp_path, encoding):
    (tmp_path / "f").write_bytes("é\r\nb\r".encode(encoding))
    assert read_text(tmp_path / "f") == "é\nb\n"


def test_limits_are_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 4)
    (tmp_path / "f").write_text("12345")
    with pytest.raises(InputError, match="larger than the limit"):
        read_text(tmp_path / "f")


@pytest.mark.parametrize("depth", [300, 5000])
def test_deep_nesting_is_refused(tmp_path, depth):
    brackets = "[" * depth + "]" * depth
    with pytest.raises(InputError, match="recursion limit"):
        parse_json(brackets, "f")
    for document in (f"a = {brackets}", "a." * depth + "a = 1"):
        (tmp_path / "f").write_text(document)
        with pytest.raises(InputError, match="nested too deeply"):
            read_toml(tmp_path / "f")


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", " "])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_table_reads_the_same_with_any_delimiter(tmp_path, delimiter, quote):
    rows = [("Address", "Bytes", "op"), ("0x80", "128", "load")]
    lines = [delimiter.join(quote + cell + quote for cell in row) for row in rows]
    (tmp_path / "f").write_text("\n".join(["Run 3; after lunch, again", *lines]))
    [(place, cells)] = read_rows(tmp_path / "f", ("address", "bytes"))
    assert place.endswith("line 3")
    assert cells == {"address": "0x80", "bytes": "128", "op": "load"}


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "f").write_text("old")
    monkeypatch.setattr("pathlib.Path.replace", refuse)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(tmp_path / "f", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", "old")]


@pytest.mark.parametrize("spelling", ["1234567", "0x12D687", "1234567,0", "1.234.567", "1 234 567"])
def test_whole_numbers_in_any_spelling(spelling):
    assert whole_number(spelling, "here") == 1234567


@pytest.mark.parametrize("spelling", ["1,234", "1.000", "1.5", "1.4E+14", ""])
def test_doubtful_numbers_are_refused(spelling):
    with pytest.raises(InputError, match="here: expected a whole number"):
        whole_number(spelling, "here")


@pytest.mark.parametrize("part", ["a.", '"a,=" . ', "'#'."])
@pytest.mark.parametrize("line", ["{}a = 1", "[{}a]", "x = {{{}a = 1}}"])
def test_a_key_of_many_parts_is_refused_before_it_is_parsed(tmp_path, monkeypatch, part, line):
    monkeypatch.delattr("tomllib.loads")
    (tmp_path / "f").write_text(line.format(part * 50_000))
    with pytest.raises(InputError, match="nested too deeply"):
        read_toml(tmp_path / "f")


def test_many_dots_outside_a_key_are_fine(tmp_path):
    dots = "." * 300
    (tmp_path / "f").write_text(f"# {dots}\na = {[0.5] * 300}\nb = '{dots}'")
    assert read_toml(tmp_path / "f") == {"a": [0.5] * 300, "b": dots}


def test_threads_that_save_to_one_path_leave_one_whole_file(tmp_path):
    contents = [str(number % 10) * 100_000 for number in range(100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: write_atomically(tmp_path / "f", content), contents))
    assert [path.read_text() in contents for path in tmp_path.iterdir()] == [True]
