import csv
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from octdl.data.labels.source import Source
from octdl.data.labels.spelling import is_ditto, name_key
from octdl.data.labels.table import read_label_table
from octdl.errors import InputError

CLEAN = "path,label,patient\ns/a.png,normal,NB\ns/b.png,tumour,007\ns/c.png,tumour,007\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "s").mkdir()
    for name in "abcd":
        (tmp_path / "s" / f"{name}.png").touch()

    def read(text, columns=None, classes=None, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return read_label_table(Source(tmp_path), columns=columns or {}, classes=classes or {})

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,label,patient", "Path,LABEL,Patient,,"),
        "Colon study, 2026\n\n" + CLEAN.replace("\n", "\n,,\n"),
        "patient,path,label\n007,s/c.png,tumour\nNB,s/a.png,normal\n007,s/b.png,tumour",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read(text).rows[["path", "label", "patient"]].to_numpy().tolist() == [
        ["s/b.png", "tumour", "007"],
        ["s/c.png", "tumour", "007"],
        ["s/a.png", "normal", "NB"],
    ]


def test_spellings_of_one_name_are_merged(read):
    table = read(
        "path,label,patient\ns/a.png,adénome,P01\ns/b.png,Ade\u0301nome ,p01\n"
        "s/c.png,adénome,P01\ns/d.png,normal,P02"
    )
    assert table.classes == ["adénome", "normal"]
    assert set(table.rows["patient"]) == {"P01", "P02"}


def test_pending_and_excluded_rows_are_counted_and_need_no_file(read):
    table = read(CLEAN.replace("patient", "patient,exclude") + "x.png,,P3\ny.png,normal,P4,blurred")
    assert len(table.rows) == 3
    assert table.left_out_counts == {"excluded": 1, "without a label": 1}


def test_columns_are_renamed_and_labels_merged(read):
    text = CLEAN.replace("patient", "Mouse ID") + "s/d.png,hyperplastic,P3"
    table = read(text, {"patient": "mouse id"}, {"benign": ["Normal", "hyperplastic"]})
    assert table.classes == ["benign", "tumour"]
    assert set(table.other_columns["label"]) == {"normal", "hyperplastic", "tumour"}


def test_titles_as_people_type_them_and_unknown_ones(read):
    header = "path,label,patient,Last Frame,Axial-um,excluded\n"
    table = read(header + 's/a.png,a,P,4,"3,5",\ns/b.png,b,Q,5.0,5E+00,\n')
    assert table.rows[["last_frame", "axial_um"]].to_numpy().tolist() == [[4, 3.5], [5, 5]]
    assert table.unused_columns == ["excluded"]


def test_all_bad_rows_are_listed_at_once(read):
    with pytest.raises(
        InputError,
        match=r"(?s)row 5: .*gone\.png does not.*row 7: patient is blank.*row 8: .*also in row 2",
    ):
        read(CLEAN + "gone.png,normal,P3\n\ns/d.png,normal,\ns/a.png,normal,P4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,label,patient\n", "no row"),
        (CLEAN.replace("patient", "person"), "no column 'patient'.*person"),
        (CLEAN.replace("patient", "patient,Label"), "two columns named label"),
        (CLEAN.replace("normal", "#N/A"), "row 2: label is the spreadsheet error"),
        (CLEAN + "s/d.png,adenoma, low grade,P3", "(?s)more cells.*row 5"),
        (CLEAN + "s/../s/a.png,normal,P3", "row 5: .* is also in row 2"),
        (CLEAN + "s,normal,P3", "also a frame of the folder in row 5"),
        ("path,label,patient,last_frame\ns/a.png,a,P,1.000", "last_frame is '1.000'"),
        ("path,label,patient,first_frame,last_frame\ns/a.png,a,P,3,2", "first_frame is past"),
        ("path,label,patient,split\ns/a.png,a,P,test\ns/b.png,b,Q,", "row 3: split is blank"),
    ],
)
def test_bad_tables_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_accents_in_each_encoding_that_excel_writes(read, encoding):
    assert read(CLEAN.replace("tumour", "adénome"), encoding=encoding).classes[0] == "adénome"


