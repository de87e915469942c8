"""A kill, a full or read-only disk, a concurrent run or a damaged file gives one error and loses no data."""

import errno
import json
import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest

import headstart as hs
from headstart.data.formats import metadata
from headstart.storage import archive
from headstart.storage.run_directory import CHECKPOINT_FILE, POLICY_FILE
from support.runs import FORMAT_1_DIRECTORY

LOG_PATH, BATH_FLAGS = FORMAT_1_DIRECTORY / "log.parquet", ("--env", "headstart/Bath-v0")
RESUME_FLAGS = {  # by stored run
    "bc": ("--data", LOG_PATH, "--updates", 60),
    "online/td3": ("--steps", 106, "--updates", 1),
    "planning/cmax-pp": ("--max-steps", 26),
}
WRITING_COMMANDS = [
    ("convert", LOG_PATH, "--out", "log.parquet"),
    ("convert", LOG_PATH, "--out", "log"),
    ("collect", "random", *BATH_FLAGS, "--steps", 50, "--out", "log.parquet"),
    ("compare", FORMAT_1_DIRECTORY / "planning/cmax-pp", "--report", "page.html"),
]


@pytest.fixture(autouse=True)
def enter_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_failing_cli(run_cli):
    """Return a function that asserts that a command fails and changes no file, and returns its one error."""

    def run_command(*arguments):
        expected_files = read_all_files()
        status, _, stderr = run_cli(*arguments)
        (line,) = (line for line in stderr.splitlines() if "━" not in line)  # without progress bars
        assert (status > 0, read_all_files()) == (True, expected_files)
        return line

    return run_command


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != "lock"}


def copy_stored_run(name):
    """Copy it to ./run, and return the arguments that resume it."""
    shutil.copytree(FORMAT_1_DIRECTORY / name, "run")
    return "train", "--config", FORMAT_1_DIRECTORY / name / "config.toml", *RESUME_FLAGS[name], "--out", "run"


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_killed_run_resumes_to_the_uninterrupted_result(run_cli, tmp_path):
    benchmark = runpy.run_path(Path(__file__).parents[2] / "benchmarks/faults.py")
    config_path = FORMAT_1_DIRECTORY / "bc/config.toml"
    arguments = "train", "--config", config_path, "--data", LOG_PATH, "--updates", 2000, "--every", 50
    assert run_cli(*arguments, "--out", "uninterrupted")[0] == 0
    for kill_point in ("first write", "training"):
        pattern, _, delay = benchmark["KILL_POINTS"][kill_point]
        command = benchmark["build_command"](*arguments, "--out", "killed")
        assert benchmark["run_and_kill"](command, tmp_path / "killed", pattern, delay)
    Path("killed/.experience.parquet.draft").write_bytes(b"partial")  # no later write replaces this one
    assert run_cli(*arguments, "--out", "killed")[0] == 0
    snapshot_run = benchmark["snapshot_run"]
    assert snapshot_run(tmp_path / "killed") == snapshot_run(tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    ("run_name", "file_names"),
    [
        ("bc", ["config.toml", CHECKPOINT_FILE, "metrics.csv", POLICY_FILE, "policy.onnx"]),
        ("online/td3", [CHECKPOINT_FILE]),
        ("planning/cmax-pp", [CHECKPOINT_FILE, POLICY_FILE]),
    ],
)
def test_full_disk_keeps_the_previous_policy_and_the_run_resumes(run_name, file_names, run_cli, monkeypatch):
    arguments = copy_stored_run(run_name)
    policy_files = {path: path.read_bytes() for path in Path("run").glob("policy.*")}
    for file_name in file_names:

        def fail_fsync(descriptor, path=Path("run", file_name)):
            if path.with_name(f".{path.name}.draft").exists():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patches:
            patches.setattr(os, "fsync", fail_fsync)
            status, _, stderr = run_cli(*arguments)
        assert re.search(rf"^headstart: run/{file_name} .*No space.*\n\Z", stderr, re.M)
        assert (status, list(Path().rglob("*.draft"))) == (1, [])
        assert policy_files.items() <= read_all_files().items()
    assert run_cli(*arguments)[0] == 0
    assert not policy_files.items() & read_all_files().items()


