"""Runs as a page that works offline."""
