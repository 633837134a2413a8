"""Keeps the tests and benchmarks off the network, and property tests seeded."""

import os
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.recorded import DATA

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
for table in "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES":
    os.environ[f"LITELLM_LOCAL_{table}"] = "True"
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["LANGSMITH_TRACING"] = "false"
if DATA is not None:
    os.environ["TIKTOKEN_CACHE_DIR"] = str(DATA / "tiktoken")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def redis_server(tmp_path):
    from tests.support.redis_server import RedisServer

    server = RedisServer(tmp_path).start()
    yield server
    server.kill()


@pytest.fixture(params=["sqlite", "redis"])
def store_holding(request, tmp_path):
    """Makes a store from an earlier release's dumps."""
    from tokenweir.stores import RedisStore, SQLiteStore

    def restored(dumps):
        if request.param == "redis":
            server = request.getfixturevalue("redis_server")
            server.client.mset(dumps["redis"])
            return RedisStore(server.url)
        with closing(sqlite3.connect(tmp_path / "s.db")) as database:
            database.executescript(dumps["sqlite"] + "UPDATE tokenweir SET expires = 1e12;")
        return SQLiteStore(tmp_path / "s.db")

    return restored
