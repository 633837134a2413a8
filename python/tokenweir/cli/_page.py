"""The comparison as one page that needs no script and no other file."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tokenweir.cli import _charts, _rows
from tokenweir.cli._comparison import SIMULATED, Comparison, figures
from tokenweir.cli._text import inert

#: The costliest conversations get charts; all are in the table.
_MOST_CHARTED = 30


def render(comparison: Comparison) -> str:
    environment = Environment(
        loader=PackageLoader("tokenweir.cli", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else inert(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    totals = comparison.totals()
    is_priced = totals["none"].dollars is not None
    by_cost = sorted(
        comparison.replays,
        key=lambda each: (
            (is_priced and each.outcomes["none"].dollars) or each.outcomes["none"].cost
        ),
        reverse=True,
    )
    return environment.get_template("page.html").render(
        comparison=comparison,
        totals=totals,
        sums=figures(totals),
        charted=by_cost[:_MOST_CHARTED],
        tools=comparison.tools(),
        simulated=SIMULATED,
        rows=_rows,
        charts=_charts,
    )
