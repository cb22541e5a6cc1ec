import gzip
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest
from accounts import logs

from ambigp.io.features import read_features
from ambigp.io.tables.reading import read_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "item,size,mass\n007,1.5,-2\né,0.25,1234.5\n"
FRAME = pd.DataFrame(
    {"size": [1.5, 0.25], "mass": [-2, 1234.5]}, index=pd.Index(["007", "é"], name="item")
)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "f.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_features(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        "\n" + CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("item", " Task_ID "),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("007", ' "007" '),
        "item;size;mass\n007;1,5;\N{MINUS SIGN}2\né;0,25;1.234,5\n",
        "item;size;mass\n007;1,5;-2\né;0,25;1\N{NO-BREAK SPACE}234,5\n",
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        gzip.compress(CLEAN.encode(), mtime=0),
        '{"item": "007", "size": 1.5, "mass": -2}\n\n{"mass": 1234.5, "item": "é", "size": 0.25}',
        FRAME.reset_index().to_json(orient="records", indent=2),
    ],
)
def test_text_as_people_save_it(read, content):
    pd.testing.assert_frame_equal(read(content), FRAME)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Survey\n\n" + CLEAN, r"1 of 3 rows: a title above the header \(first at row 1"),
        ("Survey,,\nExported,today,\n" + CLEAN, "2 of 4 rows: a title"),
        ("Red, green, and blue\n\n" + CLEAN, "1 of 3 rows: a title"),
        (CLEAN.replace("\né", "\n\ufeffItem,size,mass\né"), "1 of 3 rows: a repeated header"),
        (FRAME.reset_index().to_csv(), "did not use 'Unnamed: 0'"),
        (FRAME.reset_index().reset_index(names="Unnamed: 0").to_csv(), "'Unnamed: 1'"),
    ],
)
def test_what_is_set_aside_is_reported(read, content, note):
    with logs(note):
        pd.testing.assert_frame_equal(read(content), FRAME)


@pytest.mark.parametrize("name", ["item", None])
@pytest.mark.parametrize(("suffix", "writer"), [("csv",) * 2, ("xlsx", "excel"), ("parquet",) * 2])
def test_files_from_pandas(tmp_path, suffix, writer, name):
    getattr(FRAME.rename_axis(name), f"to_{writer}")(tmp_path / f"f.{suffix}")
    pd.testing.assert_frame_equal(read_features(tmp_path / f"f.{suffix}"), FRAME)


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "f.xlsx"
    book.active.append(["About this file"])
    sheet = book.create_sheet("Data")
    for row in [["item", "size", "mass"], [7, 1.5, -2], [], ["é", "0,25", 1234.5]]:
        sheet.append(row)
    sheet["A2"].number_format = "000"
    sheet["B2"] = "1,5"
    book.save(path)
    with logs("read the sheet 'Data' and not 'Sheet'"):
        pd.testing.assert_frame_equal(read_features(path), FRAME)
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match="each hold a table"):
        read_features(path)


@pytest.mark.parametrize("delimiter", [None, ",", " "])
def test_a_bare_matrix(tmp_path, delimiter):
    path = tmp_path / "f.npy"
    np.savetxt(path, FRAME, delimiter=delimiter) if delimiter else np.save(path, FRAME)
    assert read_features(path).to_dict() == {
        "x0": {"0": 1.5, "1": 0.25},
        "x1": {"0": -2, "1": 1234.5},
    }
    with pytest.warns(UserWarning, match="by position"):
        assert list(read_features(path, columns=["a", "b"])) == ["a", "b"]
    with pytest.raises(ValueError, match="has 2 features but the model was trained on 1"):
        read_features(path, columns=["x0"])


def test_side_arrays_are_not_features(tmp_path):
    np.savez(tmp_path / "f.npz", X=FRAME, item=["007", "é"], fold=[0, 1], columns=list(FRAME))
    with logs("did not use 'fold'"):
        pd.testing.assert_frame_equal(read_features(tmp_path / "f.npz"), FRAME)


def test_lists_are_spread_over_columns(read):
    assert read('{"id": 7, "e": [1, 2.5]}').to_dict("index") == {"7": {"e0": 1, "e1": 2.5}}


@pytest.mark.parametrize("save", [np.save, np.savez, lambda stream, x: pickle.dump(x, stream)])
def test_nothing_is_unpickled(tmp_path, save):
    with (tmp_path / "f").open("wb") as stream:
        save(stream, np.array([[1.0]], dtype=object))
    with pytest.raises(ValueError, match="could run code"):
        read_features(tmp_path / "f")


def test_options(read):
    features = read("Name,colour,x\na,red,TRUE\n", item_column="name", ignore=["Colour"])
    assert features.to_dict() == {"x": {"a": 1.0}}
    with pytest.raises(ValueError, match="no single column is named 'y'"):
        read(CLEAN, ignore=["y"])


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("x,y\n1,2\n,\n3,4\n", "without the empty row 3"),
        ("patient,x\n" + "".join(f"{12 - i},0.5\n" for i in range(12)), "'patient' for a feature"),
        ("image_id,x\n1,0.5\n", "--ignore image_id"),
        ("item,x,label\na,0.5,1\n", "--ignore label"),
    ],
)
def test_what_may_not_belong_is_reported(read, content, note):
    with pytest.warns(UserWarning, match=note):
        read(content)