def test_paths_as_windows_and_macos_forgive_them(read, tmp_path):
    (tmp_path / "s" / "Ce\u0301cum.png").touch()
    table = read(CLEAN + '"""S\\cécum.PNG""",normal,Z')
    assert Path(table.rows["file"].iloc[-1]).samefile(tmp_path / "s" / "Ce\u0301cum.png")


WORDS = st.text(st.sampled_from(list("aZé癌7 ,;\t\"'=<%")), min_size=1, max_size=6).filter(
    lambda word: word.strip() and not is_ditto(word)
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(WORDS, WORDS), min_size=4, max_size=4),
    st.sampled_from([",", ";", "\t", "xlsx"]),
    st.permutations(range(3)),
    st.integers(0, 3),
)
def test_any_names_read_back_however_the_table_is_saved(read, tmp_path, names, kind, order, gaps):
    names = [(label, f"{patient}{x}") for x, (label, patient) in zip("bcde", names, strict=True)]
    cells = [
        ("Path", "Label", "Patient"),
        *((f"s/{x}.png", *n) for x, n in zip("abcd", names, strict=True)),
    ]
    rows = [["A title, with; marks"]] * (gaps % 2)
    for row in cells:
        rows += [[row[at] for at in order], *[[]] * (gaps // 2)]
    file = tmp_path / ("table.xlsx" if kind == "xlsx" else "table.csv")
    if kind == "xlsx":
        workbook(rows).save(file)
    else:
        with file.open("w", encoding="utf-8", newline="") as handle:
            csv.writer(handle, delimiter=kind).writerows(rows)
    found = read_label_table(Source(file)).rows.sort_values("path")[["label", "patient"]]
    assert found.map(name_key).to_numpy().tolist() == [list(map(name_key, n)) for n in names]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(CLEAN)), st.binary(max_size=8), st.sampled_from(["csv", "xlsx"]))
def test_a_damaged_table_is_read_or_refused_but_never_crashes(read, tmp_path, at, junk, suffix):
    (file := tmp_path / f"t.{suffix}").write_bytes(CLEAN[:at].encode() + junk + CLEAN[at:].encode())
    try:
        assert len(read_label_table(Source(file)).rows) >= 1
    except InputError as error:
        assert file.name in str(error)


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in (cell for row in book.active.iter_rows() for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    return book


def test_a_workbook_with_numbers_merged_cells_and_other_tabs(read, tmp_path):
    header, file = ["path", "label", "patient", "last_frame"], tmp_path / "labels.xlsx"
    book = workbook(
        [[], header, ["s/a.png", "x", 7, 3.0], ["s/b.png", None, 7.5], ["gone", "y", 1]]
    )
    book.active.merge_cells("B3:B4")
    book.create_sheet("Notes", 0).append(["patient"])
    book.save(file)
    with pytest.raises(InputError, match="row 5: "):
        read_label_table(Source(tmp_path))
    book.create_sheet("Old").append(header)
    book.save(file)
    with pytest.raises(InputError, match=r"Old and Sheet.*data\.sheet"):
        read_label_table(Source(file))
    rows = read_label_table(Source(file), sheet="sheet", needs_files=False).rows[1:]
    assert rows[["label", "patient"]].to_numpy().tolist() == [["x", "7"], ["x", "7.5"]]
    book["Sheet"]["XFD1000000"] = 1
    book.save(file)
    with pytest.raises(InputError, match="far below"):
        read_label_table(Source(file))


def test_a_misspelt_label_in_the_classes_is_refused(read):
    with pytest.raises(InputError, match="Did you mean tumour"):
        read(CLEAN, classes={"malignant": ["tumuor"]})
