"""Ollama's own /api/chat, which streams as lines of JSON."""
