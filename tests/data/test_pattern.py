import pytest

from octdl.data.labels.source import Source
from octdl.data.labels.table import read_label_table
from octdl.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(pattern, paths, sheet=None, **options):
        for path in paths:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).touch()
        if sheet:
            (tmp_path / "sites.csv").write_text(sheet, encoding="utf-8")
        return read_label_table(
            Source.of(tmp_path, pattern, sheet and tmp_path / "sites.csv"), **options
        )

    return read


@pytest.mark.parametrize(
    ("pattern", "file", "path"),
    [
        ("{label}/{patient}/*.png", "Tumour/P1/x.PNG", None),
        ("'.\\{Label}\\{patient}\\*.png'", "Tumour/P1/x.png", None),
        ("{label}-{patient}-*.jpeg", "Tumour-P1-2-b.jpeg", None),
        ("**/*_{patient} (?) {label}.tif", "a/b/x_y_P1 (3) Tumour.tif", None),
        ("{patient}/{patient}_{label}", "P1/p1_Tumour/0.png", "P1/p1_Tumour"),
    ],
)
def test_names_become_columns(read, pattern, file, path):
    table = read(pattern, [file, "stray.png", "notes.txt", ".hidden.png"])
    assert table.rows[["path", "label", "patient"]].to_numpy().tolist() == [
        [path or file, "Tumour", "P1"]
    ]
    assert [path for path, _ in table.unmatched] == ["stray.png"]


def test_a_sheet_of_sites_is_joined_and_both_sides_list_their_strays(read):
    files = ["007/Caecum/1.oct", "007/Caecum/2.oct", "007/rectum/1.oct", "8/rectum/1.oct"]
    sheet = (
        "Histology\nID;Area;Label;Age\n7;caecum ;tumour;61\n8;Rectum;normal;40\n9;rectum;normal;3\n"
    )
    table = read("{patient}/{area}/*.oct", files, sheet, columns={"patient": "ID"})
    assert table.rows[["patient", "label"]].to_numpy().tolist() == [["007", "tumour"]] * 2 + [
        ["8", "normal"]
    ]
    assert table.other_columns["Age"].tolist() == ["61", "61", "40"]
    assert table.unmatched == [
        ("007/rectum/1.oct", "No row of the sheet matches the file."),
        ("", "No scan matches row 5 of the sheet."),
    ]


@pytest.mark.parametrize(
    ("pattern", "sheet", "message"),
    [
        ("{label}/*.png", None, r"(?s)no \{patient\}.*data\.columns\.patient.*split\.by=volume"),
        ("{label}/{patient}/*.png", None, "No scan .* One is a/1.png"),
        ("{label/*.png", None, "stray brace"),
        (
            "{patient}/*.png",
            "patient,label\na,x\nA,y",
            r"(?s)one row for each patient.*row 2.*row 3",
        ),
        ("{patient}/*.png", "who,label\na,x", "no column that --pattern names"),
        ("{patient}/*.png", "patient,label\nb,x", "No scan matches a row"),
    ],
)
def test_mistakes_name_their_cause(read, pattern, sheet, message):
    with pytest.raises(InputError, match=message):
        read(pattern, ["a/1.png"], sheet)


def test_no_file_name_hides_a_patient(read):
    names = ["volumes.csv", "inspect.html", "study.json"]
    files = [f"a/P{n}/{name}" for n, other in enumerate(names) for name in (other, "1.png")]
    assert read("{label}/{patient}/*.png", files).rows["patient"].tolist() == ["P0", "P1", "P2"]
