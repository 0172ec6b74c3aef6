"""This package is LangGraph's store, its long-term memory, on State Store."""
