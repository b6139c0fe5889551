import numpy as np
import pytest

import gpusim
from gpusim import InputError
from gpusim.kernels.inputs import read_integer_rows, read_lengths


@pytest.mark.parametrize(
    "text",
    [
        "12\n1023\n7\n",
        "12, 1023, 7",
        "[12 1023 7]",
        "\ufeffBatch of 3\r\n\r\nLength\r\n12\r\n1023,0\r\n7\r\n",
        'request;LENGTH\n"a, b";12\n;\nc;1023\n4;7\n',
        "id\tlength\n0\t12\n1\t1023\n2\t7",
    ],
)
def test_lengths_as_people_save_them(tmp_path, text):
    (tmp_path / "l.csv").write_bytes(text.encode())
    assert read_lengths(tmp_path / "l.csv") == [12, 1023, 7]


def test_arrays_from_numpy_and_json_but_never_a_pickle(tmp_path):
    np.save(tmp_path / "t.npy", np.array([[1, 2], [3, -1]]))
    (tmp_path / "t.json").write_text("[[1, 2], [3]]")
    np.save(tmp_path / "p.npy", np.array([{}], dtype=object))
    assert read_integer_rows(tmp_path / "t.npy") == [[1, 2], [3, -1]]
    assert read_integer_rows(tmp_path / "t.json") == [[1, 2], [3]]
    with pytest.raises(InputError, match=r"no readable \.npy"):
        read_integer_rows(tmp_path / "p.npy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no numbers"),
        ("12\nabc\n", "line 2"),
        ("12\n7.5\n", "line 2"),
        ("1,023\n", "one number or several"),
        ("1,2\n3,4\n", "several columns"),
        ("name,length\na,NaN\nb,7\n", "line 2.*NaN"),
        ("id,length\n1,12\n2,\n", "line 3"),
    ],
)
def test_doubtful_lengths_are_refused(tmp_path, text, message):
    (tmp_path / "l.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        gpusim.workload("ragged_attention", lengths=tmp_path / "l.csv")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = 1", "no function has @gpusim.kernel"),
        ("def broken(:", "SyntaxError"),
        ("@gpusim.kernel\ndef f(arch):\n    return 1 / 0", r"line 4: ZeroDivisionError"),
        ("@gpusim.kernel\ndef f(arch):\n    pass", "not NoneType"),
        ("@gpusim.kernel\ndef f(arch):\n    gpusim.Kernel('k', 1).compute(0)", "line 4: compute"),
    ],
)
def test_a_mistake_in_a_users_file_names_its_line(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(f"import gpusim\n{body}\n")
    with pytest.raises(InputError, match=message):
        gpusim.load_workload(tmp_path / "mine.py")("h100")


@pytest.mark.parametrize("text", ["NaN\n12\n", "#N/A\n12\n", "12\n#REF!\n", "12x\n7\n", "1 023"])
def test_a_broken_value_is_never_skipped_as_a_title_or_comment(tmp_path, text):
    (tmp_path / "l.csv").write_text(text)
    with pytest.raises(InputError, match="line"):
        read_lengths(tmp_path / "l.csv")


def test_a_total_is_no_length(tmp_path):
    (tmp_path / "l.csv").write_text("name,length\na,12\nTotal,12\n")
    with pytest.raises(InputError, match="line 3"):
        read_lengths(tmp_path / "l.csv")


@pytest.mark.parametrize("text", ["128,256,512", "1.280000e+02\n2.560e+02\n5.12e+02"])
def test_lengths_that_only_look_doubtful(tmp_path, text):
    (tmp_path / "l.csv").write_text(text)
    assert read_lengths(tmp_path / "l.csv") == [128, 256, 512]


@pytest.mark.parametrize("header", [",0,1", "seq,page0,page1"])
def test_a_page_tables_index_column_holds_no_pages(tmp_path, header):
    (tmp_path / "t.csv").write_text(f"{header}\n0,5,6\n1,7,8\n")
    assert read_integer_rows(tmp_path / "t.csv") == [[5, 6], [7, 8]]


@pytest.mark.parametrize("title", ["", "Batch of 3\n", "Run A, today\n", "id; of a batch\n"])
@pytest.mark.parametrize(
    "text", ["length,\n12;13;7", "length\tname\n12|13|7", "index;pages\n12,\n13,\n7,", "12;13;7"]
)
def test_lengths_may_use_another_delimiter_than_the_lines_above_them(tmp_path, title, text):
    (tmp_path / "l.csv").write_text(title + text)
    assert read_lengths(tmp_path / "l.csv") == [12, 13, 7]


@pytest.mark.parametrize("above", ["id,pages", "Pages | run A\np0\tp1", "id, of a batch"])
def test_pages_may_use_another_delimiter_than_the_lines_above_them(tmp_path, above):
    (tmp_path / "t.csv").write_text(f"{above}\n5;6\n7;8\n")
    assert read_integer_rows(tmp_path / "t.csv") == [[5, 6], [7, 8]]
