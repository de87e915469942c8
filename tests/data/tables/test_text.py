"""Text tables give the same transitions in any style and encoding, or raise an error with the location."""

import csv
import datetime as dt
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headstart as hs
from headstart.data.tables import row_parsing, text
from headstart.storage import file_errors
from support.toys import assert_same_transitions

OPTIONS = {"time": "Time", "obs": ["T1", "Flow rate"], "action": ["Q1"], "hold": {"T1": 45}}
NAMES = ["Time", "T1", "Flow rate", "Q1"]
START_TIME = dt.datetime(2017, 7, 12, 23, 58)  # the log passes midnight, into a day that cannot be a month
TIMESTAMP_FORMATS = [
    "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S.%f", "%d.%m.%Y %H:%M:%S",
    "%d/%m/%y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S", "%a, %d %B %Y %H:%M:%S +0200", "%b %d, %Y %H:%M:%S",
    "%Y%m%dT%H%M%S", "%Y%m%d%H%M%S", "%H:%M:%S", "%d/%b/%Y:%H:%M:%S +0000", "%a %b %d %H:%M:%S %Y",
    "%y-%m-%d %H:%M:%S", "%M:%S.0",
]  # fmt: skip


def create_frame(seed=0, row_count=25):
    values = np.random.default_rng(seed).uniform([20, -2000, 0], [70, 2000, 100], (row_count, 3)).round(2)
    return pl.DataFrame(np.c_[10.0 * np.arange(row_count), values], NAMES)


