"""An A/B test of how many results to keep, run by GrowthBook."""

from growthbook import GrowthBook

from tokenweir.integrations.growthbook import GrowthBookPolicy

experiment = {"key": "keep", "variations": [{"keepRecent": 5}, {"keepRecent": 2}]}
growthbook = GrowthBook(features={"context-policy": {"defaultValue": {}, "rules": [experiment]}})
flags = GrowthBookPolicy(growthbook, "context-policy", first_wait=5)

for user in "user-1", "user-2", "user-3", "user-4":
    policy = flags.for_user(user)  # pass it as policy= to a window, wrap() or Conversation()
    print(user, policy().variant, "keeps", policy().keep_recent)
