"""The policy file: reading it, checking it, and keeping the one in force up to date."""
