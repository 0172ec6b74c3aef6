"""Brings the local files of Azure's agent SDK into a database."""
