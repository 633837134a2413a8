"""Metrics and span events, read back through the OpenTelemetry SDK."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from tests.support.chats import LIMIT, Chat
from tokenweir import Policy, WindowPool
from tokenweir.integrations.opentelemetry import Telemetry
from tokenweir.stores import MemoryStore
from tokenweir.testing import FakeClock

POLICY = Policy.from_dict({"base": "classic", "keepRecent": 1, "variant": "b"})


def test_metrics_add_up_across_workers_and_spans_tell_what_was_done():
    reader, clock, store, events = InMemoryMetricReader(), FakeClock(), MemoryStore(), []
    telemetry = Telemetry(MeterProvider([reader]))
    options = {"input_limit": LIMIT, "policy": POLICY, "clock": clock, "on_event": events.append}
    pools = [WindowPool(store, telemetry=telemetry, **options) for _ in range(2)]
    chat = Chat("openai-chat", "private")
    with TracerProvider().get_tracer("test").start_as_current_span("agent") as span:
        for turn in range(24):
            clock.advance(minutes=61 * (turn == 5))
            call = chat.turn(pools[turn % 2], "c")

    data = reader.get_metrics_data()
    points = {m.name: m.data.data_points for m in data.resource_metrics[0].scope_metrics[0].metrics}
    totals = call.window.totals
    for name in "requests", "tokens_sent", "tokens_saved", "tokens_billed", "tokens_cached":
        (point,) = points["tokenweir." + name.replace("_", ".")]
        assert point.value == getattr(totals, name) > 0
        assert point.attributes == {"tokenweir.variant": "b"}
    assert points["tokenweir.fill"][0].count == points["tokenweir.prepare.duration"][0].count == 24
    assert points["tokenweir.compaction.duration"][0].count == totals.compactions
    assert sum(point.value for point in points["tokenweir.events"]) == len(events)

    assert [each.name for each in span.events] == [f"tokenweir.{event.kind}" for event in events]
    cleared, compacted = (each.attributes for each in span.events[:2])
    assert (cleared["tokenweir.reason"], cleared["tokenweir.refs"]) == ("idle", len(events[0].refs))
    assert compacted["tokenweir.fill_ratio_before"] >= 0.87
    assert span.attributes["gen_ai.conversation.compacted"] is True
    assert span.attributes["tokenweir.tokens"] == call.plan.tokens
    assert "private" not in span.to_json() + data.to_json()


def test_a_broken_observer_stops_no_request(caplog):
    class Broken:
        event = measure = staticmethod(lambda *_: 1 / 0)

    Chat().until("compacted", WindowPool(input_limit=LIMIT, policy=POLICY, telemetry=Broken()))
    assert "ZeroDivisionError" in caplog.text