def read_text(directory, content, **options):
    (directory / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return hs.read_log(directory / "log.csv", **OPTIONS | options)


TEXT_STYLES = st.fixed_dictionaries(
    {
        "separator": st.sampled_from([",", ";", "\t", "|", ", ", "   "]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
        "number": st.sampled_from(["{}", "{:.2f}", "{:.5E}", "{:+,.2f}"]),
        "stamp": st.sampled_from([None, *TIMESTAMP_FORMATS]),
        "header": st.sampled_from([NAMES, None, ["TIME", "t1 [°C]", "flow_rate (m³/h)", "q1 (%)"]]),
        "title": st.sampled_from([[], ["Heater log, rig 2", ""], ["# exported 2017-07-13", "# by the PLC"]]),
        "footer": st.sampled_from([[], ["EOF"], ["", "25 rows exported"]]),
        **dict.fromkeys(["comma", "units", "trailing", "empty_rows", "quoted"], st.booleans()),
    }
)


def format_table(frame, separator, encoding, line_end, number, stamp, header, title, footer, **switches):
    def format_line(cells):
        needs_quotes = switches["quoted"] or any(separator[0] in cell for cell in cells)
        delimiter = separator[0] if needs_quotes else separator
        return (
            delimiter.join(f'"{cell}"' if needs_quotes else cell for cell in cells)
            + delimiter * switches["trailing"]
        )

    def format_number(value):
        return number.format(value).translate(str.maketrans(".,", ",.") if switches["comma"] else {})

    rows = [*title, *([format_line(header)] if header else [])]
    if header and switches["units"]:
        rows.append(format_line(["s", "°C", "m³/h", "%"]))
    for index, (time, *values) in enumerate(frame.iter_rows()):
        timestamp = (
            (START_TIME + dt.timedelta(seconds=time)).strftime(stamp) if stamp else format_number(time)
        )
        rows.append(format_line([timestamp, *map(format_number, values)]))
        if switches["empty_rows"] and index % 7 == 3:
            rows += ["", format_line([""] * 4)]
    return line_end.join([*rows, *footer, ""]).encode(encoding)


@settings(max_examples=200)
@given(st.integers(0, 99), TEXT_STYLES)
def test_every_text_style_gives_identical_transitions(seed, style):
    with tempfile.TemporaryDirectory() as directory:
        log = read_text(
            Path(directory),
            format_table(create_frame(seed), **style),
            columns=() if style["header"] else NAMES,
        )
    assert_same_transitions(log, hs.read_log(create_frame(seed), **OPTIONS))
    assert (log.source_row_count, log.dropped_row_counts) == (25, {})


def test_frames_parquet_and_workbooks_give_identical_transitions(tmp_path):
    frame = create_frame()
    pandas_frame = frame.to_pandas().assign(
        Time=pd.date_range(START_TIME, periods=25, freq="10s", tz="Europe/Berlin")
    )
    frame.write_parquet(tmp_path / "log[1].parquet")
    workbook = openpyxl.Workbook()
    workbook.active.append(["A cover sheet"])
    sheet = workbook.create_sheet("Data")
    data_rows = [[START_TIME + dt.timedelta(seconds=time), *rest] for time, *rest in frame.iter_rows()]
    for row in (["Heater log"], [], NAMES, ["", "°C", "l/h", "%"], *data_rows, ["Total", 1, 2, 3]):
        sheet.append([None, *row])
    workbook.save(tmp_path / "log.xlsx")
    for source in (
        pandas_frame,
        pandas_frame.set_index("Time"),
        pandas_frame.astype(str),
        *tmp_path.iterdir(),
    ):
        assert_same_transitions(hs.read_log(source, **OPTIONS), hs.read_log(frame, **OPTIONS))


def test_chunk_boundaries_do_not_split_quoted_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(row_parsing, "CHUNK_CHARACTERS", 50)
    frame = create_frame().with_columns(remark=pl.lit("two\nlines, quoted"))
    assert_same_transitions(read_text(tmp_path, frame.write_csv()), hs.read_log(frame, **OPTIONS))


def test_directory_is_read_in_natural_order_with_columns_matched_by_name(tmp_path):
    create_frame(1).write_csv(tmp_path / "run2.csv")
    create_frame(2).select(NAMES[::-1]).write_csv(tmp_path / "run10.TSV", separator="\t")
    (tmp_path / "README.txt").write_text("About the rig")
    log = hs.read_log(tmp_path, **OPTIONS)
    assert_same_transitions(log, hs.read_log([create_frame(1), create_frame(2)], **OPTIONS))
    assert log.episode_count == 2
    assert "'README.txt'" in log.notes[-1]
    create_frame(3).rename({"T1": "T1 [K]"}).write_csv(tmp_path / "run11.csv")
    create_frame(3).rename({"T1": "T1 [°C]"}).write_csv(tmp_path / "run12.csv")
    with pytest.raises(hs.InputError, match="different units"):
        hs.read_log(tmp_path, **OPTIONS)


def test_date_order_is_inferred_from_all_files(tmp_path):
    def write_day_file(date):
        (tmp_path / f"{date}.csv").write_text(
            f"Time,T1,Flow rate,Q1\n{date} 10:00,1,2,3\n{date} 10:01,2,3,4\n"
        )
        return tmp_path / f"{date}.csv"

    with pytest.raises(hs.InputError, match=r"05\.07\.2017.*ambiguous.*--date-order"):
        hs.read_log(write_day_file("05.07.2017"), **OPTIONS)
    assert hs.read_log(write_day_file("05.07.2017"), **OPTIONS, date_order="day").period == 60
    assert (
        "day first"
        in hs.read_log([write_day_file("05.07.2017"), write_day_file("13.07.2017")], **OPTIONS).notes[0]
    )
    with pytest.raises(hs.InputError, match="disagree"):
        hs.read_log([write_day_file("07.14.2017"), write_day_file("13.07.2017")], **OPTIONS)


def test_clock_change_truncates_unless_offsets_are_given(tmp_path):
    timestamps = ["02:58:00+02:00", "02:59:00+02:00", "02:00:00+01:00", "02:01:00+01:00"]
    rows = ["Time,T1,Flow rate,Q1", *(f"2017-10-29T{stamp},{i},1,{i}" for i, stamp in enumerate(timestamps))]
    assert len(read_text(tmp_path, "\n".join(rows))) == 3
    assert len(read_text(tmp_path, "\n".join(rows).replace("+02:00", "").replace("+01:00", ""))) == 2


def test_repeated_header_truncates_and_comment_does_not(tmp_path):
    header, *rows = create_frame().write_csv().splitlines()
    log = read_text(
        tmp_path, "\n".join([header, *rows[:2], "# valve cleaned", *rows[2:4], header, *rows[4:]])
    )
    assert (log.episode_count, len(log)) == (2, 23)
    assert "line 7" in log.notes[0]


HEADER = "Time,T1,Flow rate,Q1\n"
ROWS = "".join(f"{t},20.5,1,{t}\n" for t in range(12))


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        (HEADER + ROWS + "12,2O.5,1,3\n" + ROWS, r"line 14: 'T1'.*'2O\.5'.*--missing"),
        (HEADER + ROWS + "12,20,5,1,3\n", "line 14: .*4 values"),
        ("T1,Flow rate,Q1\n" + ROWS, "3 names.*4 values"),
        ("Time\tT1\tFlow rate\tQ1\n0\t1,250\t1\t1\n1\t1,375\t1\t2\n", "decimals or thousands.*--decimal"),
        ("Time,T1 (in),T1 (out),Flow rate,Q1\n" + ROWS.replace("\n", ",1\n"), r"'T1 \(in\)', 'T1 \(out\)'"),
        (
            HEADER + "2017-02-28 10:00,1,1,1\n2017-02-30 10:00,1,1,2\n",
            "line 3: '2017-02-30 10:00'.*valid timestamp",
        ),
        (HEADER + "0,,1,1\n1,,1,2\n", "'T1' never has a value"),
        (HEADER + "45365.41667,1,1,1\n45365.41736,1,1,2\n", "--time-unit d"),
        (HEADER + ROWS + "Time,Q1,Flow rate,T1\n" + ROWS, "another order"),
        (
            HEADER.replace("\n", ",note\n") + '0,1,1,1,"open\n1,1,1,1,\n2,1,1,1,shut"\n3,1,1,1,\n',
            "unclosed quote",
        ),
        (HEADER, "no rows"),
        ("", "empty"),
        (b"\x1f\x8b\x08\x00\x00\x00\x81\x8d\x00\x00\x90", "not a text table"),
        (np.random.default_rng(0).bytes(20_000), "not a text table"),
        ("x" * 200_000, "a line of over"),
    ],
    ids=range(15),
)
def test_invalid_text_raises_with_location_and_cause(tmp_path, content, pattern):
    with pytest.raises(hs.InputError, match=rf"log\.csv.*{pattern}"):
        read_text(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "options", "expected_obs"),
    [
        ("a,x,u,b\n1,0,1,9\n1,1,2,9\n2,1,9\n1,3,1,9\n1,4,2,9\n1,5", {}, [0, 3]),
        ("x,u\n0,1\n1,2\n#ERR,1\n3,1\n4,2\n#N/A,1\n6,1\n", {"missing": ["#ERR"]}, [0, 3]),
        ("id,x,u\n#1,0,1\n#1,1,2\n#2,3,1\n#2,4,2\n", {"episode": "id"}, [0, 3]),
        ("x,u\nBad,1\n0,1\n1,2\nBad,1\n", {"missing": ["Bad"]}, [0]),
        ("rig,x,u\na,0,1\na,1,2\na,2,1\nTotal,3,4\nMean,1,1.3\n", {}, [0, 1]),
        ("2024-01-01,12:00:00\nt,x,u\n0,0,1\n1,1,2\n2,2,1\n", {}, [0, 1]),
        (",0,1\n0,5.5,1\n1,6.5,2\n2,7.5,1\n", {"obs": "0", "action": "1"}, [5.5, 6.5]),
        ("t,101,102\n0,5,1\n1,6,2\n2,7,1\n", {"obs": "101", "action": "102"}, [5, 6]),
        ('x,u,part\n0,1,3" pipe\n1,2,\n2,1,4" pipe\n3,1,\n', {}, [0, 1, 2]),
    ],
    ids=["short", "hash", "ids", "words", "totals", "dated title", "pandas", "numbered", "inches"],
)
def test_ambiguous_lines_are_classified_correctly(tmp_path, content, options, expected_obs):
    log = read_text(tmp_path, content, **{"obs": "x", "action": "u", "time": None, "hold": {}} | options)
    assert log.obs[:, 0].tolist() == expected_obs
    assert (log.next_obs == log.obs + 1).all()


