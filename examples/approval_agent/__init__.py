"""This agent asks before it pays, and remembers the question when its host is killed."""
