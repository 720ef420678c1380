"""Tables from R, NumPy, spreadsheets and pandas give the values that were written."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import emlab as em
from emlab.cli import app
from emlab.data import formats
from emlab.data.files import read_file
from emlab.data.sheet import Style, TableError

LEVELS = [10.25, -3.5, 1200.75, 0.5]
FRAME = pd.DataFrame({"site": list("aabb"), "level": LEVELS})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text):
    with open("d.csv", "w", encoding="utf-8") as file:
        file.write(text)
    return "d.csv"


def read(text, *columns, time=None, **options):
    style = Style(**options, given_in="command")
    return read_file(write(text), columns or ["level"], time=time, style=style)


def rows(form, mark="."):
    return "".join(form.format(i=i, v=v).replace(".", mark) + "\n" for i, v in enumerate(LEVELS, 1))


FORMS = {
    "R, commas": '"site","level"\n' + rows('"{i}","north",{v}'),
    "R, spaces": '"level" "site"\n' + rows('"{i}" {v} "far north"'),
    "R, one column": '"level"\n' + rows('"{i}" {v}'),
    "R, semicolons": '"n";"level"\n' + rows('"row {i}";7;{v}', ","),
    "R, no quotes": "site\tlevel\n" + rows("{i}\tnorth\t{v}"),
    "aligned": "  day    level\n" + rows("{i:5} {v:8} "),
    "title over spaces": "The water level in metres\nday level\n" + rows("{i} {v}"),
    "NumPy": "# level day\n" + rows("{v} {i}"),
    "long preamble": "# the level, in m; see notes\n" * 1500 + "day,level\n" + rows("{i},{v}"),
    "wide line in the preamble": "unit,level,m,above,sea\nday,level\n" + rows("{i},{v}"),
    "title over one column": "Water level\nlevel\n" + rows("{v}", ","),
    "dollars": "day,level\n" + rows("{i}, ${v}"),
    "accounts": 'day,level\n1,$10.25\n2,($3.50)\n3,"$1,200.75"\n4,$.50\n',
    "euros": "day;level\n" + rows("{i};{v}\u00a0€", ","),
    "percent": "day,level\n" + rows("{i},{v}%"),
    "escaped by emlab": "day,level\n" + rows("{i},{v}%").replace("-", "'-"),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms(name):
    assert read(FORMS[name]).x[:, 0].tolist() == LEVELS


@pytest.mark.parametrize("separator", ";\t|")
@pytest.mark.parametrize("width", [1, 2, 3, 8])
def test_commas_in_every_name_and_number_do_not_separate(separator, width):
    separator = separator if width > 1 else ""
    header = separator.join(f"flow {i}, l/s" for i in range(width))
    text = header + "\n" + rows(separator.join(["{v}"] * width), ",")
    assert read(text, "flow 0, l/s").x[:, 0].tolist() == LEVELS
    if width > 1:
        with pytest.raises(TableError, match="no column 'flow 0'"):
            read(text, "flow 0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("month;level\n01.2015;803\n02.2015;1.494\n", "line 3.*ambiguous"),
        ("version\tlevel\n1.2\t803\n1.3\t1.494\n", "line 3.*ambiguous"),
        ('codes,level\n"1,2",803\n"3,4","1,494"\n', "line 3.*ambiguous"),
        ("share\tlevel\n0,5\t1.803\n0,7\t1.494\n", "line 2.*ambiguous"),
        ("day,level\n1,10,25\n2,11,5\n", "line 2.*every row has one more.*decimal comma"),
        ("day\tlevel\n1\t10.25\t0\n2\t11.5\t1\n", "line 2.*row names"),
        ("day,level\n1,5%\n2,0.05\n", "line 3.*not in the unit of '5%' on line 2"),
        ("day,level\n1,$5\n2,€5\n", "line 3.*not in the unit"),
        ("day,level\n1,5€50\n", "line 2.*not a number"),
        ("day,level\n1,$5\n2,soon\n", "line 3.*not a number"),
    ],
)
def test_doubt_stops_with_its_line(text, message):
    with pytest.raises(TableError, match=message):
        read(text)


def test_only_an_observed_column_shows_anothers_decimal_mark():
    text = "t;share;level\n01.2015;0.5;1.234\n02.2015;1;987\n"
    assert read(text, "level", "share").x[:, 0].tolist() == [1.234, 987]
    with pytest.raises(TableError, match="ambiguous"):
        read(text, time="t")
    assert (
        em.read_data(write("t;n;level\n0.5;1.234;1\n1;987;2\n"), "level").covariates.n[0] == "1.234"
    )


@pytest.mark.parametrize(
    ("text", "column", "options"),
    [
        (rows("{i},{v}"), 2, {}),
        (rows("{i};{v}", ","), 2, {}),
        (rows("  {v:9} {i} "), 1, {}),
        (rows("{v}"), 1, {}),
        (rows("{v}", ","), 1, {"decimal": ","}),
    ],
)
def test_no_header(text, column, options):
    data = em.read_data(write(text), column, header=False, **options)
    assert data.origin.x[:, 0].tolist() == LEVELS


def test_a_first_row_is_never_lost_as_a_header():
    with pytest.raises(TableError, match=r"line 2.*--header if.*--no-header"):
        read(rows("{i},{v}"), "2")
    with pytest.raises(TableError, match=r"line 1.*one number or two"):
        read("10,25\n11,5\n", "1", header=False)
    with pytest.raises(TableError, match="from 1 to 2"):
        read(rows("{i},{v}"), "3", header=False)
    assert read("0,1\n" + rows("{i},{v}"), "1", header=True).x[:, 0].tolist() == LEVELS
    assert read("0,1\n" + rows("{i},{v}"), "0", "1").x[:, 1].tolist() == LEVELS
    assert read("# notes\n" + rows("{i},{v}"), "2", header=False).x[:, 0].tolist() == LEVELS


@pytest.mark.parametrize(
    ("form", "step"),
    [
        ("%d-%b-%Y", "D"),
        ("%d-%b-%y", "D"),
        ("%d%b%Y", "D"),
        ("%m/%d/%Y %I:%M %p", "25h"),
        ("%d.%m.%y %H:%M", "25h"),
        ("%Y-%m-%d %I:%M:%S %p", "25h"),
        ("%A, %B %d, %Y", "D"),
        ("%b-%y", "MS"),
        ("%B %Y", "MS"),
        ("%m.%Y", "MS"),
    ],
)
@pytest.mark.parametrize("case", [str, str.upper])
def test_spreadsheet_dates(form, step, case):
    times = pd.date_range("2014-01-01", periods=40, freq=step)
    text = "t;level\n" + "".join(f"{case(time)};1\n" for time in times.strftime(form))
    np.testing.assert_array_equal(read(text, time="t").times, times.values)


@pytest.mark.parametrize("times", [("Jan-14", "Jan-15"), ("24-01-05", "24-01-06")])
def test_a_year_is_not_guessed_from_a_day(times):
    assert read("t;level\n" + "".join(f"{t};1\n" for t in times), time="t").times is None


@pytest.mark.parametrize(
    "name", ["d.csv.gz", "d.csv.xz", "d.zip", "d.xlsx", "d.parquet", "d.feather"]
)
@pytest.mark.parametrize("decimal", [None, ","])
def test_formats(name, decimal):
    days = pd.date_range("2024-01-01", periods=4)
    frame = FRAME.assign(level=[803, 1.494, np.nan, 1 / 4], day=days)
    if name == "d.xlsx":
        frame.to_excel(name, startrow=2, startcol=1, index=False)
    elif name == "d.parquet":
        frame.set_index("day").to_parquet(name)
    elif name == "d.feather":
        frame.to_feather(name)
    else:
        frame.to_csv(name, decimal=decimal or ".")
    table = read_file(name, ["level"], "site", time="day", style=Style(decimal=decimal))
    np.testing.assert_array_equal(table.x[:, 0], [803, 1.494, np.nan, 0.25])
    np.testing.assert_array_equal(table.times, days.values)
    assert table.lengths.tolist() == [2, 2]


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_a_parquet_row_of_nulls_is_a_step(columns):
    values = [np.nan, 0.1 + 0.2, np.nan, 1e-300]
    pd.DataFrame(dict.fromkeys(columns, values)).to_parquet("d.parquet")
    np.testing.assert_array_equal(read_file("d.parquet", columns).x[:, 0], values)


def test_text_in_a_workbook_has_no_usual_decimal_mark():
    pd.DataFrame({"text": [803, "1.494"], "number": [803, 1.494]}).to_excel("d.xlsx")
    with pytest.raises(TableError, match=r"line 3.*ambiguous"):
        read_file("d.xlsx", ["text", "number"])
    table = read_file("d.xlsx", ["text", "number"], style=Style(decimal=","))
    assert table.x[1].tolist() == [1494, 1.494]


def test_worksheets():
    with pd.ExcelWriter("d.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="empty")
        FRAME.assign(depth=[1, 2, "deep", 4]).to_excel(book, sheet_name="old", startrow=3)
        FRAME.assign(flow=[5, 6, 7, 8]).to_excel(book, sheet_name="new")
    assert read_file("d.xlsx", ["flow"]).x[:, 0].tolist() == [5, 6, 7, 8]
    with pytest.raises(TableError, match=r"'old', 'new' each.*worksheet=\"old\""):
        read_file("d.xlsx", ["level"])
    assert read_file("d.xlsx", ["level"], style=Style(worksheet="new")).x[:, 0].tolist() == LEVELS
    with pytest.raises(TableError, match=r"line 7.*'deep'"):
        read_file("d.xlsx", ["depth"])


@pytest.mark.parametrize("name", ["d.xlsx", "d.parquet", "d.csv.gz"])
def test_a_file_that_is_not_what_its_name_says(name, tmp_path):
    (tmp_path / name).write_text("level\n1\n")
    with pytest.raises(TableError, match="ending of its format"):
        read_file(name, ["level"])


def test_the_limit_holds_for_what_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    (tmp_path / "d.gz").write_bytes(gzip.compress(b"level\n" + b"1\n" * 1000))
    with pytest.raises(TableError, match="unpacks to more"):
        read_file("d.gz", ["level"])


def emlab(line):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 0, result.output


def test_emlab_reads_what_it_wrote():
    write("=s\n" + "\n".join("++-+--@+" * 3))
    emlab("fit d.csv --columns =s --emission categorical --states 1 --out m")
    assert read_file("m/states.csv", ["=s"], symbols=True).alphabets == (("+", "-", "@"),)

    write("a;803\nb;1.494\nc;950\n")
    emlab("fit d.csv --columns 2 --no-header --decimal , --states 1 --out n")
    assert read_file("n/states.csv", ["column2"]).x[:, 0].tolist() == [803, 1494, 950]
    emlab("apply n d.csv --no-header --decimal , --out a")
    assert pd.read_csv("a/states.csv").column2.tolist() == [803, 1494, 950]


def test_a_study_reads_a_file_with_no_header(tmp_path):
    from emlab.study.config import DataTable
    from emlab.study.data import read_data_file

    path = write(rows("{i},{v}"))
    with pytest.raises(TableError, match=r"data\.header = false"):
        read_data_file(DataTable(path=path, columns=["2"]), tmp_path, False)
    file = read_data_file(DataTable(path=path, columns=["2"], header=False), tmp_path, False)
    assert file.x[:, 0].tolist() == LEVELS


@pytest.mark.filterwarnings("ignore:d.xlsx")
def test_a_workbooks_error_is_read_as_in_its_csv():
    pd.DataFrame({"day": [1, 2, 3, 4], "level": [1.5, "#N/A", "#DIV/0!", None]}).to_excel("d.xlsx")
    with pytest.raises(TableError, match="line 4, column 'level': '#DIV/0!' is not a number"):
        em.read_data("d.xlsx", "level")
    values = em.read_data("d.xlsx", "level", missing="#DIV/0!").values
    np.testing.assert_array_equal(values[:, 0], [1.5, np.nan, np.nan, np.nan])


def test_an_error_as_libreoffice_stores_it_is_refused():
    cells = [
        'office:value-type="string"><text:p>level</text:p>',
        'office:value-type="float" office:value="1.5">',
        'office:value-type="string" office:string-value="" calcext:value-type="error">'
        "<text:p>#DIV/0!</text:p>",
    ]
    row = "<table:table-row><table:table-cell {}</table:table-cell></table:table-row>"
    with zipfile.ZipFile("d.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        table = "".join(map(row.format, cells))
        book.writestr("content.xml", f'<table:table table:name="s">{table}</table:table>')
    with pytest.raises(TableError, match="line 3, column 'level': '#DIV/0!' is not a number"):
        em.read_data("d.ods", "level")


@pytest.mark.filterwarnings("error")
def test_a_workbook_with_another_workbooks_ending_is_read(tmp_path):
    FRAME.to_excel("d.xlsx")
    path = (tmp_path / "d.xlsx").rename("d.xls")
    assert em.read_data(path, "level").values[:, 0].tolist() == LEVELS


def test_spaces_between_thousands_show_the_decimal_mark():
    assert read("day;level\n1;1 234,567\n2;803\n").x[:, 0].tolist() == [1234.567, 803]
    with pytest.raises(TableError, match=r"line 3.*write all numbers alike"):
        read("day;level\n1;1.234,5\n2;1 234.567\n")


@pytest.mark.parametrize(
    "form", ["{0.year}Q{0.quarter}", "{0.year}-q{0.quarter}", "Q{0.quarter} {0.year}"]
)
def test_quarters(form):
    times = pd.date_range("1990-04-01", periods=6, freq="QS")
    text = "t;level\n" + "".join(f"{form.format(time)};1\n" for time in times)
    np.testing.assert_array_equal(read(text, time="t").times, times.values)


def test_a_column_of_reads_is_refused_unless_they_are_listed_as_symbols():
    reads = ["ACGTTGCAAC", "GGCATTACGA", "TTGACCAGTA"]
    path = write("id,read\n" + "".join(f"{i},{read}\n" for i, read in enumerate(reads)))
    with pytest.raises(TableError, match=r"line 2, .* could be a sequence of letters"):
        em.read_data(path, "read", symbols=True)
    assert em.read_data(path, "read", symbols={"read": reads}).values["read"].tolist() == reads


@pytest.mark.parametrize("row", ["2            7   ", "2  7 ", " 2.5 7 "])
def test_a_hole_in_aligned_columns_never_shifts_the_next_value(row):
    with pytest.raises(TableError, match=r"line 3: .* has 2 cells but the header has 3"):
        read(f"day  level   n   \n1    1.5     6   \n{row}\n")


@pytest.mark.parametrize("text", ["1,5 2,25\n3,5 4,75\n", "1.5, 2.25\n3.5, 4.75\n"])
def test_commas_and_spaces_are_told_apart_with_no_header(text):
    assert read(text, "1", header=False).x[:, 0].tolist() == [1.5, 3.5]