def test_units_row_sets_time_unit_and_empty_file_is_skipped(tmp_path):
    (tmp_path / "empty.csv").write_text(HEADER)
    (tmp_path / "log.csv").write_text(HEADER + "ms,°C,l/h,%\n" + ROWS, "utf-8")
    log = hs.read_log(tmp_path, **OPTIONS)
    assert log.period == 0.001
    assert "empty.csv" in log.notes[0]


def test_cyrillic_code_page_is_readable_by_column_index(tmp_path):
    content = ("Время;Температура воды;Насос\n" + "0;20;1\n1;21;2\n").encode("cp1251")
    assert len(read_text(tmp_path, content, time="0", obs="1", action="2", hold={})) == 1


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-16-le", "Kühler"),
        ("utf-16-be", "Kühler"),
        ("cp1252", "Flow m³/h"),
        ("cp932", "冷却水の温度、入口"),
    ],
)
def test_column_names_are_decoded_without_a_byte_order_mark(tmp_path, encoding, name):
    content = (HEADER.replace("T1", name) + ROWS).encode(encoding)
    assert len(read_text(tmp_path, content, obs=name, hold={})) == 11


def test_utf_8_with_few_letters_is_preferred_to_cp1252(tmp_path):
    content = "t,Δp,u\n0,-0.05,0\n1,-0.15,1\n2,-0.25,2\n"
    assert len(read_text(tmp_path, content, time="t", obs="Δp", action="u", hold={})) == 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_detected_from_a_sample_with_carriage_returns(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text, "SAMPLE_BYTES", 100)
    content = (HEADER.replace("T1", "Kühler") + ROWS).replace("\n", "\r").encode(encoding)
    assert len(read_text(tmp_path, content, obs="Kühler", hold={})) == 11


