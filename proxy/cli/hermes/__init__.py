"""A Hermes home on disk: reading it, pointing it at Toolweir, and putting it back."""
