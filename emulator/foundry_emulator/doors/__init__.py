"""The ways in: an in-process transport and an HTTPS server."""
