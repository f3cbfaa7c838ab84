"""The review: evals and telemetry go to an improvement upstream, and a report comes back."""
