"""Speed and validation runs. They are slow, and some need peers or data that don't ship."""
