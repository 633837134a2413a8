"""Rewrites python/tokenweir/models.tsv from the data that LiteLLM and genai-prices bundle.

    pip install --upgrade litellm genai-prices
    python scripts/refresh_models.py

LiteLLM comes first, since it states input limits. genai-prices adds the models that it lacks.
"""

import importlib.metadata
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from genai_prices.data import providers

from tokenweir._models import canonical, lookup, undated

TABLE = Path(__file__).parent.parent / "python/tokenweir/models.tsv"
#: Both sources give the whole window for some OpenAI models, which keep this much for output.
RESERVED_OUTPUT = 128_000
WHOLE_WINDOWS = (400_000, 1_050_000)


class Entry(NamedTuple):
    name: str
    limit: int | None
    #: Dollars a million tokens: input, cache read, cache write, long-lived cache write.
    prices: list[float | None]
    #: The input price of a prompt above each number of tokens.
    tiers: dict[int, float]


def from_litellm() -> Iterator[Entry]:
    # Read as a file: importing LiteLLM fetches from the network.
    package = importlib.metadata.distribution("litellm")
    path = package.locate_file("litellm/model_prices_and_context_window_backup.json")
    for name, model in json.loads(path.read_text(encoding="utf-8")).items():
        first_party = model.get("litellm_provider") in ("anthropic", "openai", "gemini")
        if first_party and model.get("mode") in ("chat", "responses") and "ft:" not in name:
            write = "cache_creation_input_token_cost"
            prices = [
                model.get("input_cost_per_token"),
                model.get("cache_read_input_token_cost"),
                model.get(write),
                model.get(f"{write}_above_1hr") or model.get(f"{write}_above_12hr"),
            ]
            tiers = {
                int(above[1]) * 1000: price * 1e6
                for field, price in model.items()
                if (above := re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", field))
            }
            yield Entry(name, model.get("max_input_tokens"), [p and p * 1e6 for p in prices], tiers)


def from_genai_prices() -> Iterator[Entry]:
    def base(price: Any) -> float | None:
        return None if price is None else float(getattr(price, "base", price))

    fields = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
    for provider in providers:
        if provider.id in ("anthropic", "openai", "google"):
            for model in provider.models:
                prices = model.get_prices(datetime.now(UTC))
                # Every Gemini text model since 2.5 has this limit, which the source often omits.
                usual = 1_048_576 if model.id.endswith("pro-preview") else None
                limit = model.context_window or usual
                tiers = {t.start: float(t.price) for t in getattr(prices.input_mtok, "tiers", ())}
                yield Entry(
                    model.id, limit, [base(getattr(prices, f, None)) for f in fields], tiers
                )


def row(entry: Entry, limit: int) -> tuple[str, ...]:
    if limit in WHOLE_WINDOWS and entry.name.startswith("gpt"):
        limit -= RESERVED_OUTPUT
    price, *cache = entry.prices
    read, write, write_long = (cost / price if cost and price else None for cost in cache)
    figures = (price or 0, read or 1, write or 1, write_long or write or 1)
    tiers = [f"{above}:{cost / price:.4g}" for above, cost in sorted(entry.tiers.items()) if price]
    return (str(limit), *(f"{figure:.4g}" for figure in figures), *tiers)


def main() -> None:
    rows: dict[str, tuple[str, ...]] = {}
    for entry in [*from_litellm(), *from_genai_prices()]:
        key = canonical(entry.name)
        if entry.limit and lookup(key).family and undated(key) != "gemini":
            # Every snapshot of a Claude model has the same limit and prices.
            key = undated(key) if key.startswith("claude") and "mythos" not in key else key
            rows.setdefault(key, row(entry, entry.limit))
    # A dated name needs a row only where it differs from the plain one.
    for key in sorted(rows, key=len):
        if key != undated(key) and rows.setdefault(undated(key), rows[key]) == rows[key]:
            del rows[key]
    sources = [f"{name} {importlib.metadata.version(name)}" for name in ("litellm", "genai-prices")]
    lines = [
        f"# Written by scripts/refresh_models.py from {' and '.join(sources)} (both MIT).",
        "# name, input limit, dollars a million tokens; multiples: cache read, write, long write",
        "# then any price tiers, each as prompt tokens:multiple",
        *("\t".join((key, *rows[key])) for key in sorted(rows)),
    ]
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
