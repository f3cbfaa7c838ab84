"""Readers for the formats that tools return. Each takes linear time, and gives nothing where it is unsure."""
