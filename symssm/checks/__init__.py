"""What can be said of a model before any data: its conditions, and what a design would measure."""
