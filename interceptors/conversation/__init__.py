"""What Toolweir adds to a conversation, and how it keeps that the same from turn to turn."""
