"""`python -m app` is the `tensorside` command."""

from app.server.cli import main

if __name__ == "__main__":
    main()
