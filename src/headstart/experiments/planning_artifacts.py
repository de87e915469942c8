"""Writing the result files of a planning run."""

from headstart.storage.run_directory import REPORT_FILE, RunDirectory
from headstart.training.planning.result import Journey


def publish_planning_result(result: Journey, directory: RunDirectory) -> None:
    """Write the policy and the summary, and then the report, whose failure must not lose them."""
    from headstart.reporting.planning import render_planning_report  # slow to import

    directory.write_policy(result.encode_policy(), summary=result.summary)
    directory.write_file(REPORT_FILE, render_planning_report(result))
