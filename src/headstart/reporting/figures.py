"""The layout, style and encoding that all report figures share."""

import base64
import io
import math

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MEASURED_COLOR, SIMULATED_COLOR, WARNING_COLOR = "#5f6b76", "#1f6fb2", "#c62828"
MAX_COLUMNS = 3
MAX_POINTS = 800  # in a scatter plot


def create_figure(
    panel_count: int, row_inches: float, column_count: int = MAX_COLUMNS
) -> tuple[Figure, list[Axes]]:
    """Return a figure of the page's width, and its panels in row-major order."""
    row_count = max(1, math.ceil(panel_count / column_count))
    figure = Figure(figsize=(10, row_inches * row_count + 0.2))
    inch = 1 / figure.get_figheight()
    figure.subplots_adjust(
        0.06, 0.45 * inch, 0.98, 1 - 0.28 * inch, wspace=0.25, hspace=0.7 / (row_inches - 0.7)
    )
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def label_axes(axes: Axes, title: str, x_label: str = "") -> None:
    """Both labels are plain text, never math."""
    axes.set_title(title, fontsize=9, loc="left", parse_math=False)
    axes.set_xlabel(x_label, fontsize=8, parse_math=False)
    axes.locator_params(nbins=5)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def encode_data_url(figure: Figure) -> str:
    image = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):  # the browser has the fonts for any script
        figure.savefig(image, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
