"""Forwarding imports only."""
