"""Figures, drawn with Matplotlib. Each function takes tables or arrays, and returns its figure."""
