import numpy as np
import pandas as pd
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
        ("id,tokens\n1,\n2,\n", "line 2"),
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


@pytest.mark.parametrize(
    "text",
    [
        "request_id,p0,p1\n0,5,6\n1,7,8\n",
        "Batch;Page 0;Page 1;;\n0;5;6;;\n1;7;8;;\n",
        "Run A, today, 3 pm\nseq,pages\n0,5,6\n1,7,8\n",
        "seq,p0,p1\n-,page,page\n0,5,6\n1,7,8\n",
        "seq,p0,p1\n[-],[number],[number]\n0,5,6\n1,7,8\n",
        ",Unnamed: 0,req-id,0,1\n0,0,40,5,6\n1,1,41,7,8\n",
        "seq,p0,p1\n-,-,-\n0,5,6\n1,7,8\n",
        "first,second\n5,6\n7,8\n",
        "[[5, 6], [7, 8]]",
        "Pages\n[[5 6]\n [7 8]]\n",
        "[\n  [\n    5,\n    6\n  ],\n  [\n    7,\n    8\n  ]\n]\n",
        "[5, 6]\n[7, 8]\n",
        "tensor([[5, 6],\n        [7, 8]], device='cuda:0', dtype=torch.int32)",
    ],
)
def test_page_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "t.txt").write_text(text)
    assert read_integer_rows(tmp_path / "t.txt") == [[5, 6], [7, 8]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,p0,p1\n0,5,6\n", "line 1: cannot tell whether the column 'user'"),
        ("seq,num_pages,p0,p1\n0,2,5,6\n", "the column 'num pages'"),
        ("seq,p0,p1\n0,about 5,6\n1,7,8\n", "line 2"),
        ("[[5, 6], [7, 8", "no whole list"),
        ("[[5, 6], 7, [8]]", "no whole list"),
        ("[5, 6], 7, 8", "no whole list"),
        ("[[5, ..., 6], [7, ..., 8]]", "found '...'"),
    ],
)
def test_doubtful_page_tables_are_refused(tmp_path, text, message):
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_integer_rows(tmp_path / "t.txt")


def test_pandas_numbered_header_is_named_as_the_cause(tmp_path):
    pd.Series([12, 700]).to_csv(tmp_path / "l.csv", index=False)
    pd.DataFrame([[5, 6], [7, 8]]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="line 1: 0 may be pandas' header"):
        read_lengths(tmp_path / "l.csv")
    with pytest.raises(InputError, match="3 rows for 2 lengths; its first row looks like pandas'"):
        gpusim.workload("paged_attention", lengths=[9, 9], page_table=tmp_path / "t.csv")("h100")


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        ("id,tokens\n7,700\n", [700]),
        ("request_id,tokens\n7,700\n8,12\n", [700, 12]),
        (",0\n0,700\n1,12\n", [700, 12]),
        ("seq0,seq1\n7,700\n", [7, 700]),
        ("length,,\n0,,\n12,,\n", [0, 12]),
    ],
)
def test_a_header_says_which_numbers_are_lengths(tmp_path, text, lengths):
    (tmp_path / "l.csv").write_text(text)
    assert read_lengths(tmp_path / "l.csv") == lengths


def test_one_row_under_several_headings_is_not_several_lengths(tmp_path):
    (tmp_path / "l.csv").write_text("prompt,output\n7,700\n")
    with pytest.raises(InputError, match="line 1 names several columns"):
        read_lengths(tmp_path / "l.csv")


@pytest.mark.parametrize(
    ("old", "new"), [(b"}", b" "), (b"(6,)", b"(6,("), (b"'descr'", b"[1,2,3]")]
)
def test_a_damaged_array_header_is_refused(tmp_path, old, new):
    path = tmp_path / "t.npy"
    np.save(path, np.arange(6))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=r"no readable \.npy"):
        read_integer_rows(path)
