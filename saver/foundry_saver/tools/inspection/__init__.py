"""Finds things out about stored threads, without their graph. Nothing here prints."""
