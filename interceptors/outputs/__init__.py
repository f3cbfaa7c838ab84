"""What happens to a tool result: opened, judged, stored, shortened, and pinned."""
