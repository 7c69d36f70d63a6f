"""A hierarchy that finds what it can bring about, learns an option for each such effect, and plans over them."""
