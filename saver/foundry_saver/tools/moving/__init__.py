"""Moving threads between any two LangGraph savers, through the interface that they all have."""
