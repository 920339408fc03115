"""What Excel, pandas and people leave in a cell, in CSV files and in workbooks."""

import csv

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octdl.data.labels.source import Source
from octdl.data.labels.spelling import patient_keys
from octdl.data.labels.table import read_label_table
from octdl.errors import InputError


@pytest.fixture(params=["csv", "xlsx"])
def read(request, tmp_path):
    """Reads a table of two clean rows, and a third with the cells given."""

    def read(classes=None, **cells):
        clean = [("a", "normal", "P1"), ("b", "tumour", "P2"), ("c", "tumour", "P3")]
        rows = [dict(zip(("path", "label", "patient"), row, strict=True)) for row in clean]
        rows[2] |= cells
        lines = [list(rows[2]), *(list(row.values()) for row in rows)]
        file = tmp_path / f"labels.{request.param}"
        if request.param == "xlsx":
            book = openpyxl.Workbook()
            for line in lines:
                book.active.append(line)
            book.save(file)
        else:
            with file.open("w", encoding="utf-8", newline="") as handle:
                csv.writer(handle).writerows(lines)
        return read_label_table(Source(file), classes=classes or {}, needs_files=False)

    return read


def test_ways_to_say_no_exclude_nothing(read):
    for cell in (
        "N",
        "no",
        "No.",
        0,
        0.0,
        "0.0",
        False,
        "FALSE",
        "nan",
        "-",
        "n/a",
        "no, keep",
        " ",
    ):
        assert len(read(exclude=cell).rows) == 3, cell
    for cell in ("Y", "yes", 1, 1.0, True, "x", "motion", "no tissue"):
        assert read(exclude=cell).left_out_counts == {"excluded": 1}, cell


def test_a_placeholder_is_no_class_unless_it_is_named(read):
    undecided = ("pending", "Awaiting histology", "TBD.", "unknown", "?", "not done")
    for cell in (*undecided, "N/A", "NA", "nan", "<NA>", "NULL", "None", "-", "\u200b"):
        table = read(label=cell)
        assert table.classes == ["normal", "tumour"], cell
        assert table.left_out_counts == {"without a label": 1}, cell
    assert "unknown" in read({"unknown": ["unknown"]}, label="unknown").classes


def test_spellings_of_a_label_are_one_class(read):
    for cell in ("Tumor", "tumour.", "TUMOUR\u00a0", "tumour\u200b", "ｔｕｍｏｕｒ"):
        assert len(read(label=cell).classes) == 2, cell


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"patient": "#N/A"}, "patient is the spreadsheet error #N/A"),
        ({"label": "#REF!"}, "label is the spreadsheet error #REF!"),
        ({"exclude": "#VALUE!"}, "exclude is the spreadsheet error"),
        ({"area": "#NAME?"}, "area is the spreadsheet error"),
        ({"patient": "unknown"}, "stands for a missing id"),
        ({"patient": '"'}, "patient is the ditto mark"),
        ({"patient": "As above"}, "patient is the ditto mark"),
        ({"label": "same"}, "label is the ditto mark"),
        ({"patient": "***"}, "stands for a missing id"),
        ({"patient": "nan"}, "stands for a missing id"),
        ({"patient": "1.23457E+11"}, "a spreadsheet has rounded"),
        ({"label": "tumour?"}, "a diagnosis in doubt"),
        ({"label": 0}, "lookup gives for an empty cell"),
    ],
)
def test_an_ambiguous_cell_is_refused_with_its_row(read, cells, message):
    with pytest.raises(InputError, match=f"row 4: .*{message}"):
        read(**cells)


def test_a_formula_without_a_result_is_not_taken_for_a_blank(tmp_path):
    book = openpyxl.Workbook()
    for row in (["path", "label", "patient"], ["a", "normal", "P1"], ["b", "=B2", "P2"]):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="row 3: label is a formula without a result"):
        read_label_table(Source(tmp_path), needs_files=False)


def read_text(folder, text):
    (folder / "labels.csv").write_text(text, encoding="utf-8")
    return read_label_table(Source(folder), needs_files=False)


def test_a_test_row_that_awaits_its_label_keeps_its_patient_out_of_training(tmp_path):
    text = "path,label,patient,split\na,x,P1,train\nb,y,P2,test\nc,pending,p-1,Test\n"
    with pytest.raises(InputError, match=r"(?s)no label yet.*row 2"):
        read_text(tmp_path, text)
    assert len(read_text(tmp_path, text.replace("p-1", "P2")).rows) == 2


def test_numbers_are_one_class_however_they_are_formatted(tmp_path):
    labels = ["0", "0", "0.0", "1", "1", "1.0", "01", "1.00"]
    rows = "".join(f"{n}.png,{label},P{n}\n" for n, label in enumerate(labels))
    assert read_text(tmp_path, f"path,label,patient\n{rows}").classes == ["0", "1"]


@given(st.integers(0, 5), st.integers(0, 6))
def test_an_unclosed_quote_never_swallows_a_row(tmp_path_factory, opened, inch_mark):
    notes = [""] * 7
    notes[inch_mark], notes[opened] = 'lesion of 2"', '"blurred'
    rows = "".join(f"{n}.png,{'ab'[n % 2]},P{n},{note}\n" for n, note in enumerate(notes))
    with pytest.raises(InputError, match=f"Row {opened + 2} .*quotation mark"):
        read_text(tmp_path_factory.mktemp("table"), f"path,label,patient,note\n{rows}")


def test_a_note_may_have_several_lines_and_a_header_may_be_repeated(tmp_path):
    header = "path,label,patient,note\n"
    text = f'{header}a.png,x,P1,"blurred, a little\nbut usable, yes"\n{header}b.png,y,P2,\n'
    assert read_text(tmp_path, text).classes == ["x", "y"]


@pytest.mark.parametrize(
    "ids",
    [
        ["7", "7.0", "007", "7,0"],
        ["P001", "P-001", "P 001", "p_1", "P.01"],
        ["123-456", "123456", "123 456"],
        ["Müller", "MULLER"],
        ["2021-003", "2021-3", "2021003"],
        ["O'Neil", "ONeil", "o neil"],
    ],
)
def test_spellings_of_an_id_are_one_patient(ids):
    assert len(set(patient_keys(ids).values())) == 1


def test_ids_that_differ_stay_apart():
    ids = [
        "1-12",
        "11-2",
        "112",
        "7",
        "70",
        "7.5",
        "7.1",
        "7.10",
        "P1",
        "Q1",
        "P1a",
        "张三",
        "李四",
    ]
    assert len(set(patient_keys(ids).values())) == len(ids)


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["", "-", " ", "_0", "00"]))))
def test_patients_are_as_many_as_their_numbers(spelt):
    keys = patient_keys(f"P{gap}{number}" for number, gap in spelt)
    assert len(set(keys.values())) == len({number for number, _ in spelt})
