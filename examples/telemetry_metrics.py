"""Prints the OpenTelemetry metrics of one request."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import tokenweir
from tokenweir.integrations.opentelemetry import Telemetry
from tokenweir.testing import FakeProvider

reader = InMemoryMetricReader()
telemetry = Telemetry(MeterProvider([reader]))  # Telemetry() uses the global provider
client = tokenweir.wrap(FakeProvider("openai-responses").client(), telemetry=telemetry)
client.responses.create(model="gpt-5", input="Fix the build.")

for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
    print(metric.name, "-", metric.description)
