"""Write the logs that the manual's examples read, heater.csv and heater-later.csv, to the working directory.

They log the demo's plant under its detuned controller. Q1 heats a jacket (T2), which heats a bath (T1).
"""

from pathlib import Path

from headstart.experiments.demo import generate_log_table


def write_heater_log(first_episode_count=40, later_episode_count=40):
    """Write both files. Raise `FileExistsError` if one exists, because it may be a real log."""
    episode_count = first_episode_count + later_episode_count
    _, *rows = generate_log_table(episode_count).splitlines(keepends=True)
    split_index = len(rows) * first_episode_count // episode_count
    for name, file_rows in (("heater.csv", rows[:split_index]), ("heater-later.csv", rows[split_index:])):
        with Path(name).open("x") as file:
            file.writelines(["Time,T2,T1,SP,Q1\n", *file_rows])


if __name__ == "__main__":
    write_heater_log()
