"""The `tensorside` command: its sockets, its uvicorn protocol and its process tuning."""
