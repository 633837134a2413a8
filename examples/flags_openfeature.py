"""A policy from an OpenFeature provider."""

from openfeature import api
from openfeature.provider.in_memory_provider import InMemoryFlag, InMemoryProvider

from tokenweir.integrations.openfeature import OpenFeaturePolicy

value = {"enabled": True, "gapThresholdMinutes": 30, "keepRecent": 3}
flag = InMemoryFlag("short-gap", {"short-gap": value})
api.set_provider_and_wait(InMemoryProvider({"context-policy": flag}))
flags = OpenFeaturePolicy(api.get_client(), "context-policy", first_wait=5)

policy = flags.for_user("user-1", plan="pro")  # pass it as policy=
print(policy().variant, "keeps", policy().keep_recent)
