"""The database: its JSON, and trials that have been damaged."""

import math
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

import emlab as em
from emlab.cli import app
from emlab.study.errors import StudyError
from emlab.study.results import load_details, load_info
from tests.report.stores import fit, store, trial
from tests.study.toys import config


def execute(folder, sql, *values):
    with closing(sqlite3.connect(folder / "results.sqlite")) as db, db:
        return db.execute(sql, values).fetchall()


def test_sqlite_reads_infinities_and_nan_and_they_come_back(tmp_path):
    message = 'NaN, "-Infinity" \\'
    values = {"heldout_log_likelihood": -math.inf, "largest_fall": math.nan, "message": message}
    row = fit("native", **values) | {"trace": [-math.inf, math.nan, math.inf]}
    store(tmp_path, [row], config={"dof": math.inf})
    columns = ", ".join(f"json_extract(measures, '$.{name}')" for name in values)
    assert execute(tmp_path, f"SELECT {columns} FROM trials") == [(-math.inf, None, message)]
    assert execute(tmp_path, "SELECT json_extract(info, '$.config.dof') FROM runs") == [(math.inf,)]
    np.testing.assert_equal(em.load_results(tmp_path).iloc[0][list(values)].to_dict(), values)
    np.testing.assert_equal(dict(load_details(tmp_path))["0"].trace, row["trace"])


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("run", 99),
        ("status", "failed"),
        ("labels", "{}"),
        ("measures", '{"status": "ok", "sec'),
        ("measures", "[]"),
        ("measures", '{"status": "ok", "seconds": "soon"}'),
        pytest.param("measures", f'{{"status": "ok", "n_iter": {10**400}}}', id="huge count"),
        ("measures", b"\xff\xfe\x00"),
        ("details", b""),
        ("details", "text"),
        ("details", zlib.compress(b'{"trace": 3}')),
    ],
)
def test_a_damaged_trial_is_named_and_the_rest_are_read(tmp_path, column, value):
    store(tmp_path, [fit("native", replicate) for replicate in range(3)])
    execute(tmp_path, f"UPDATE trials SET {column} = ? WHERE key = '1'", value)
    with pytest.warns(UserWarning, match=rf"counts; native; replicate 1\) .* its {column} column"):
        assert em.load_results(tmp_path)["replicate"].tolist() == [0, 2]
        assert [key for key, _ in load_details(tmp_path)] == ["0", "2"]


def test_a_damaged_schema_gets_one_message(tmp_path):
    path = store(tmp_path, [fit("native")]) / "results.sqlite"
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE plan", b"CREATE \xffABLE plan"))
    with pytest.raises(StudyError, match="It is damaged or is not a study"):
        em.load_results(tmp_path)


def test_the_report_command_names_it_once(tmp_path):
    store(tmp_path, [trial("native", replicate, status="failed") for replicate in range(2)])
    execute(tmp_path, "UPDATE trials SET details = x'00' WHERE key = '1'")
    result = CliRunner().invoke(app, ["report", str(tmp_path)])
    assert (result.exit_code, result.output.count("replicate 1) is damaged")) == (0, 1)


def test_a_run_replaces_the_damaged_trial_alone(tmp_path, no_workers):
    study = config(replicates=2)
    first = em.run_study(study, tmp_path)
    execute(tmp_path, "UPDATE trials SET measures = CAST(x'ff7b' AS TEXT) WHERE rowid = 2")
    execute(tmp_path, "UPDATE runs SET info = ''")
    with pytest.raises(StudyError, match=r"description .* is damaged"):
        load_info(tmp_path)
    again = em.run_study(study, tmp_path)
    assert again["log_likelihood"].tolist() == first["log_likelihood"].tolist()
    assert (again["seconds"] == first["seconds"]).tolist() == [True, False]


def test_further_axes_and_own_measures_are_columns(tmp_path):
    rows = [
        fit("native", 0, axes={"stay": 5, "shape": "=flat"}, metrics={"dwell": 0.5}),
        fit("native", 1, axes={"stay": 20}, metrics={"dwell": math.nan, "calls": 7.0}),
    ]
    store(tmp_path, rows)
    table = em.load_results(tmp_path)
    assert table.attrs == {"axis_names": ["stay", "shape"], "metric_names": ["dwell", "calls"]}
    assert table["stay"].tolist() == [5, 20]
    np.testing.assert_equal(table[["dwell", "calls"]].to_numpy(), [[0.5, np.nan], [np.nan, 7]])