def test_empty_episode_ids_are_forward_filled(tmp_path):
    frame = pd.DataFrame({"x": range(6), "u": range(6), "id": [1, None, None, 2, None, None]})
    options = {"obs": "x", "action": "u", "episode": "id", "time": None, "hold": {}}
    unquoted, quoted = frame.to_csv(), frame.to_csv(quoting=csv.QUOTE_ALL)
    logs = [
        read_text(tmp_path, content, **options) for content in (unquoted, quoted, unquoted.replace(",", ", "))
    ]
    for log in (*logs, hs.read_log(frame, **options)):
        assert log.obs[:, 0].tolist() == [0, 1, 3, 4]


def test_workbook_numbers_keep_names_timestamps_and_decimals(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["t", 101, "u"], [202401291259, 1.125, "0,5"], [202401291300, 2.125, "1,5"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "log.xlsx")
    log = hs.read_log(tmp_path / "log.xlsx", obs="101", action="u", time="t", decimal="comma")
    assert (log.period, log.obs.item(), log.action.item()) == (60, 1.125, 0.5)


def test_frame_allows_duplicate_names_and_rejects_invalid_types():
    frame = create_frame().to_pandas().assign(spare=pd.Timedelta(1, "s"))
    assert len(hs.read_log(pd.concat([frame, frame["spare"]], axis=1), **OPTIONS)) == 24
    with pytest.raises(hs.InputError, match=r"'spare'.*not a number"):
        hs.read_log(frame, obs="spare", action="Q1")
    with pytest.raises(hs.InputError, match=r"pandas frame.*Table"):
        hs.read_log(create_frame().to_arrow(), **OPTIONS)


def test_vector_columns_are_expanded():
    frame = pl.LazyFrame({"x": [[1, 2], [3, 4]], "u": [0, 1], "picture": [b"a", b"b"]})
    assert hs.read_log(frame, obs=["x_1", "x_0"], action="u").next_obs.tolist() == [[4, 3]]


def test_decimal_option_resolves_ambiguous_commas(tmp_path):
    content = "Time\tT1\tFlow rate\tQ1\n0\t1,250\t1\t1\n1\t1,375\t1\t2\n"
    assert [
        read_text(tmp_path, content, decimal=separator).obs[0, 0] for separator in ("comma", "point")
    ] == [1.25, 1250]


@pytest.mark.parametrize("name", ["log.csv", "log.xlsx", "log.parquet"])
def test_tables_over_the_size_limit_are_rejected(tmp_path, monkeypatch, name):
    frame = pd.DataFrame(np.zeros((20_000 if "xlsx" not in name else 2000, 4)), columns=NAMES)
    getattr(frame, {"log.csv": "to_csv", "log.xlsx": "to_excel", "log.parquet": "to_parquet"}[name])(
        tmp_path / name
    )
    monkeypatch.setattr(file_errors, "MAX_UNPACKED_BYTES", 200_000)
    with pytest.raises(hs.InputError, match="GiB"):
        hs.read_log(tmp_path / name, **OPTIONS)
