"""Asks the services their open questions, through their HTTP routes alone."""
