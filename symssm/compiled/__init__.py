"""What compiled code stands on: its cache, and number types for derivatives and vector lanes."""
