"""Problem files and what is shown to people."""
