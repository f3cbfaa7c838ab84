"""OpenAI's Chat Completions, which nearly every model server speaks."""
