import csv
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdimred._io import tables
from skdimred._io.tables import escape_cell, read_table, write_table

CLEAN = "id,label,snr\n0012345678,Zähne,7.5\n12e4567890,Koi Fish,1234.25\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read_content(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read_content


FILE_VARIANTS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "pipes": CLEAN.replace(",", "|"),
    "windows": SEMICOLONS.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Glitches, by hand\n\n" + SEMICOLONS,
    "padded title": "Glitches,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n,,\n  \n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "padding": CLEAN.replace("Fish", "Fish\0"),
    "decomposed": CLEAN.replace("ä", "a\N{COMBINING DIAERESIS}"),
    "thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands points": SEMICOLONS.replace("1234,", "1.234,"),
}


@pytest.mark.parametrize("key", [(), ["ID"]])
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_all_file_variants_give_equal_tables(read_content, variant, key):
    table = read_content(FILE_VARIANTS[variant], key=key)
    assert list(table.cells) == ["id", "label", "snr"]
    assert list(table.cells["id"]) == ["0012345678", "12e4567890"]
    assert list(table.cells["label"]) == ["Zähne", "Koi Fish"]
    assert table.parse_numbers(["snr"]).tolist() == [[7.5], [1234.25]]


def test_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Glitches"], [], ["id", "snr"], ["0012345678", 1.234], [1234567890, "=1+1"]]:
        book.active.append(row)
    book.save(tmp_path / "book.XLSX")
    table = read_table(tmp_path / "book.XLSX")
    assert table.cells["id"].to_dict() == {4: "0012345678", 5: "1234567890"}
    np.testing.assert_array_equal(table.parse_numbers(["snr"]), [[1.234], [np.nan]])

    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "book.XLSX").read_bytes()[:900])
    with pytest.raises(ValueError, match=r"cut\.xlsx is corrupt"):
        read_table(tmp_path / "cut.xlsx")


def test_data_frame_indexed_by_id():
    frame = pd.DataFrame({"label": ["Blip", None]}, index=pd.Index(["a", "b"], name="id"))
    assert read_table(frame, key=["id"]).cells.to_numpy().tolist() == [["a", "Blip"], ["b", ""]]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("1.5,2\n3,4\n", ["column 1", "column 2"]),
        ("0,1\n1.5,2\n3,4\n", ["0", "1"]),
        (",a\n0,2\n1,4\n", ["column 1", "a"]),
        ("1.5,,2\n3,4,5\n", ["column 1", "column 2", "column 3"]),
        ("1.5,2,a\n3,4,a\n", ["column 1", "column 2", "column 3"]),
        ("snr,400\n1,2\n3,4\n", ["snr", "400"]),
        ("400,410,420\n.1,.2,.3\n.2,.3,.4\n", ["400", "410", "420"]),
        ('"a"\t"b"\n"1"\t7.5\t3\n"2"\t8.5\t4\n', ["column 1", "a", "b"]),
        ("Title\nsnr,snr_2\n1,\n3,4\n", ["snr", "snr_2"]),
    ],
)
def test_header_detection(read_content, content, columns):
    cells = read_content(content).cells
    assert list(cells) == columns
    assert len(cells) == 2


def test_find_column_ignores_case_and_spacing(read_content):
    table = read_content("ML Label,GPStime\nBlip,1\n")
    assert table.find_column(["label", "gps_time", "ml_label"]) == "GPStime"
    assert table.find_column(["id"]) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4 has 3 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2 is the first full row"),
        ('a,b\n1,"2\n3,4\n', "quotes on line 2"),
        ("a,b\nx,2\nTotal,2\n", r"line 3 \('Total'\) is a summary row"),
        ("a,b\nx,2\nAverage,2\nMax,2\n", r"line 3 \('Average'\) is a summary row"),
        ("a,b\n1,2\n\n3,#DIV/0!\n", r"'#DIV/0!' \(line 4, column 'b'\) is not a number"),
        ("a;b\n1,5;2.5\n", "mixes decimal marks"),
        ("a;b\n1,234;2\n", "could be 1234 or 1.234"),
        ("a;b\n1.234;2\n", "could be 1.234 or 1234"),
        (CLEAN.encode("utf-16")[:-1], "CSV UTF-8"),
    ],
)
def test_invalid_tables_raise(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content).parse_numbers(["a", "b"])


def test_other_cells_or_delimiter_resolve_decimal_separator(read_content):
    assert read_content("a;b\n1,234;0,5\n").parse_numbers(["a", "b"]).tolist() == [[1.234, 0.5]]
    assert read_content("a,b\n1.234,2\n").parse_numbers(["a"]).tolist() == [[1.234]]


