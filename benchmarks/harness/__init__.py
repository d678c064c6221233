"""Starting servers, talking to them, and timing them side by side."""
