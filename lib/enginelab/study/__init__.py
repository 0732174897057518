"""Study files: what to compare, under which load."""
