"""What the draws say of rows, effects, and the states and counts that were summed out."""
