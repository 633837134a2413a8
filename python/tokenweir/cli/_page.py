"""The report as one page that needs no script and no other file."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tokenweir.cli import _charts, _rows
from tokenweir.cli._comparison import figures, recorded_figures
from tokenweir.cli._report import SIMULATED, Report
from tokenweir.cli._text import inert

#: The costliest conversations get charts; all are in the table.
_MOST_CHARTED = 30


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("tokenweir.cli", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else inert(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        report=report,
        is_priced=report.sums["none"]["dollars"] is not None,
        charted=report.costliest(_MOST_CHARTED),
        figures=figures,
        recorded_figures=recorded_figures,
        simulated=SIMULATED,
        rows=_rows,
        charts=_charts,
    )
