"""Covariates from files as people save them."""

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab.data.design import Design

EXPECTED = [[1, 12.5, 0], [1, -3, 1], [1, 1200.25, 0]]


def matrix(tmp_path, text, formula="~ temp + site", **options):
    (path := tmp_path / "d.csv").write_text(text, "utf-8")
    data = em.read_data(path, "y", **options)
    return data.in_given_order(Design.of(formula, data).matrix(data)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "y,temp,site\n1,12.5,a\n2,-3,b\n3,1200.25,a\n",
        "y;Temp;SITE\n1;12,5;a\n2;-3; b \n3;1.200,25;a\n",
        "y,temp,site\n1,12.5 °C,é\n2,−3 °C,ü\n3,1200.25 °C,e\u0301\n",
        "y;temp;site\n1;12,5 km/h;no\n2;-3 km/h;yes\n3;1200,25km/h;no\n",
        'y,temp,site\n1,$12.50,FALSE\n2,($3.00),TRUE\n3,"$1,200.25",FALSE\n',
        "y,temp,site,note,note,n\n1,12.5,0,x,,1.234\n2,-3,1.0,,X,?\n3,1200.25,0,X,,\n",
    ],
)
def test_forms_of_the_same_covariates(tmp_path, text):
    assert matrix(tmp_path, text) == EXPECTED


@pytest.mark.parametrize("ending", ["xlsx", "parquet"])
def test_workbooks_and_frames(tmp_path, ending):
    frame = pd.DataFrame({"y": [1, 2, 3], "temp": [12.5, -3, 1200.25], "site": ["a", "b", "a"]})
    save = frame.to_excel if ending == "xlsx" else frame.to_parquet
    save(tmp_path / f"d.{ending}", index=False)
    data = em.read_data(tmp_path / f"d.{ending}", "y")
    np.testing.assert_array_equal(Design.of("temp + site", data).matrix(data), EXPECTED)


@pytest.mark.filterwarnings("ignore:.*not all adjacent")
def test_the_sequence_and_the_time_can_be_covariates(tmp_path):
    text = "y,temp,site\n1,12.5,a\n2,-3,b\n3,1200.25,a\n"
    assert matrix(tmp_path, text, sequence="site", time="temp") == EXPECTED
    with pytest.raises(ValueError, match="line 3, column 'temp': '-3' cannot be used"):
        matrix(tmp_path, text, "~ log(temp)", sequence="site")


@pytest.mark.parametrize(
    ("temp", "site", "message"),
    [
        ("1||3", "a|b|a", "line 3, column 'temp': the empty cell is a missing covariate"),
        ("1|2|-999", "a|b|a", "line 4, column 'temp': '-999' is a missing covariate"),
        ("1|2|3", "a|NA|b", "line 3, column 'site': 'NA' is a missing covariate"),
        ("1|?|3", "a|b|a", r"line 3, column 'temp': '\?' is not a number.*inside C\(\)"),
        ("1.234|987|5", "a|b|a", "line 2, column 'temp': '1.234' is ambiguous"),
        ("5%|0.05|6%", "a|b|a", "line 3, column 'temp': '0.05' is not in the unit"),
        ("1|2|3", "north|b|North", "line 4, column 'site': 'North' is nearly the same.*alike$"),
    ],
)
def test_a_fault_is_named_by_its_line_only_if_the_formula_reads_it(tmp_path, temp, site, message):
    rows = zip("123", temp.split("|"), site.split("|"), "456", strict=True)
    text = "y;temp;site;other\n" + "\n".join(map(";".join, rows))
    assert matrix(tmp_path, text, "~ 0 + other", missing="-999") == [[4], [5], [6]]
    with pytest.raises(ValueError, match=message):
        matrix(tmp_path, text, missing="-999")


def test_codes_with_a_word_among_them_are_categories_inside_c(tmp_path):
    text = "y,kids\n1,0\n2,1.0\n3,2+\n4,1\n"
    assert matrix(tmp_path, text, "0 + C(kids)") == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]]


def test_two_columns_of_one_name_are_refused(tmp_path):
    with pytest.raises(ValueError, match="two columns are named 'x'"):
        matrix(tmp_path, "y,x,x\n1,2,3\n4,5,6\n", "~ x")
