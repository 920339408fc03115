import pytest

from octdl.data.table import positive_class, read_label_table
from octdl.errors import InputError

CLEAN = "path,label,patient\ns/a.png,normal,NA\ns/b.png,tumour,007\ns/c.png,tumour,007\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "s").mkdir()
    for name in "abcd":
        (tmp_path / "s" / f"{name}.png").touch()

    def read(text, columns=None, classes=None, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return read_label_table(tmp_path, columns=columns or {}, classes=classes or {})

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
        "patient,path,label\n007,s/c.png,tumour\nNA,s/a.png,normal\n007,s/b.png,tumour",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read(text).rows[["path", "label", "patient"]].to_numpy().tolist() == [
        ["s/b.png", "tumour", "007"],
        ["s/c.png", "tumour", "007"],
        ["s/a.png", "normal", "NA"],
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
    assert set(table.rows["area"]) == {"normal", "hyperplastic", "tumour"}


def test_titles_as_people_type_them_and_unknown_ones(read):
    header = "path,label,patient,Last Frame,Axial-um,excluded\n"
    table = read(header + 's/a.png,a,P,4,"3,5",\ns/b.png,b,Q,5.0,5E+00,\n')
    assert table.rows[["last_frame", "axial_um"]].to_numpy().tolist() == [[4, 3.5], [5, 5]]
    assert table.unused_columns == ["excluded"]


def test_all_bad_rows_are_listed_at_once(read):
    with pytest.raises(
        InputError, match=r"(?s)row 5: .*gone\.png does not.*row 7: patient is blank"
    ):
        read(CLEAN + "gone.png,normal,P3\n\ns/d.png,normal,\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,label,patient\n", "no row"),
        (CLEAN.replace("patient", "person"), "no column 'patient'.*person"),
        (CLEAN.replace("patient", "patient,Label"), "two columns named label"),
        (CLEAN.replace("normal", "tumour"), "only the class tumour"),
        (CLEAN + "s/d.png,adenoma, low grade,P3", "row 5: it has more cells"),
        (CLEAN + "s/../s/a.png,normal,P3", "row 5: .* is also in row 2"),
        (CLEAN + "s,normal,P3", "also a frame of the folder in row 5"),
        ("path,label,patient,last_frame\ns/a.png,a,P,1.000", "last_frame is '1.000'"),
        ("path,label,patient,first_frame,last_frame\ns/a.png,a,P,3,2", "first_frame is past"),
        ("path,label,patient,split\ns/a.png,a,P,test\ns/b.png,b,Q,", "row 3: split is ''"),
    ],
)
def test_bad_tables_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_another_encoding_is_refused(read):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(CLEAN.replace("tumour", "adénome"), encoding="cp1252")


def test_a_misspelt_label_in_the_classes_is_refused(read):
    with pytest.raises(InputError, match="Did you mean tumour"):
        read(CLEAN, classes={"malignant": ["tumor"]})


@pytest.mark.parametrize(
    ("classes", "wanted", "expected"),
    [(["cancer", "Normal"], None, "cancer"), (["a", "b"], None, "b"), (["a", "b"], "A", "a")],
)
def test_the_disease_class(classes, wanted, expected):
    assert positive_class(classes, wanted) == expected
