"""Tables and sentences for a reader: text, HTML, LaTeX and CSV."""
