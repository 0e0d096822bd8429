"""What fields, series and areal effects share: each value is normal given a few earlier ones."""
