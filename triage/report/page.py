"""The parts that every report is made of."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from triage.report.words import number

BLUE, ORANGE, GREY = "#0b62b4", "#d9660f", "#5f6b76"
OTHERS = [ORANGE, "#1a9668", "#b5489b", "#b39200", "#56a9dd", "#c73e3e", "#7554c4", "#8a5a3c", "#6f9a1f", "#24343f"]
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ec",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "legend.frameon": False,
    "text.parse_math": False,  # class names may hold dollar signs
}


class Page:
    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.title = folder, title
        self.config_text = (folder / "config.yaml").read_text(encoding="utf-8")
        self.config = yaml.safe_load(self.config_text)
        self.blocks: list[dict[str, Any]] = []

    def section(self, heading: str, text: str = "") -> None:
        self.blocks.append({"heading": heading, "text": text})

    def note(self, text: str) -> None:
        self.blocks.append({"note": text})

    def text(self, text: str) -> None:
        self.blocks.append({"text": text})

    def cards(self, values: dict[str, tuple[str, str]]) -> None:
        self.blocks.append({"cards": values})

    def table(self, frame: pd.DataFrame) -> None:
        rows = [[number(cell) if isinstance(cell, float) else cell for cell in row] for row in frame.itertuples(False)]
        self.blocks.append({"columns": list(frame.columns), "rows": rows})

    @contextmanager
    def figure(
        self, name: str, panels: int = 1, columns: int = 2, height: float = 3.8, as_pdf: bool = False
    ) -> Iterator[list[Axes]]:
        """Draw on the yielded axes. The figure is also kept as `figures/<name>.png`."""
        path = self.folder / "figures" / f"{name}.png"
        path.parent.mkdir(exist_ok=True)
        columns = min(panels, columns)
        rows = -(-panels // columns)
        with mpl.rc_context(STYLE):
            figure = Figure((9, height * rows), layout="constrained")
            yield [figure.add_subplot(rows, columns, panel + 1) for panel in range(panels)]
            figure.savefig(path, dpi=120)
            if as_pdf:
                figure.savefig(path.with_suffix(".pdf"))
        self.blocks.append({"image": base64.b64encode(path.read_bytes()).decode(), "alt": name.replace("_", " ")})

    def render(self) -> str:
        templates = Environment(loader=PackageLoader("triage.report", "."), autoescape=True, trim_blocks=True)
        return templates.get_template("page.html").render(page=self)


def draw_band(axes: Axes, x: Any, mean: Any, margin: Any, **style: Any) -> None:
    (line,) = axes.plot(x, mean, **style)
    axes.fill_between(x, mean - margin, mean + margin, color=line.get_color(), alpha=0.12, linewidth=0)


def line_style(names: list[str], name: str, featured: str) -> dict[str, Any]:
    """The featured line stands out; the others differ in colour and, past ten, in dashes."""
    if name == featured:
        return {"color": BLUE, "linewidth": 2.4, "zorder": 3, "label": name}
    index = [other for other in names if other != featured].index(name)
    dashes = "-" if index < len(OTHERS) else "--"
    return {"color": OTHERS[index % len(OTHERS)], "linestyle": dashes, "linewidth": 1.3, "label": name}


def legend_beside(axes: Axes) -> None:
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=9)
