import numpy as np
import polars as pl
import pytest

import headstart as hs
from headstart.data.splits import split_log
from headstart.data.tables.modes import find_action_mode
from headstart.dynamics.identification.plant_log import assign_signal_roles, create_recordings
from support.loop_logs import LOOP_OPTIONS, create_loop_frame

OPTIONS = {"time": "t", "obs": ["y"], "action": ["u"]}
FRAME = pl.DataFrame(
    {
        "t": range(12),
        "y": np.arange(12.0),
        "u": np.arange(12.0) % 5,
        "Mode": ["AUTO", " auto ", "CAS", "Auto", "MAN", "MAN", "MAN", *["AUTO"] * 5],
        "Quality": [*["Good"] * 8, "Bad", *["Good"] * 3],
        "Valid": [*[1] * 8, 0, 1, 1, 1],
    }
)
LONG_FRAME = (
    FRAME.rename({"Mode": "TIC.MODE"})
    .unpivot(["y", "u", "TIC.MODE"], index=["t", "Quality"], variable_name="Tag", value_name="Value")
    .sort("t")
)


def get_recordings(log):
    return create_recordings(log, assign_signal_roles(log))


@pytest.mark.parametrize(
    ("where", "expected_rows"),
    [
        ("Mode == 'AUTO'", [0, 7, 8, 9, 10]),
        ("mode in (' auto', 'cas')", [0, 1, 2, 7, 8, 9, 10]),
        ('Quality != "bad"', [0, 1, 2, 3, 4, 5, 6, 9, 10]),
        ("Valid", [0, 1, 2, 3, 4, 5, 6, 9, 10]),
        ("Mode not in ['MAN'] and y < 10 and Valid in (1, 2)", [0, 1, 2]),
    ],
)
def test_where_keeps_transitions_between_selected_rows(where, expected_rows):
    log = hs.read_log(FRAME, **OPTIONS, where=where)
    assert log.obs[:, 0].tolist() == expected_rows
    assert (log.next_obs == log.obs + 1).all()


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (FRAME, {"where": "Mode != 'MAN' and Quality == 'Good'"}),
        (FRAME, {"where": "not (Mode == 'MAN' or Quality == 'Bad')"}),
        (LONG_FRAME, {"where": "TIC.MODE != 'MAN' and Quality == 'Good'", "long": ["Tag", "Value"]}),
    ],
)
def test_identification_gets_excluded_manual_rows_but_not_bad_ones(frame, options):
    log = hs.read_log(frame, **OPTIONS, **options)
    assert log.obs[:, 0].tolist() == [0, 1, 2, 9, 10]
    assert log.dropped_row_counts["excluded by --where"] == (8 if "long" in options else 4)
    recordings = get_recordings(log)
    assert [item.outputs[:, 0].tolist() for item in recordings] == [list(range(7)), [9, 10]]
    assert np.flatnonzero(recordings[0].is_manual).tolist() == [4, 5, 6]


@pytest.mark.parametrize("is_long", [False, True])
def test_values_in_excluded_rows_are_not_parsed(is_long, tmp_path):
    frame, column = (LONG_FRAME, "Value") if is_long else (FRAME, "y")
    cells = pl.when(Quality="Bad").then(pl.lit("I/O Timeout")).otherwise(pl.col(column).cast(pl.String))
    frame.with_columns(cells.alias(column)).write_csv(tmp_path / "log.csv")
    long = ["Tag", "Value"] if is_long else []
    assert len(hs.read_log(tmp_path / "log.csv", **OPTIONS, long=long, where="Quality == 'Good'")) == 9


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"where": "Quality == 'OK'"}, "'OK'.*'Bad', 'Good'"),
        ({"manual": "Mode in ('MAN', 'HAND')"}, "--manual.*'HAND'"),
        ({"where": "Mode == AUTO"}, "--where.*'AUTO'.*quotes"),
        ({"where": "Mode = 'AUTO'"}, "--where.*=="),
        ({"where": "Mode"}, "--where.*'Mode'"),
        ({"where": "y > 100"}, "no row.*y > 100"),
        ({"where": "len('a') == 1"}, "not allowed"),
        ({"reward": "y == 'a'"}, "--reward"),
    ],
)
def test_invalid_condition_is_refused(options, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        hs.read_log(FRAME, **OPTIONS, **options)


def test_recognized_mode_marks_rows_and_keeps_the_content_hash():
    log, plain_log = hs.read_log(FRAME, **OPTIONS), hs.read_log(FRAME.drop("Mode"), **OPTIONS)
    assert np.flatnonzero(log.is_manual).tolist() == [4, 5, 6]
    assert any("'Mode'" in note for note in log.notes)
    assert plain_log.is_manual is None
    assert log.content_hash() == plain_log.content_hash()


def test_manual_option_overrides_the_mode_column_and_survives_conversion(tmp_path):
    log = hs.read_log(FRAME, **OPTIONS, manual="t < 2 or t > 9")
    assert np.flatnonzero(log.is_manual).tolist() == [0, 1, 10]
    assert log.content_hash() != hs.read_log(FRAME, **OPTIONS).content_hash()
    hs.write_log(log, tmp_path / "log.parquet")
    np.testing.assert_array_equal(hs.read_log(tmp_path / "log.parquet").is_manual, log.is_manual)


@pytest.mark.parametrize(
    ("action", "modes", "expected"),
    [
        ("TIC101.OP", ["FIC200.MODE", "TIC101.MODE"], "TIC101.MODE"),
        ("TIC101.OP", ["FIC200.MODE"], None),
        ("OP12", ["Mode1", "Mode12"], "Mode12"),
        ("Q1", ["Controller mode"], "Controller mode"),
    ],
)
def test_mode_column_is_matched_to_its_loop(action, modes, expected):
    assert find_action_mode(action, modes) == expected


def test_held_out_blocks_contain_no_manual_rows():
    log = hs.read_log(create_loop_frame(manual_rows=range(200, 500)), **LOOP_OPTIONS)
    split = split_log(log)
    assert not log.is_manual[split.test_blocks.get_row_indices()].any()
    assert log.is_manual[split.training_blocks.get_row_indices()].sum() == 300


def test_spreadsheet_dates_in_a_long_table_need_a_time_unit():
    frame = LONG_FRAME.with_columns(t=46095.25 + pl.col("t") / 8640)
    with pytest.raises(hs.InputError, match="--time-unit"):
        hs.read_log(frame, **OPTIONS, long=["Tag", "Value"])