def test_missing_key_and_size_limit(read_content, monkeypatch):
    with pytest.raises(ValueError, match=r"needs a column named 'name'.*id, label"):
        read_content(CLEAN, key=["name"])
    monkeypatch.setattr(tables.reading, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="over the limit"):
        read_content(CLEAN)


@given(
    st.lists(st.tuples(st.floats(), st.floats()), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (";", ".")]),
)
def test_numbers_round_trip(read_content, rows, separators):
    delimiter, decimal = separators
    lines = [delimiter.join(f"{x:.17e}".replace(".", decimal) for x in row) for row in rows]
    table = read_content("\n".join([f"a{delimiter}b", *lines]))
    np.testing.assert_array_equal(table.parse_numbers(["a", "b"]), rows)


@given(
    st.lists(st.text('abZ09 ,;"=éµ中✅\\', max_size=8).map(str.strip), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_text_round_trip(read_content, labels, delimiter):
    text = io.StringIO()
    rows = [("id", "label"), *((f"00{row}", label) for row, label in enumerate(labels))]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    assert list(read_content(text.getvalue(), key=["id"]).cells["label"]) == labels


@given(st.binary(max_size=40) | st.text('a1,;."\n\0\t', max_size=40))
def test_arbitrary_bytes_parse_or_raise_value_error(read_content, content):
    try:
        outcome = read_content(content).name
    except ValueError as error:
        outcome = str(error)
    assert "table.csv" in outcome


@pytest.mark.parametrize(
    "text",
    ["0012345678", "12e4567890", "1243436731.921880007", "123456789012", "1/2", "Mar1", "TRUE",
     "=cmd", "+1", "-x", "@sum", "\t=cmd", "'=cmd"],
)  # fmt: skip
def test_convertible_text_is_escaped(text):
    assert escape_cell(text) == "'" + text


def test_ordinary_text_and_numbers_are_not_escaped(tmp_path):
    frame = pd.DataFrame(
        {"id": ["uQOcvAIECv", "17", "007"], "=a": ["1080Lines", "'tis", None], "x": [-1.5, 0, 2]}
    )
    write_table(frame, tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text(encoding="utf-8-sig").splitlines()
    assert lines == ["id,'=a,x", "uQOcvAIECv,1080Lines,-1.5", "17,'tis,0.0", "'007,,2.0"]
    assert frame["id"][2] == "007"


TEXT = st.text("a01e.,;'\"=-@ é", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5))
def test_write_table_round_trip(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(pd.DataFrame(rows, columns=["id", "label"]), path)
    assert list(read_table(path, key=["id"]).cells.itertuples(index=False)) == rows


def test_point_is_decimal_in_tab_separated_files(read_content):
    assert read_content("a\tb\n32.246\t40.137\n").parse_numbers(["a"]).tolist() == [[32.246]]


def test_percentages_and_booleans_are_numbers(read_content):
    table = read_content("a;b\n12,5 %;True\n-40%;FALSE\n")
    assert table.parse_numbers(["a", "b"]).tolist() == [[0.125, 1], [-0.4, 0]]


def test_repeated_summary_word_is_a_category(read_content):
    assert len(read_content("rating,a\naverage,1\ngood,2\naverage,3\n").cells) == 3


def test_gzip_is_read_within_the_size_limit(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv.gz").write_bytes(content := gzip.compress(CLEAN.encode("cp1252")))
    assert list(read_table(path).cells["label"]) == ["Zähne", "Koi Fish"]
    path.write_bytes(content[:-12])
    with pytest.raises(ValueError, match=r"t\.csv\.gz is truncated"):
        read_table(path)
    path.write_bytes(gzip.compress(b"1\n" * 10_000))
    monkeypatch.setattr(tables.reading, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="over the limit"):
        read_table(path)


@pytest.mark.parametrize("key", [(), ["id"]])
def test_first_sheet_with_data_is_read_and_larger_ones_are_noted(tmp_path, key):
    book = openpyxl.Workbook()
    book.active.append(["Exported in", 2024])
    for title, n_rows in ("small", 2), ("large", 3):
        sheet = book.create_sheet(title)
        for row in [["id", "snr"], *([f"a{i}", 7.5] for i in range(n_rows))]:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx", key=key)
    assert list(table.cells["id"]) == ["a0", "a1"]
    assert "'large' has more rows" in table.notes[0]


@pytest.mark.parametrize(
    "content",
    ['a;b\n-869,25;q é|a\n-3,5;"q\'\'""z"\n', "a (Hz, peak)|b (s, total)\n-869,25|1,5\n-3,5|2,5\n"],
)
def test_decimal_comma_is_not_the_delimiter(read_content, content):
    table = read_content(content)
    assert table.parse_numbers(table.cells.columns[:1]).tolist() == [[-869.25], [-3.5]]
