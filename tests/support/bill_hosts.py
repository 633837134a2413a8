"""Seeded hosts for the bill's property test: a route, some habits, and traffic over time."""

import random
from typing import NamedTuple

from tests.support import bill_traffic as traffic


class Route(NamedTuple):
    """The prices are the providers' lists, and are not read from tokenweir's table."""

    format: str
    model: str
    vocabulary: str
    #: Dollars a million tokens. The rest are multiples of it.
    price: float
    read: float
    write: float = 1.25
    write_long: float = 2


ROUTES = [
    Route("anthropic", "claude-sonnet-4-5", "claude-v3", 3, 0.1),
    Route("anthropic", "claude-opus-5-5", "claude-v4.7", 4, 0.05),
    Route("anthropic", "claude-haiku-4-5", "claude-v3", 1, 0.1),
    Route("anthropic", "claude-fable-5-1", "claude-v4.7", 10, 0.025),
    Route("openai-chat", "anthropic/claude-opus-4.8", "claude-v4.7", 5, 0.1),
    Route("openai-chat", "claude-sonnet-4-6", "claude-v3", 3, 0.1),
    Route("bedrock-converse", "global.anthropic.claude-sonnet-4-6", "claude-v3", 3, 0.1),
    Route("openai-chat", "gpt-4.1", "o200k_base", 2, 0.25, 1, 1),
    Route("openai-responses", "gpt-5", "o200k_base", 1.25, 0.1, 1, 1),
    Route("openai-chat", "gpt-5.6", "o200k_base", 5, 0.1, 1.25, 2.5),
    Route("openai-responses", "gpt-5.6", "o200k_base", 5, 0.1, 1.25, 2.5),
]
#: The seconds between two requests are drawn from these.
RHYTHMS = {
    "seconds": [2, 5, 20, 45],
    "minutes": [60, 200, 280, 330, 600],
    "over five minutes": [400, 900, 1500],
    "bursts": [5] * 10 + [400, 1200, 5000],
    "about an hour": [3000, 3000, 7200, 7200, 7200],
    "hours": [4000, 20_000, 90_000],
}
GATEWAYS = ["pass"] * 6 + ["strip", "refuse", "refuse-in-results"]
#: These place markers of their own, in Anthropic's format.
ADDING_GATEWAYS = ["add", "add for an hour", "add to the system prompt"]
MARKS = [(), (), (), ("system",), ("last",), ("system", "last"), ("top",)]


class Request(NamedTuple):
    second: int
    conversation: str
    step: traffic.Step


class Host(NamedTuple):
    seed: int
    route: Route
    #: "window", "pool" or "wrap"
    entry: str
    gives_ids: bool
    gateway: str
    #: Where it puts markers of its own: "system", "last", "top", "last, briefly", "last reply".
    marks: tuple[str, ...]
    marks_an_hour: bool
    #: The name and rhythm of each kind of traffic.
    kinds: list[tuple[str, str]]
    retries: bool
    #: Its calls come often, share most of their text, and get no cache by themselves.
    shares_a_prefix: bool
    requests: list[Request]

    def __str__(self):
        marks = "+".join(self.marks) + " for an hour" * self.marks_an_hour or "none"
        kinds = ", ".join(f"{kind} ({rhythm})" for kind, rhythm in self.kinds)
        return (
            f"host {self.seed}: {kinds}{', with retries' * self.retries}; "
            f"{self.route.model} in {self.route.format}; own markers: {marks}; "
            f"gateway: {self.gateway}; {self.entry}, {'with' if self.gives_ids else 'no'} ids"
        )


def host_of(seed):
    rng = random.Random(seed)
    # One host in eight shares a prefix, and one runs long enough for clearing to pay.
    shares, is_long = seed % 8 == 7, seed % 8 == 3
    # Kinds and routes come in turn, and their counts have no common factor, so all pairs come.
    turn = seed // 8 if shares or is_long else seed - (seed + 1) // 4
    routes = [route for route in ROUTES if route.write > 1] if shares else ROUTES
    route = routes[turn % len(routes)]
    gateway = "pass" if shares or route.write == 1 else rng.choice(GATEWAYS)
    marks = () if shares else rng.choice([m for m in MARKS if _works(m, route, gateway)])
    entry = "wrap" if "refuse" in gateway else rng.choice(["window", "pool", "pool"])
    if shares:
        kinds = [(rng.choice(traffic.SHARING), "seconds")]
    elif is_long:
        kinds = [(rng.choice(traffic.AGENTS), rng.choice(["seconds", "bursts", "minutes"]))]
    else:
        others = [] if entry == "window" else rng.sample(traffic.KINDS, rng.choice([0, 0, 1, 2]))
        chosen = [traffic.KINDS[turn % len(traffic.KINDS)], *others]
        kinds = [(kind, rng.choice([*RHYTHMS, "seconds", "bursts"])) for kind in chosen]
    retries = not shares and rng.random() < 0.3

    requests = []
    for stream, (kind, rhythm) in enumerate(kinds):
        count = rng.choice([2, 5, 12, *[rng.randint(20, 40)] * 5])
        count = 30 if shares else rng.randint(40, 100) if is_long else count
        steps = traffic.conversations(rng, kind, count, is_single=is_long or entry == "window")
        second = 0
        for number, step in traffic.with_retries(rng, steps) if retries else steps:
            requests.append(Request(second, f"{'abc'[stream]}{number}", step))
            second += 2 if step.fails else rng.choice(RHYTHMS[rhythm])
    return Host(
        seed=seed,
        route=route,
        entry=entry,
        gives_ids=entry != "window" and rng.random() < 0.5,
        gateway=gateway,
        marks=marks,
        marks_an_hour=bool(marks) and "claude" in route.model and rng.random() < 0.3,
        kinds=[(kind.__name__, rhythm) for kind, rhythm in kinds],
        retries=retries,
        shares_a_prefix=shares,
        requests=sorted(requests, key=lambda request: request.second),
    )


def behind(gateway, seed):
    """The traffic of that seed, with no markers, behind one of the `ADDING_GATEWAYS`."""
    host = host_of(seed)._replace(route=ROUTES[seed // 8 % 4], gateway=gateway)
    entry = "pool" if host.entry == "wrap" else host.entry
    return host._replace(entry=entry, marks=(), marks_an_hour=False, shares_a_prefix=False)


def _works(marks, route, gateway):
    """Whether a host with these markers would get its requests through, unmanaged."""
    if gateway == "refuse" or route.write == 1:
        return not marks
    if "top" in marks:
        return "claude" in route.model and route.format != "bedrock-converse"
    return not ("last" in marks and gateway == "refuse-in-results")
