"""Long-term memory: LangGraph's store on State Store."""
