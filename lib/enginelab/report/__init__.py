"""Tables to sentences, figures and HTML."""
