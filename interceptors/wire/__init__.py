"""What all protocols here are made of: exact JSON, events, JSON-RPC and errors."""