@pytest.mark.parametrize("arguments", WRITING_COMMANDS)
def test_file_size_limit_leaves_no_partial_output(arguments, run_failing_cli, monkeypatch, tmp_path_factory):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path_factory.mktemp("fallback")))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        message = run_failing_cli(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message == f"headstart: {arguments[-1]}: File too large."


def test_collected_log_goes_to_a_fallback_path_if_the_output_path_is_taken(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    output_path = Path("log.parquet")
    with pytest.raises(hs.InputError, match="already exists") as raised:
        hs.collect(
            "random", BATH_FLAGS[1], 5, out=output_path, on_step=lambda _: output_path.write_text("other")
        )
    fallback_path = re.search(r"saved in (.*\.parquet)", *raised.value.__notes__)[1]
    assert (len(hs.read_log(fallback_path)), output_path.read_text()) == (5, "other")


@pytest.mark.parametrize("run_name", RESUME_FLAGS)
def test_locked_or_read_only_directory_is_rejected(run_name, run_failing_cli, monkeypatch):
    arguments = copy_stored_run(run_name)
    with filelock.FileLock("run/checkpoint/lock"):
        assert "Another run is using run" in run_failing_cli(*arguments)

    def raise_read_only(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(filelock.FileLock, "acquire", raise_read_only)  # root ignores permissions
    assert re.search("run .*Read-only", run_failing_cli(*arguments))


def test_damaged_or_newer_archive_is_rejected(run_failing_cli):
    newer_version = f'"format_version":"{archive.FORMAT_VERSION + 1}"'.encode()
    for run_name in RESUME_FLAGS:
        commands = {CHECKPOINT_FILE: copy_stored_run(run_name)}
        if run_name == "bc":
            commands[POLICY_FILE] = "evaluate", "run", *BATH_FLAGS
        for file_name, arguments in commands.items():
            content = (path := Path("run", file_name)).read_bytes()
            for damaged_content in (b"", content[:-1], flip_bit(content, len(content) - 2)):
                path.write_bytes(damaged_content)
                assert f"{file_name} is damaged" in run_failing_cli(*arguments)
            path.write_bytes(content.replace(b'"format_version":"1"', newer_version))
            assert re.search(f"{file_name} .*newer", run_failing_cli(*arguments))
        shutil.rmtree("run")


@pytest.mark.parametrize("log_name", ["log.parquet", "log"])
def test_newer_log_is_rejected(log_name, run_cli, run_failing_cli, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(metadata, "FORMAT_VERSION", metadata.FORMAT_VERSION + 1)
        assert run_cli("convert", LOG_PATH, "--out", log_name)[0] == 0
    assert "newer headstart" in run_failing_cli("train", "bc", "--data", log_name, "--out", "run")


def test_corrupted_or_truncated_parquet_log_is_rejected(run_cli):
    assert run_cli("convert", LOG_PATH, "--out", "log.parquet")[0] == 0
    content = (path := Path("log.parquet")).read_bytes()
    prefix_start = content.index(b"headstart crc32 ")  # damage here only disables the checksum
    for index in sorted({*range(0, len(content), 37)} - {*range(prefix_start, prefix_start + 16)}):
        path.write_bytes(flip_bit(content, index))
        with pytest.raises(hs.InputError, match="checksum"):
            hs.read_log(path)
    for truncated_content in (b"", content[:1000]):
        path.write_bytes(truncated_content)
        with pytest.raises(hs.InputError, match="truncated"):
            hs.read_log(path)


def test_corrupted_observation_in_a_minari_log_is_rejected(run_cli, run_failing_cli):
    assert run_cli("convert", LOG_PATH, "--out", "log")[0] == 0
    content = (path := Path("log/data/main_data.hdf5")).read_bytes()
    path.write_bytes(flip_bit(content, content.index(np.float32(hs.read_log(LOG_PATH).obs[5]).tobytes())))
    assert "checksum" in run_failing_cli("convert", "log", "--out", "copy")


@pytest.mark.parametrize("text", ["", "method = ", 'method = "bc"\nenv = 3', "a = " + "[" * 3000], ids=len)
def test_damaged_config_is_rejected(text, run_failing_cli):
    Path("config.toml").write_text(text)
    message = run_failing_cli("train", "--config", "config.toml", "--out", "run")
    assert re.search(r"config\.toml|Name a method", message)


def test_damaged_summary_is_named_in_the_error(run_failing_cli):
    path = shutil.copytree(FORMAT_1_DIRECTORY / "planning/cmax-pp", Path("run")) / "summary.json"
    summary = json.loads(path.read_text())
    for text in ("", "[]", json.dumps(summary | {"cost": "x"}), json.dumps(summary).replace("seconds", "s")):
        path.write_text(text)
        assert "summary.json can't be read" in run_failing_cli("compare", "run")
