"""Serves a Python function as the project's model, over OpenAI's Chat Completions and Responses APIs."""
