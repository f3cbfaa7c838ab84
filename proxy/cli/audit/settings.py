"""The policy that a replay is under."""

from typing import Any

import click

from interceptors.policy.ageing import AgeingSettings
from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Upstream
from proxy.cli import options
from proxy.config.settings import PolicyOptions

# The decisions are made for an upstream. Nothing is sent to this one.
_UPSTREAM = Upstream.parse("toolweir-audit", "http://audit.invalid")


def policy_from(given: dict[str, Any]) -> Policy:
    """Only what decides a result's form is kept. Transcripts lack the schemas that lazy tools work on."""
    outputs, ageing = options.outputs_from(given), AgeingSettings(enabled=given["ageing"])
    if file := given["policy"]:
        from proxy.config.loading import load_forms

        chosen = options.fields_given(click.get_current_context())
        rules = PolicyOptions(_UPSTREAM, file, outputs, given=chosen, ageing=ageing)
        outputs, ageing = load_forms(file, rules)
    return Policy({_UPSTREAM.name: _UPSTREAM}, outputs=outputs, ageing=ageing)
