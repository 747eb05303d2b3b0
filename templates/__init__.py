"""The XML that new domains start from, and Jinja2 templates of host files and HTML pages."""
