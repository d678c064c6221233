"""What the tests share: real servers, and small helpers for requests and files."""
