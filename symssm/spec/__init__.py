"""What a model is, without sympy: its description, its parser and its key."""
