"""Files: saved fits, the report, and ArviZ's groups."""
