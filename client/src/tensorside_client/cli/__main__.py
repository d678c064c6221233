import sys

from tensorside_client.cli.main import main

sys.exit(main())
