"""The jinja2 sources of the generated modules."""
