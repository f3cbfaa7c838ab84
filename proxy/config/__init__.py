"""The options of `serve`, and the policy file: reading it, checking it and reloading it."""
