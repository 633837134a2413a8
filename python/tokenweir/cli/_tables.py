"""The comparison in the terminal."""

from tokenweir.cli import _rows
from tokenweir.cli._comparison import SIMULATED, Comparison
from tokenweir.cli._text import console, inert, table


def show(comparison: Comparison, *, every_request: bool) -> None:
    out, replays = console(), comparison.replays
    out.print(inert(_rows.heading(comparison)), style="bold", soft_wrap=True)
    if every_request or len(replays) == 1:
        for replay in replays:
            subject = f" in {inert(replay.title)}" if len(replays) > 1 else ""
            out.print(f"\nWhat the default policy does{subject}:")
            out.print(table(*_rows.action_grid(replay, every_request=every_request)))
    if len(replays) > 1:
        out.print("", table(*_rows.conversation_grid(comparison)))
    policies = table(*_rows.policy_grid(comparison.totals()))
    policies.rows[0].style = "bold"
    policies.rows[1].style = "bold cyan"
    out.print("", policies)
    out.print()
    for note in [*_rows.notes(comparison), SIMULATED]:
        out.print(inert(note), style="dim", soft_wrap=not out.is_terminal)