def test_prediction_matches_columns_by_name(read):
    content = "MASS,note,id, Size\n-2,,007,1.5\n1234.5,odd,é,0.25\n"
    with logs("did not use 'note'"):
        pd.testing.assert_frame_equal(read(content, columns=["size", "mass"]), FRAME)
    with pytest.raises(ValueError, match="lacks 'age'"):
        read(CLEAN, columns=["size", "age"])


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("a;b\n1.234;0,5\n", [1234, 0.5]),
        ("a;b\n1,234;2\n", [1.234, 2]),
        ("a;b\n1.234;0.5\n", [1.234, 0.5]),
        ("a,b\n1.234,true\n", [1.234, 1]),
        ('a,b\n"1,234",0.5\n', [1234, 0.5]),
    ],
)
def test_other_columns_settle_the_decimal_mark(read, content, values):
    assert read(content).iloc[0].tolist() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,x\n\na,red\n", "column 'x': 'red' is not a number.*--ignore x"),
        ("x,label\n1,a\n2,a\n", "column 'label': 'a' is not a number, nor likely a feature"),
        ("item,x,y\na,1,2\nSource: us,,\n", "row 3: every feature is missing"),
        ('item,x\n"a\nb",1\nc,1..2\n', "row 4, column 'x': '1..2' is not a number"),
        ("item,x\na,1\nb,\n", "row 3, column 'x': the value is missing"),
        ("item,x\na,1\nb,NA\n", "row 3, column 'x': the value is missing"),
        ("item,x\na,1\nb,inf\n", "row 3, column 'x': the value is infinite"),
        ("item,x\na,1\n\na,2\n", "row 4, column 'item': item 'a' is also in row 2"),
        ("item,x\na,1\n,2\n", "row 3, column 'item': no item id"),
        ('item,x\na,"1,234"\n', "row 2, column 'x': '1,234' could have a decimal mark"),
        ("item;x\na;1.234\n", "row 2, column 'x': '1.234' could have a decimal mark"),
        ("x\ty\n1.234\t0,5\n", "row 2, column 'x': '1.234' could have a decimal mark"),
        ("item;x\na;1,5\nb;2.5\nc;3,5\n", "row 3, column 'x'.*another decimal mark"),
        ("item,x\na,1\nb,2,5\nc,3\n", "row 3: column 3 holds '5' but has no name"),
        ('item,x\na,1\n"b,2\nc,3\n', "row 3: cannot be split"),
        ("x\n1,5\n2,5\n", "row 2: expected column names"),
        ("item,x,x\na,1,2\n", "column 'x': two columns"),
        ("item,id,x\na,1,2\n", "--item-column"),
        ('{"x": 1}\n{"x": \n', "row 2: not valid JSON"),
        ('// export\n{"x": 1}\n', "row 1: not valid JSON"),
        ("item,x\n", "no rows"),
        ("item\na\n", "no feature columns"),
        ("", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "not a readable table"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be read as gzip"),
        (FRAME.to_parquet()[:200], "cannot be read as Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_errors_name_the_place(read, content, message):
    with pytest.raises(ValueError, match=rf"f\.csv.*{message}") as error:
        read(content)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("extra", [[], [""], [",,"], ['"two', 'lines",0,0'], ["  "]])
def test_long_files_keep_their_values_and_row_numbers(read, extra, newline):
    lines = ["", "item,x,y", *(f"{n:03},{n / 7},1" for n in range(150)), *extra]
    features = read(newline.join(lines))
    assert features["x"].tolist()[:150] == [n / 7 for n in range(150)]
    assert features.index[7] == "007"
    with pytest.raises(ValueError, match=f"row {len(lines) + 1}, column 'y'"):
        read(newline.join([*lines, "last,1,?"]))


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot read .*none\.csv"):
        read_features(tmp_path / "none.csv")


@pytest.mark.parametrize("header", ["0", "0,1", "400,410,420"])
def test_numbered_columns_are_not_an_item(read, header):
    row = ",".join(["0.5"] * len(header.split(",")))
    with pytest.warns(UserWarning, match="for the column names"):
        assert len(read("\n".join([header] + [row] * 6))) == 6


def test_a_missing_header_is_reported(read):
    with logs("took row 1 for the first item"):
        assert len(read("0.5,1\n2,3\n")) == 2


def test_categories_stay_text_and_gaps_are_nan(read):
    features = read("item;job;x\na;cook;1,5\nb;NA;2\nc;cook;\n")
    assert features["job"].fillna("-").tolist() == ["cook", "-", "cook"]
    np.testing.assert_array_equal(features["x"], [1.5, 2, np.nan])


def test_a_semicolon_in_one_column_of_texts_is_no_delimiter(tmp_path):
    texts = ["Fine", "Long; dull", "Yes, very", "No", "a|b", "So; so", "End"]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "f", index=False)
    assert read_table(tmp_path / "f").frame["text"].tolist() == texts


def test_a_table_below_a_long_preamble_is_no_column_of_texts(read):
    with logs("6 of 7 rows: a title"):
        features = read("Survey\nBy us; 2024\nOne\nTwo\nThree\nFour\n\nitem;x\na;1\n")
    assert features.to_dict() == {"x": {"a": 1}}


@pytest.mark.parametrize("last_row", ["Total,4,", "Mean,2,25.1"])
def test_a_row_that_sums_up_the_others_is_no_item(read, last_row):
    with pytest.raises(ValueError, match=r"row 4: .* sums up the rows above it"):
        read(f"item,size,mass\na,1,20\nb,3,30.25\n{last_row}\n")
    with pytest.warns(UserWarning, match="took 'Total' in row 4 for an item"):
        assert len(read("item,size,mass\na,1,20\nb,3,30\nTotal,7,9\n")) == 3
