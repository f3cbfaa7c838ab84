"""The Model Context Protocol over Streamable HTTP, with sessions and in the stateless 2026 revision."""
