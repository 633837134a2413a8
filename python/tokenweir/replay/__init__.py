"""Read agent logs, and work out what each policy would have done and cost."""

from tokenweir._errors import InvalidLog
from tokenweir.replay._billing import CostModel
from tokenweir.replay._log import Log, Step
from tokenweir.replay._reading import LogReader, NoRequests, find_logs, parse_logs, read_logs
from tokenweir.replay._simulation import Outcome, Sent, simulate

__all__ = [
    "CostModel",
    "InvalidLog",
    "Log",
    "LogReader",
    "NoRequests",
    "Outcome",
    "Sent",
    "Step",
    "find_logs",
    "parse_logs",
    "read_logs",
    "simulate",
]
