"""The policy under which a release's data was recorded, and under which it is opened again."""

from tests.support.policy import caller

TIER_CONTEXT = 3000


def extend(network):
    network.document["callers"] |= caller("emily", {"local": ["infer"], "tutor": ["chat", "dispatch"]})
    network.document["models"] = {
        "small": {"upstream": "local", "context": TIER_CONTEXT, "promote_to": "large", "reasoning": "think"},
        "think": {"upstream": "local", "fields": {"temperature": 0.6}},
        "large": {"upstream": "local", "context": 500_000},
    }
